//! The command line.

use clap::{Parser, Subcommand};
use sparkify_runtime::{KafkaOptions, LogOptions, S3Options, Usage};

use crate::{generate, inspect, replay};

const EXAMPLES: &str = "\
Examples:
  producer --replay logs songs                        Send the songs, then the events in time order
  producer --replay logs --speed 60 --retime --loop   Look like a live app, an hour a minute
  producer --replay data --from 2018-11-03 --dry-run  Print the events from that day on
  producer --replay 's3://bucket/logs/*/*.json.gz'    Read from S3
  producer inspect data                               Profile input, with no server
  producer generate --events 1000000 --out big        Write a million events and their songs

Exit status: 0 done, 1 failed or interrupted, 2 wrong usage, 3 finished but some lines were rejected.";

/// Replays a music app's event logs to Kafka in time order
#[derive(Parser)]
#[command(name = "producer", version, after_help = EXAMPLES, arg_required_else_help = true)]
#[command(subcommand_negates_reqs = true)]
#[command(override_usage = "producer --replay <PATH>... [OPTIONS]\n       producer <COMMAND> [OPTIONS]")]
pub struct Cli {
    #[command(subcommand)]
    pub command: Option<Command>,
    #[command(flatten)]
    pub replay: replay::Options,
    #[command(flatten)]
    pub kafka: KafkaOptions,
    #[command(flatten)]
    pub s3: S3Options,
    #[command(flatten)]
    pub logs: LogOptions,
}

#[derive(Subcommand)]
pub enum Command {
    /// Make seeded, realistic logs and a song catalogue, as files or straight to Kafka
    Generate(generate::Options),
    /// Profile input without sending it
    Inspect(inspect::Options),
    /// Print a shell's completion script
    #[command(
        after_help = "Example:\n  producer completions bash > ~/.local/share/bash-completion/completions/producer"
    )]
    Completions { shell: clap_complete::Shell },
}

pub fn misplaced_flags() -> Usage {
    Usage("the flags before the command belong to --replay; put a command's own flags after its name".into())
}
