//! Fills each database from Kafka, and then from the lake's archive with Kafka's records gone.

use anyhow::{Result, ensure};
use sparkify_tests::Kafka;

use crate::chart::thousands;
use crate::rig::{Namespace, Rig};
use crate::rows::{Fingerprint, fingerprint};
use crate::sample::Sample;
use crate::sides::{Runner, Stores};
use crate::timing::time;

const DATABASES: [Stores; 2] = [Stores::Postgres, Stores::Cassandra];

#[derive(clap::Args)]
pub struct Options {
    /// Events to generate
    #[arg(long, default_value_t = 1_000_000)]
    events: u64,
    /// Runs from each source
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..))]
    rounds: u8,
}

pub fn run(rig: &Rig, options: &Options) -> Result<()> {
    let namespace = rig.namespace()?;
    namespace.run(&format!("producer generate --events {} --match-rate 0.5", options.events))?;
    // This also warms the servers, which would otherwise favour the archive, since it runs second.
    let expected: Vec<_> = DATABASES.iter().map(|&it| Runner::reference(&namespace, it)).collect::<Result<_>>()?;
    Runner::OURS.run(&namespace, Stores::Lake)?;

    println!("| Store | Source | Events/s, median | Seconds, least to most | Peak MB |\n|---|---|--:|--:|--:|");
    let fill_each = |source: &str, lake_flag: &str| {
        for (store, expected) in DATABASES.into_iter().zip(&expected) {
            let (seconds, peak_mb) = fill(&namespace, store, lake_flag, expected, options.rounds)?;
            let rate = thousands(options.events as f64 / seconds.median());
            let (least, most) = (seconds.quantile(0.0), seconds.quantile(1.0));
            println!("| {store:?} | {source} | {rate} | {least:.1}–{most:.1} | {peak_mb:.0} |");
        }
        anyhow::Ok(())
    };
    fill_each("Kafka", "")?;
    for topic in ["events", "songs"] {
        Kafka::new(&rig.servers.kafka).expire(&format!("{}.{topic}", namespace.name));
    }
    fill_each("The archive", " --lake lake")
}

/// The seconds of each run, and the peak memory of all.
fn fill(
    namespace: &Namespace,
    store: Stores,
    lake_flag: &str,
    expected: &Fingerprint,
    rounds: u8,
) -> Result<(Sample, f64)> {
    let (mut seconds, mut peak_mb) = (Sample::default(), 0.0);
    for round in 0..rounds {
        let line = format!("consumer --until-caught-up --sink {}{lake_flag}", store.names());
        let timing = time(&mut namespace.command(&line))?;
        seconds.add(timing.seconds);
        peak_mb = timing.peak_mb.max(peak_mb);
        if round == 0 {
            let found = fingerprint(namespace, store)?;
            ensure!(found == *expected, "`{line}` left other rows:\n{found:?}\nnot\n{expected:?}");
        }
        namespace.rig.drop_tables(&namespace.name);
    }
    Ok((seconds, peak_mb))
}
