//! The flags of `producer generate`.

use std::path::PathBuf;

use clap::value_parser;

use crate::clock;
use crate::replay::Sending;

const EXAMPLES: &str = "\
Examples:
  producer generate --out logs                        10,000 events over 30 days, and their songs
  producer generate --events 1000000 --shape live     A million events, straight to Kafka
  producer generate --rate 5000 --events 1000000      A steady load
  producer generate --events 5 --dry-run              Print a few events";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Options {
    /// Write log_data/ and song_data/ into this folder, instead of sending to Kafka
    #[arg(long, value_name = "FOLDER", conflicts_with_all = ["speed", "rate", "retime", "dry_run"])]
    pub(super) out: Option<PathBuf>,

    /// How many events; about five in six are plays
    #[arg(long, default_value_t = 10_000, value_name = "N", value_parser = value_parser!(u64).range(..=1 << 40))]
    pub(super) events: u64,

    /// How many songs the catalogue has [default: one for 10 events, up to a million]
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(..=1 << 32))]
    pub(super) songs: Option<u64>,

    /// How many listeners there are [default: one for 80 events, up to 10 million]
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..=1_000_000_000))]
    pub(super) users: Option<u64>,

    /// The share of plays whose song is in the catalogue
    #[arg(long, default_value_t = 0.9, value_name = "SHARE", value_parser = share)]
    pub(super) match_rate: f64,

    /// When sessions start
    #[arg(long, default_value = "backfill")]
    pub(super) shape: Shape,

    /// When the log begins: ISO 8601 or epoch milliseconds
    #[arg(long, default_value = "2018-11-01", value_name = "TIME", value_parser = clock::parse)]
    pub(super) start: i64,

    /// How many days a backfill covers
    #[arg(long, default_value_t = 30, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    pub(super) days: u32,

    /// The same seed and options give the same bytes
    #[arg(long, default_value_t = 1, value_name = "N")]
    pub(super) seed: u64,

    #[command(flatten)]
    pub(super) sending: Sending,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Shape {
    /// Over all the days, with a daily rhythm
    Backfill,
    /// All within four minutes, so that neighbouring events are of different sessions
    Live,
}

fn share(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|share| (0.0..=1.0).contains(share)).ok_or("expected a number from 0 to 1")
}
