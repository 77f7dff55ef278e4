//! Drains the same topics with each side in turn, and reports the rates.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use xtask::command::capture;

use crate::chart::{self, Bar};
use crate::rig::{Namespace, Rig};
use crate::rows::fingerprint;
use crate::sample::Sample;
use crate::sides::{Runner, Side, Stores};
use crate::timing::Timing;

/// A run on so few events is all start-up.
const START_UP_EVENTS: u64 = 300;

#[derive(clap::Args)]
pub struct Options {
    /// Events to generate
    #[arg(long, default_value_t = 1_000_000, value_parser = clap::value_parser!(u64).range(100_000..))]
    events: u64,
    /// The generator's seed [default: a new one]
    #[arg(long)]
    seed: Option<u32>,
    /// `backfill` spreads sessions over 30 days; `live` starts them all within four minutes
    #[arg(long, value_delimiter = ',', default_value = "backfill,live", value_parser = ["backfill", "live"])]
    shapes: Vec<String>,
    /// Replay these logs and songs instead of generating any; may be repeated
    #[arg(long, value_name = "FOLDER", conflicts_with_all = ["events", "seed", "shapes"])]
    input: Vec<PathBuf>,
    #[arg(long, value_delimiter = ',', default_value = "both")]
    stores: Vec<Stores>,
    #[arg(long, value_delimiter = ',', default_value = "sparkify,flink,spark")]
    sides: Vec<Side>,
    /// Runs of each side
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..))]
    rounds: u8,
    /// Also draw the medians in this SVG file
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
}

impl Options {
    pub fn needs_s3(&self) -> bool {
        self.stores.contains(&Stores::LakeOnS3)
    }
}

/// By input and stores, each side's runs.
type Runs = BTreeMap<(String, Stores), BTreeMap<Side, Vec<Run>>>;

struct Run {
    rate: f64,
    /// With start-up.
    seconds: f64,
    start_up: f64,
    peak_mb: f64,
}

pub fn run(rig: &Rig, options: &Options) -> Result<()> {
    let mut runners: Vec<_> =
        options.sides.iter().map(|&side| Runner::new(side, &options.stores)).collect::<Result<_>>()?;
    let seed = options.seed.unwrap_or(std::process::id());
    let generate = |events: u64, shape: &str| {
        let namespace = rig.namespace()?;
        namespace
            .run(&format!("producer generate --events {events} --shape {shape} --seed {seed} --match-rate 0.5"))?;
        anyhow::Ok(namespace)
    };
    let mut inputs = Vec::new();
    for folder in &options.input {
        let namespace = rig.namespace()?;
        capture(namespace.command("producer --replay").arg(std::path::absolute(folder)?))?;
        inputs.push((folder.file_name().unwrap_or_default().display().to_string(), namespace));
    }
    for shape in options.shapes.iter().filter(|_| options.input.is_empty()) {
        eprintln!("Generating {} {shape} events with seed {seed}", options.events);
        inputs.push((shape.clone(), generate(options.events, shape)?));
    }
    let tiny = generate(START_UP_EVENTS, "backfill")?;

    // These runs also warm Cassandra, which at first writes at half speed.
    let mut contests = Vec::new();
    for ((input, namespace), &stores) in inputs.iter().flat_map(|it| options.stores.iter().map(move |s| (it, s))) {
        contests.push((input, namespace, stores, Runner::reference(namespace, stores)?));
    }

    let (mut runs, mut start_ups) = (Runs::new(), BTreeMap::new());
    for round in 0..options.rounds {
        for &(input, namespace, stores, ref expected) in &contests {
            for runner in runners.iter().filter(|runner| runner.can_fill(stores)) {
                let side = runner.side;
                let start_up = match start_ups.get(&(stores, side)) {
                    Some(&seconds) => seconds,
                    None => *start_ups.entry((stores, side)).or_insert(start_up(runner, &tiny, stores)?),
                };
                let Timing { seconds, peak_mb } = runner.run(namespace, stores)?;
                if round == 0 {
                    let found = fingerprint(namespace, stores)?;
                    ensure!(found == *expected, "{side:?} left other rows:\n{found:?}\nnot\n{expected:?}");
                }
                stores.empty(namespace)?;
                ensure!(seconds > 1.25 * start_up, "{input} is too small to tell {side:?}'s work from its start-up");
                let rate = namespace.count_events().saturating_sub(START_UP_EVENTS) as f64 / (seconds - start_up);
                eprintln!("{input}, {stores:?}, {side:?}: {seconds:.1} s, {rate:.0} events/s, {peak_mb:.0} MB");
                let run = Run { rate, seconds, start_up, peak_mb };
                runs.entry((input.clone(), stores)).or_default().entry(side).or_default().push(run);
            }
        }
        runners.rotate_left(1);
    }
    report(&runs, options)
}

/// The lesser of two, since the first also reads the program from disk.
fn start_up(runner: &Runner, tiny: &Namespace, stores: Stores) -> Result<f64> {
    let once = || {
        let seconds = runner.run(tiny, stores)?.seconds;
        stores.empty(tiny).map(|()| seconds)
    };
    Ok(once()?.min(once()?))
}

fn report(runs: &Runs, options: &Options) -> Result<()> {
    println!(
        "| Input | Stores | Side | Events/s, median | Least to most | Whole run, s | Start-up, s | Peak MB | Ours against it |"
    );
    println!("|---|---|---|--:|--:|--:|--:|--:|--:|");
    let mut groups = Vec::new();
    for ((input, stores), sides) in runs {
        let rates = |runs: &[Run]| runs.iter().map(|run| run.rate).collect::<Sample>();
        let ours = sides.get(&Side::Sparkify).map(|runs| rates(runs).median());
        let mut bars = Vec::new();
        for (&side, runs) in sides {
            let (rate, start_up) = (rates(runs), runs[0].start_up);
            let [median, least, most] = [rate.median(), rate.quantile(0.0), rate.quantile(1.0)].map(chart::thousands);
            let seconds = runs.iter().map(|run| run.seconds).collect::<Sample>().median();
            let peak = runs.iter().map(|run| run.peak_mb).fold(0.0, f64::max);
            let ratio = ours.filter(|_| side != Side::Sparkify).map(|ours| format!("{:.2}x", ours / rate.median()));
            let ratio = ratio.unwrap_or_default();
            let times = format!("{seconds:.1} | {start_up:.1}");
            println!("| {input} | {stores:?} | {side:?} | {median} | {least}–{most} | {times} | {peak:.0} | {ratio} |");
            bars.push(Bar { label: format!("{side:?}"), value: rate.median(), is_ours: side == Side::Sparkify });
        }
        groups.push((format!("{stores:?}, {input}"), bars));
    }
    options.chart.iter().try_for_each(|file| Ok(std::fs::write(file, chart::svg(&groups))?))
}
