//! `cargo xtask`: the command line.

mod cargo;
mod demo;
mod released;
mod test;
mod up;

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use xtask::{command, stack};

use crate::up::{Folder, Up, print_environment};

/// Runs Sparkify streams on real local servers, installing what is missing.
#[derive(Parser)]
#[command(bin_name = "cargo xtask", after_help = "Downloads are kept in a per-user cache, or in SPARKIFY_CACHE_DIR.")]
enum Task {
    /// Start the stack, replay data/ into the namespace `sample` and show a few answers
    Demo(Up),
    /// Run the tests on a throwaway stack
    Test(test::Test),
    /// Time hand-overs, then cause many faults and check every store after each
    Faults(test::Faults),
    /// Start Kafka, Cassandra and Postgres on loopback
    Up(Up),
    /// Stop the stack, keeping its data
    Down {
        #[command(flatten)]
        folder: Folder,
        /// Delete its data too
        #[arg(long)]
        wipe: bool,
        /// Remove the stack that `test --keep` left running instead
        #[arg(long)]
        tests: bool,
    },
    /// Print the running stack's addresses, for `eval "$(cargo xtask env)"`
    Env(Folder),
    /// Measure our speed and memory beside Flink and Spark; `bench --help` lists the measures
    #[command(disable_help_flag = true)]
    Bench {
        #[arg(allow_hyphen_values = true)]
        arguments: Vec<String>,
    },
    /// Run rustfmt, clippy, the Java and Python checks, shellcheck and the check of docker-compose.yml
    Lint,
}

fn run(task: Task) -> Result<()> {
    match task {
        Task::Demo(up) => demo::run(&up),
        Task::Test(test) => test.run(),
        Task::Faults(faults) => faults.run(),
        Task::Up(up) => print_environment(&up.start()?),
        Task::Down { tests: true, .. } => stack::wipe(&test::kept_stack()?),
        Task::Down { folder, wipe: true, .. } => stack::wipe(&folder.path()?),
        Task::Down { folder, .. } => {
            stack::down(&folder.path()?)?;
            eprintln!("The stack is stopped. Its data stays in {}", folder.path()?.display());
            Ok(())
        }
        Task::Env(folder) => print_environment(&folder.path()?),
        Task::Bench { arguments } => command::run(cargo::isolated(cargo::build()?.join("bench"))?.args(arguments)),
        Task::Lint => test::lint(),
    }
}

fn main() -> ExitCode {
    match run(Task::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
