//! Validates and orders all of an input before any of it is sent.
//!
//! The calling thread reads records into chunks. Workers validate each chunk and sort it into a run, and the runs are
//! merged on the way out. Ties keep the order of reading, so a later correction stays later.

mod check;
mod entry;
mod files;
mod folder_fields;
mod intake;
mod origin;
mod runs;
mod survey;

use std::ops::Range;
use std::sync::Mutex;
use std::sync::mpsc::sync_channel;
use std::thread;

use anyhow::{Result, bail};
use sparkify_runtime::Shutdown;

pub use self::entry::{Entry, Rank};
pub use self::files::Files;
pub use self::intake::Intake;
pub use self::origin::Origin;
pub use self::runs::Runs;
pub use self::survey::{Span, Survey};

/// The exit status when the work is finished, but some input was rejected.
pub const SOME_REJECTED: u8 = 3;

/// One reader cannot keep more busy, and each holds two chunks.
const MAX_WORKERS: usize = 4;

pub struct Load {
    pub runs: Runs,
    pub files: Files,
    pub survey: Survey,
}

/// Loads what `read` puts into the intake, less the events outside `window`.
pub fn load(window: &Range<i64>, shutdown: &Shutdown, read: impl FnOnce(&mut Intake) -> Result<()>) -> Result<Load> {
    let runs = Runs::default();
    let (sender, chunks) = sync_channel(1);
    let (chunks, stop) = (Mutex::new(chunks), Shutdown::default());
    let work = || {
        let mut surveys = Ok(Vec::new());
        let next = || chunks.lock().expect("no holder panics").recv();
        // After a failure the chunks are still taken, or the reader would wait for ever.
        while let Ok(chunk) = next() {
            let Ok(done) = &mut surveys else { continue };
            match check::chunk(&chunk, window, &runs) {
                Ok(survey) => done.push((chunk.number, survey)),
                Err(error) => {
                    stop.request();
                    surveys = Err(error);
                }
            }
        }
        surveys
    };
    let workers = thread::available_parallelism().map_or(1, usize::from).min(MAX_WORKERS);
    let (files, surveys) = thread::scope(|scope| {
        let workers: Vec<_> = (0..workers).map(|_| scope.spawn(work)).collect();
        let mut intake = Intake::new(sender, [shutdown.clone(), stop.clone()]);
        let outcome = read(&mut intake);
        let files = intake.finish();
        let surveys = workers.into_iter().map(|worker| worker.join().expect("no worker panics"));
        (outcome.map(|()| files), surveys.collect::<Result<Vec<_>>>())
    });
    let mut surveys: Vec<_> = surveys?.into_iter().flatten().collect();
    surveys.sort_by_key(|(number, _)| *number);
    let mut survey = Survey::default();
    surveys.into_iter().for_each(|(_, later)| survey.add(later));
    Ok(Load { runs, files: files?, survey })
}

impl Load {
    /// Fails if any file was refused, naming them.
    pub fn accept_files(&self) -> Result<()> {
        let refused = &self.files.refused;
        match refused.count {
            0 => Ok(()),
            1 => bail!("{}", refused.first[0]),
            count => bail!("{count} files were refused:{}", refused.listed()),
        }
    }

    /// Fails if there was nothing but litter.
    pub fn expect_records(&self) -> Result<()> {
        if self.files.read + self.files.refused.count == 0 {
            bail!("found no events or songs, only files that are empty or litter:{}", self.files.skipped.listed());
        }
        Ok(())
    }
}
