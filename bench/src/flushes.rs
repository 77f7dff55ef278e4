//! What it costs to commit to a lake, and to open it, as its flushes add up.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use sparkify_tests::{Program, Running};

use crate::rig::{Namespace, Rig};
use crate::sample::Sample;
use crate::timing::{Background, time};

/// A commit's cost is the mean of this many, so that it has its share of checkpoints and compactions.
const WINDOW: u64 = 100;
/// Enough that every flush has a record, and so few that its cost is that of committing.
const EVENTS_A_SECOND: u64 = 200;
const OPENINGS: usize = 5;

#[derive(clap::Args)]
pub struct Options {
    /// Measure after each of these numbers of flushes, in rising order
    #[arg(long, value_delimiter = ',', default_value = "100,10000", value_parser = clap::value_parser!(u64).range(WINDOW..))]
    after: Vec<u64>,
}

pub fn run(rig: &Rig, options: &Options) -> Result<()> {
    let namespace = rig.namespace()?;
    namespace.run("consumer --until-caught-up --sink lake --lake lake")?;
    println!(
        "| Flushes | Writing one, ms | With upkeep, ms | Restart, ms | `lake files`, ms | `deltalake`, ms | Live files |"
    );
    println!("|--:|--:|--:|--:|--:|--:|--:|");
    let mut done = 0;
    for &goal in &options.after {
        let flushed = flush(&namespace, goal.saturating_sub(done).max(WINDOW))?;
        done += flushed.count;
        let command_ms = |line: &str| median_ms(|| Ok(time(&mut namespace.command(line))?.seconds));
        let restart = command_ms("consumer --until-caught-up --sink lake --lake lake")?;
        let listing = command_ms("consumer lake files songplays --lake lake")?;
        let lake = namespace.lake_on_disk();
        let live_files = lake.table("songplays").files.len();
        let reader = median_ms(|| {
            let began = Instant::now();
            lake.table("songplays");
            Ok(began.elapsed().as_secs_f64())
        })?;
        let Flushed { writing_ms, whole_ms, .. } = flushed;
        println!(
            "| {done} | {writing_ms:.1} | {whole_ms:.1} | {restart:.0} | {listing:.0} | {reader:.0} | {live_files} |"
        );
    }
    Ok(())
}

/// The times are means over the last `WINDOW` flushes.
struct Flushed {
    count: u64,
    writing_ms: f64,
    /// From one flush to the next.
    whole_ms: f64,
}

/// Runs a consumer that flushes without a pause, until it has done so `count` times.
fn flush(namespace: &Namespace, count: u64) -> Result<Flushed> {
    let consumer = namespace.command("consumer --sink lake --lake lake --lake-flush-every 1ms --listen 127.0.0.1:0");
    let mut consumer = Program::from(consumer).spawn();
    consumer.wait_until_ready();
    // A new seed, or the plays would be repeats of the last run's.
    let seed = namespace.count_events();
    let load =
        format!("producer generate --songs 100 --users 1000 --rate {EVENTS_A_SECOND} --events 1000000 --seed {seed}");
    let mut load = Background::start(&mut namespace.command(&load))?;

    let first = wait_for_flushes(&mut consumer, &mut load, (count - WINDOW).max(1))?;
    let last = wait_for_flushes(&mut consumer, &mut load, first.flushes + WINDOW)?;
    drop(load);
    consumer.stop();
    let ms_each = |seconds: f64| 1000.0 * seconds / (last.flushes - first.flushes) as f64;
    Ok(Flushed {
        count: last.flushes,
        writing_ms: ms_each(last.writing_seconds - first.writing_seconds),
        whole_ms: ms_each((last.at - first.at).as_secs_f64()),
    })
}

struct Reading {
    flushes: u64,
    writing_seconds: f64,
    at: Instant,
}

fn wait_for_flushes(consumer: &mut Running, load: &mut Background, count: u64) -> Result<Reading> {
    loop {
        let (_, metrics) = consumer.get("/metrics");
        let value = |name: &str| -> Result<f64> {
            let line = metrics.lines().find(|line| line.starts_with(name));
            Ok(line.and_then(|line| line.rsplit(' ').next()).with_context(|| format!("there is no {name}"))?.parse()?)
        };
        let flushes = value("sparkify_write_seconds_count")? as u64;
        if flushes >= count {
            return Ok(Reading { flushes, writing_seconds: value("sparkify_write_seconds_sum")?, at: Instant::now() });
        }
        ensure!(load.is_running()?, "the load ended after {flushes} flushes");
        sleep(Duration::from_millis(100));
    }
}

fn median_ms(seconds: impl Fn() -> Result<f64>) -> Result<f64> {
    Ok(1000.0 * (0..OPENINGS).map(|_| seconds()).collect::<Result<Sample>>()?.median())
}
