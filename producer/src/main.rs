//! Replays a music app's event logs to Kafka in time order, profiles them, and generates more.

mod cli;
mod clock;
mod generate;
mod input;
mod inspect;
mod load;
mod replay;
mod rounding;

use std::io::Write;
use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser};
use sparkify_runtime::{Shutdown, Stdout, run};

use crate::cli::{Cli, Command};
use crate::input::Finder;

fn main() -> ExitCode {
    let cli = Cli::parse();
    run(&cli.logs.clone(), async {
        let shutdown = Shutdown::on_signals()?;
        tokio::task::spawn_blocking(move || execute(&cli, &shutdown)).await?
    })
}

fn execute(cli: &Cli, shutdown: &Shutdown) -> Result<ExitCode> {
    match &cli.command {
        None => replay::files(&cli.replay, Finder::new(&cli.replay.paths, &cli.s3), &cli.kafka, shutdown),
        Some(_) if cli.replay.is_given() => Err(cli::misplaced_flags().into()),
        Some(Command::Generate(options)) => generate::run(options, &cli.kafka, shutdown),
        Some(Command::Inspect(options)) => inspect::run(options, Finder::new(&options.paths, &cli.s3), shutdown),
        Some(Command::Completions { shell }) => {
            // clap_complete panics if it cannot write.
            let mut script = Vec::new();
            clap_complete::generate(*shell, &mut Cli::command(), "producer", &mut script);
            Stdout.write_all(&script)?;
            Ok(ExitCode::SUCCESS)
        }
    }
}
