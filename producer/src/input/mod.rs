//! Turns paths into records: finds the files, unpacks them, and cuts their text into JSON objects.

mod cut;
mod find;
mod follow;
mod followed_file;
mod json;
mod litter;
mod pattern;
mod pipe;
mod recognize;
mod retry;
mod s3;
mod sniff;
mod table;
mod text;
mod unpack;
mod window;

use std::fs::File;
use std::io;
use std::ops::Range;
use std::time::Duration;

use anyhow::{Result, ensure};
use indicatif::{ProgressBar, ProgressFinish};
use sparkify_runtime::Shutdown;

pub use self::find::Finder;
use self::find::{Found, Source};
use self::follow::Follower;
use self::s3::Downloads;
use self::table::{Dialect, TableSettings};
use crate::load::{Intake, Load, load};

/// The flags that say how input is written, which `--replay` and `inspect` share.
#[derive(clap::Args)]
pub struct InputOptions {
    /// How tables use quotes and backslashes [default: told from each table's rows]
    #[arg(long, env = "SPARKIFY_DIALECT")]
    dialect: Option<Dialect>,
}

impl InputOptions {
    /// Loads everything under the paths, less the events outside `window`. A terminal shows a spinner meanwhile.
    pub fn read_all(&self, finder: &mut Finder, window: &Range<i64>, shutdown: &Shutdown) -> Result<Load> {
        let spinner = ProgressBar::new_spinner().with_message("Reading").with_finish(ProgressFinish::AndClear);
        spinner.enable_steady_tick(Duration::from_millis(120));
        let input = load(window, shutdown, |intake| {
            read(finder.find()?, TableSettings { dialect: self.dialect, is_live: false }, intake);
            Ok(())
        })?;
        ensure!(!shutdown.is_requested(), "interrupted while reading");
        Ok(input)
    }

    pub fn follow(&self, finder: Finder) -> Follower {
        Follower::new(finder, TableSettings { dialect: self.dialect, is_live: true })
    }
}

/// Reads each source to its end, in order.
fn read(found: Found, tables: TableSettings, intake: &mut Intake) {
    for name in &found.skipped {
        intake.skip(name);
    }
    let mut downloads = Downloads::new(found.sources.iter().filter_map(|source| match source {
        Source::Object(object) => Some(object),
        _ => None,
    }));
    for source in &found.sources {
        if intake.is_stopped() {
            break;
        }
        let name = source.name();
        let mut read_source = || match source {
            Source::Stdin => unpack::stream(&name, &mut io::stdin().lock(), tables, intake),
            Source::File(path, _) => unpack::file(&name, &File::open(path)?, tables, intake),
            Source::Object(_) => unpack::stream(&name, &mut downloads.take()?, tables, intake),
        };
        if let Err(cause) = read_source() {
            intake.refuse(&name, &cause);
        }
    }
}
