//! The consumer's peak memory while it fills a lake from a large backlog.

use anyhow::{Result, ensure};

use crate::rig::Rig;
use crate::sides::{Runner, Stores};
use crate::timing::Timing;

#[derive(clap::Args)]
pub struct Options {
    /// Events to generate
    #[arg(long, default_value_t = 10_000_000)]
    events: u64,
    /// Songs to generate
    #[arg(long, default_value_t = 1_000_000)]
    songs: u64,
}

pub fn run(rig: &Rig, &Options { events, songs }: &Options) -> Result<()> {
    let namespace = rig.namespace()?;
    namespace.run(&format!("producer generate --events {events} --songs {songs} --match-rate 0.5"))?;
    let Timing { seconds, peak_mb } = Runner::OURS.run(&namespace, Stores::Lake)?;

    let counts = ["staging_events", "songs"].map(|table| namespace.lake_on_disk().table(table).rows);
    ensure!(counts == [events, songs], "the lake's counts of events and songs are {counts:?}");
    println!("{events} events and {songs} songs into the lake: {seconds:.1} s, peak {peak_mb:.0} MB");
    Ok(())
}
