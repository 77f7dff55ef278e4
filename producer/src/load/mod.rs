//! Validates and orders all of an input before any of it is sent.
//!
//! The calling thread reads records into chunks. Workers validate each chunk and sort it into a run, and the runs are
//! merged on the way out. Ties keep the order of reading, so a later correction stays later.

mod check;
mod files;
mod folder_fields;
mod intake;
mod origin;
mod outgoing;
mod runs;
mod survey;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Mutex;
use std::sync::mpsc::{Receiver, sync_channel};
use std::thread;

use anyhow::{Result, bail};
use sparkify_runtime::Shutdown;

pub use self::files::Files;
use self::intake::Chunk;
pub use self::intake::Intake;
pub use self::origin::Origin;
pub use self::outgoing::{Outgoing, Rank};
pub use self::runs::Runs;
pub use self::survey::{Span, Survey};

/// The exit status when the work is finished, but some input was rejected.
pub const SOME_REJECTED: u8 = 3;

/// The one reading thread cannot keep more workers busy, and each worker costs the memory of two chunks.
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
    let (chunks, worker_failure) = (Mutex::new(chunks), Shutdown::default());
    let work = || check_chunks(&chunks, window, &runs, &worker_failure);
    let worker_count = thread::available_parallelism().map_or(1, usize::from).min(MAX_WORKERS);
    let mut surveys = BTreeMap::new();
    let files = thread::scope(|scope| {
        let workers: Vec<_> = (0..worker_count).map(|_| scope.spawn(work)).collect();
        let mut intake = Intake::new(sender, [shutdown.clone(), worker_failure.clone()]);
        let outcome = read(&mut intake);
        let files = intake.finish();
        for worker in workers {
            surveys.extend(worker.join().expect("no worker panics")?);
        }
        outcome.map(|()| files)
    })?;
    let mut survey = Survey::default();
    for later in surveys.into_values() {
        survey.add(later);
    }
    Ok(Load { runs, files, survey })
}

/// One worker's job. Returns the survey of each chunk that it took, by the chunk's number.
fn check_chunks(
    chunks: &Mutex<Receiver<Chunk>>,
    window: &Range<i64>,
    runs: &Runs,
    failure: &Shutdown,
) -> Result<BTreeMap<usize, Survey>> {
    let next_chunk = || chunks.lock().expect("no holder panics").recv().ok();
    let mut surveys = BTreeMap::new();
    while let Some(chunk) = next_chunk() {
        match check::chunk(&chunk, window, runs) {
            Ok(survey) => surveys.insert(chunk.number, survey),
            Err(error) => {
                failure.request();
                // The reader would wait for ever if nobody took its last chunks.
                while next_chunk().is_some() {}
                return Err(error);
            }
        };
    }
    Ok(surveys)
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
