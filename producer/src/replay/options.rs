//! The flags that say what to replay, where to and how fast.

use std::ops::Range;
use std::path::PathBuf;
use std::time::Duration;

use sparkify_runtime::Usage;
use sparkify_schemas::TS_RANGE;

use crate::clock;
use crate::input::InputOptions;

#[derive(clap::Args)]
#[group(id = "replay-options")]
pub struct Options {
    /// Logs and songs: files, folders, globs, archives, s3:// prefixes, or - for standard input
    #[arg(long = "replay", required = true, num_args = 1.., value_name = "PATH")]
    pub paths: Vec<PathBuf>,

    /// Send only events at or after this time: ISO 8601, in UTC unless it says otherwise, or epoch milliseconds
    #[arg(long, value_name = "TIME", value_parser = clock::parse)]
    pub from: Option<i64>,

    /// Send only events before this time
    #[arg(long, value_name = "TIME", value_parser = clock::parse)]
    pub to: Option<i64>,

    /// Repeat with later times and new session ids, until stopped or for this many passes in all
    #[arg(long = "loop", value_name = "PASSES", conflicts_with = "follow")]
    #[arg(value_parser = clap::value_parser!(u64).range(1..))]
    pub passes: Option<Option<u64>>,

    /// Keep reading files that grow, appear or rotate, until stopped
    #[arg(long)]
    pub follow: bool,

    #[command(flatten)]
    pub input: InputOptions,

    #[command(flatten)]
    pub sending: Sending,
}

/// What `--replay` and `generate` have in common.
#[derive(Clone, clap::Args)]
pub struct Sending {
    /// Follow event time, this many times faster: 1 is real time, 60 an hour a minute
    #[arg(long, value_name = "FACTOR", value_parser = positive, conflicts_with = "rate")]
    pub speed: Option<f64>,

    /// Send this many events a second
    #[arg(long, value_name = "EVENTS", value_parser = positive)]
    pub rate: Option<f64>,

    /// Shift times so that the first event happens now; with --speed, each one happens as it is sent
    #[arg(long)]
    pub retime: bool,

    /// Print the events in order, or the songs, instead of sending; needs no server
    #[arg(long, value_name = "WHAT", num_args = 0..=1, require_equals = true, default_missing_value = "events")]
    pub dry_run: Option<Printed>,

    /// Serve /metrics, /healthz and /readyz here
    #[arg(long, env = "SPARKIFY_LISTEN", value_name = "HOST:PORT")]
    pub listen: Option<String>,

    /// How long Kafka may be away [default: 30s at the start, 5m later]
    #[arg(long, env = "SPARKIFY_GIVE_UP_AFTER", value_name = "DURATION", value_parser = humantime::parse_duration)]
    pub give_up_after: Option<Duration>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Printed {
    Events,
    Songs,
}

impl Options {
    /// Whether any flag was given that only a replay uses.
    pub fn is_given(&self) -> bool {
        let Sending { speed, rate, retime, dry_run, .. } = &self.sending;
        let says_what = !self.paths.is_empty() || self.from.is_some() || self.to.is_some();
        let says_how = speed.is_some() || rate.is_some() || *retime || dry_run.is_some();
        says_what || says_how || self.passes.is_some() || self.follow
    }

    pub fn pass_count(&self) -> u64 {
        match self.passes {
            None => 1,
            Some(Some(count)) => count,
            // `--loop` with no number.
            Some(None) => u64::MAX,
        }
    }

    /// Whether the replay goes on until it is stopped.
    pub fn is_endless(&self) -> bool {
        self.follow || self.pass_count() == u64::MAX
    }

    pub fn window(&self) -> Result<Range<i64>, Usage> {
        let window = self.from.unwrap_or(TS_RANGE.start)..self.to.unwrap_or(TS_RANGE.end);
        if window.is_empty() { Err(Usage("--to must be later than --from".into())) } else { Ok(window) }
    }
}

fn positive(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|number| (1e-6..=1e12).contains(number)).ok_or("expected a number above 0")
}
