//! `cargo xtask bench`: the command line.

mod chart;
mod commands;
mod flushes;
mod forget;
mod latency;
mod memory;
mod race;
mod refill;
mod rig;
mod rows;
mod sample;
mod sides;
mod timing;

use std::path::PathBuf;

use anyhow::Result;
use clap::Parser;

use crate::rig::Rig;

/// Measures the binaries on real servers. With no command, it runs `race`.
#[derive(Parser)]
#[command(bin_name = "cargo xtask bench", args_conflicts_with_subcommands = true)]
struct Cli {
    #[command(subcommand)]
    measure: Option<Measure>,
    #[command(flatten)]
    race: race::Options,
    /// Use the stack that `cargo xtask up` started in this folder [default: a throwaway one]
    #[arg(long, global = true, value_name = "FOLDER")]
    stack: Option<PathBuf>,
}

#[derive(clap::Subcommand)]
enum Measure {
    /// Our rate and memory beside Flink's and Spark's, on the same topics
    Race(race::Options),
    /// The time from sending a play until both stores return it, under a steady load; and the cost of idling
    Latency(latency::Options),
    /// The time and memory of every command, on input of one size
    Commands(commands::Options),
    /// The peak memory of filling the lake
    Memory(memory::Options),
    /// Filling Postgres and Cassandra from the lake's archive, beside filling them from Kafka
    Refill(refill::Options),
    /// The cost of committing to the lake and of opening it, after few flushes and after many
    Flushes(flushes::Options),
    /// The time to forget one user and a thousand in each store, and the delay of plays meanwhile
    Forget(forget::Options),
}

fn main() -> Result<()> {
    let cli = Cli::parse();
    let measure = cli.measure.unwrap_or(Measure::Race(cli.race));
    let needs_s3 = matches!(&measure, Measure::Race(options) if options.needs_s3());
    let rig = Rig::start(cli.stack, needs_s3)?;
    match measure {
        Measure::Race(options) => race::run(&rig, &options),
        Measure::Latency(options) => latency::run(&rig, &options),
        Measure::Commands(options) => commands::run(&rig, &options),
        Measure::Memory(options) => memory::run(&rig, &options),
        Measure::Refill(options) => refill::run(&rig, &options),
        Measure::Flushes(options) => flushes::run(&rig, &options),
        Measure::Forget(options) => forget::run(&rig, &options),
    }
}
