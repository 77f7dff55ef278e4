//! Times a forget of one user and of a thousand in each store, and the delay of plays meanwhile.

use std::collections::BTreeMap;
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::latency::probe;
use crate::rig::{Namespace, Rig};
use crate::timing::{Background, time};

const POLL_EVERY: Duration = Duration::from_secs(1);
const GIVE_UP_AFTER: Duration = Duration::from_secs(1200);

#[derive(clap::Args)]
pub struct Options {
    /// Events to generate, with one user for 80
    #[arg(long, default_value_t = 1_000_000, value_parser = clap::value_parser!(u64).range(200_000..))]
    events: u64,
    /// Leave out the lake, which otherwise works at the same time as the databases
    #[arg(long)]
    without_lake: bool,
}

pub fn run(rig: &Rig, options: &Options) -> Result<()> {
    let namespace = rig.namespace()?;
    let consumer = if options.without_lake { "consumer" } else { "consumer --lake lake" };
    namespace.run(&format!("producer generate --events {} --match-rate 0.5", options.events))?;
    namespace.run(&format!("{consumer} --until-caught-up"))?;
    let users =
        rig.postgres(&namespace.name).query("SELECT user_id FROM {ns}.users ORDER BY md5(user_id::text) LIMIT 1001");
    let users: Vec<_> = users.iter().map(|row| row[0].to_string()).collect();
    let _running = Background::start(&mut namespace.command(consumer))?;
    // The probes arrive once the consumer is at work.
    let began = Instant::now();
    probe(&namespace, 0, || began.elapsed() < Duration::from_secs(5))?;

    println!("| Users | The command, s | Finished after, s | Plays' delay: median, worst, ms |\n|--:|--:|---|---|");
    for (round, users) in (1..).zip([&users[..1], &users[1..]]) {
        let command = time(&mut namespace.command(&format!("{consumer} forget --yes --user {}", users.join(","))))?;
        let (delays, finished) = thread::scope(|scope| {
            let waiter = scope.spawn(|| time_the_latest_removal(&namespace, consumer));
            (probe(&namespace, round, || !waiter.is_finished()), waiter.join().expect("it does not panic"))
        });
        let finished: Vec<_> = finished?.iter().map(|(store, outcome)| format!("{store} {outcome}")).collect();
        let (delays, seconds) = (delays?, command.seconds);
        let (median, worst) = (delays.median(), delays.quantile(1.0));
        println!("| {} | {seconds:.1} | {} | {median:.0}, {worst:.0} |", users.len(), finished.join(", "));
    }
    Ok(())
}

/// For each store, the seconds from now until it had finished, and the plays that it took out.
fn time_the_latest_removal(namespace: &Namespace, consumer: &str) -> Result<BTreeMap<String, String>> {
    let (began, mut finished) = (Instant::now(), BTreeMap::new());
    loop {
        sleep(POLL_EVERY);
        let listed: Value = serde_json::from_str(&namespace.run(&format!("{consumer} removals --format json"))?)?;
        let latest = listed["removals"].as_array().and_then(|removals| removals.last()).context("no removal")?;
        let stores = latest["stores"].as_object().context("no stores")?;
        for (store, stage) in stores.iter().filter(|(_, stage)| stage["state"] == "finished") {
            let outcome = format!("{:.0} ({} plays)", began.elapsed().as_secs_f64(), stage["plays"]);
            finished.entry(store.clone()).or_insert(outcome);
        }
        if finished.len() == stores.len() {
            return Ok(finished);
        }
        ensure!(began.elapsed() < GIVE_UP_AFTER, "the removal never finished: {latest}");
    }
}
