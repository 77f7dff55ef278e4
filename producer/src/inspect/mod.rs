//! Profiles input without sending it.

mod findings;
mod profile;

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use sparkify_runtime::{Shutdown, Stdout};
use sparkify_schemas::TS_RANGE;

use self::findings::Findings;
use self::profile::Profile;
use crate::input::{Finder, InputOptions};
use crate::load::SOME_REJECTED;

const EXAMPLES: &str = "\
Examples:
  producer inspect data/log_data data/song_data
  producer inspect data --format json";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Options {
    /// Logs and songs, in any form that --replay takes
    #[arg(required = true, value_name = "PATH")]
    pub paths: Vec<PathBuf>,

    /// The form of the profile
    #[arg(long, default_value = "text")]
    format: Format,

    #[command(flatten)]
    input: InputOptions,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

pub fn run(options: &Options, mut finder: Finder, shutdown: &Shutdown) -> Result<ExitCode> {
    let input = options.input.read_all(&mut finder, &TS_RANGE, shutdown)?;
    input.expect_records()?;
    if input.files.read > 0 {
        let (mut profile, mut records) = (Profile::default(), input.runs.merge());
        while let Some(record) = records.next_record()? {
            ensure!(!shutdown.is_requested(), "interrupted");
            profile.add(record)?;
        }
        let findings = Findings::new(&input, &profile);
        let text = match options.format {
            Format::Text => findings.to_string(),
            Format::Json => serde_json::to_string_pretty(&findings)? + "\n",
        };
        Stdout.write_all(text.as_bytes())?;
    }
    input.accept_files()?;
    Ok(if input.survey.rejected() == 0 { ExitCode::SUCCESS } else { ExitCode::from(SOME_REJECTED) })
}
