//! One file that is being followed: how far it has been read, and whether it is still the same file.

use std::fs::File;
use std::io::{self, ErrorKind, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;
use xxhash_rust::xxh3::xxh3_64;

use super::find::Stamp;
use super::retry::{Retry, is_system_error};
use super::table::TableSettings;
use super::text::Text;
use super::unpack::{self, Packing};
use crate::load::{Intake, Origin};

/// How long a writer may go on with a file that was rotated away.
const LINGER: Duration = Duration::from_secs(30);
const FINGERPRINT_BYTES: u64 = 1024;

pub struct FollowedFile {
    name: String,
    tables: TableSettings,
    file: Option<File>,
    text: Text,
    /// A hash of the last bytes that were read, which changes if the file is emptied and written again.
    fingerprint: u64,
    last_seen: Option<Stamp>,
    last_read: Option<Stamp>,
    last_active: Instant,
    retry: Retry,
}

/// How an attempt to read went, short of an error.
enum Progress {
    Read,
    Postponed,
}

impl FollowedFile {
    pub fn new(path: &Path, tables: TableSettings) -> FollowedFile {
        let name = path.display().to_string();
        FollowedFile {
            text: Text::new(Origin::new(&name, &name), tables),
            name,
            tables,
            file: None,
            fingerprint: xxh3_64(b""),
            last_seen: None,
            last_read: None,
            last_active: Instant::now(),
            retry: Retry::default(),
        }
    }

    /// Its name, if the last attempt to read it failed.
    pub fn unread(&self) -> Option<&str> {
        self.retry.is_waiting().then_some(&self.name)
    }

    pub fn close(&mut self) {
        self.file = None;
    }

    /// Reads what is new in the file, which a search has just found at `path`.
    pub fn look(&mut self, path: &Path, stamp: Stamp, is_first_look: bool, intake: &mut Intake) {
        let has_stopped_growing = is_first_look || self.last_seen == Some(stamp);
        self.last_seen = Some(stamp);
        self.last_active = Instant::now();
        if self.last_read == Some(stamp) || !self.retry.is_due() {
            return;
        }
        match self.read(path, stamp, has_stopped_growing, intake) {
            Ok(Progress::Postponed) => return,
            Err(cause) if is_system_error(&cause) => {
                // The handle itself may have gone stale, as on a network drive.
                self.close();
                return self.retry.failed(&self.name, cause);
            }
            Err(cause) => intake.refuse(&self.name, &cause),
            Ok(Progress::Read) => {}
        }
        self.last_read = Some(stamp);
        self.retry.succeeded();
    }

    fn read(&mut self, path: &Path, stamp: Stamp, has_stopped_growing: bool, intake: &mut Intake) -> Result<Progress> {
        // A file that was renamed just now is found by the next search, if it is still among the paths.
        let Some(mut file) = self.open(path, stamp)? else { return Ok(Progress::Postponed) };
        file.rewind()?;
        if Packing::of(&unpack::head(&file)?) == Packing::Plain {
            let was_rewritten = fingerprint(&file, self.text.offset).ok() != Some(self.fingerprint);
            if was_rewritten {
                self.name = path.display().to_string();
                self.text = Text::new(Origin::new(&self.name, &self.name), self.tables);
            }
            self.file = Some(file);
            self.read_on(true, intake)?;
        } else if has_stopped_growing {
            file.rewind()?;
            unpack::file(&self.name, &file, self.tables, intake)?;
        } else {
            // An archive can only be read whole.
            return Ok(Progress::Postponed);
        }
        Ok(Progress::Read)
    }

    /// `None` if `path` no longer leads to the file with that stamp.
    fn open(&mut self, path: &Path, stamp: Stamp) -> io::Result<Option<File>> {
        if let Some(file) = self.file.take() {
            return Ok(Some(file));
        }
        match File::open(path) {
            Ok(file) if Stamp::from(file.metadata()?).id == stamp.id => Ok(Some(file)),
            Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
            _ => Ok(None),
        }
    }

    /// Reads on in a file that has left the paths. Returns whether to keep doing so.
    pub fn linger(&mut self, intake: &mut Intake) -> bool {
        let (offset, may_grow) = (self.text.offset, self.last_active.elapsed() < LINGER);
        if let Err(cause) = self.read_on(may_grow, intake) {
            let will_retry = may_grow && is_system_error(&cause);
            if !will_retry {
                intake.refuse(&self.name, &cause);
            }
            return will_retry;
        }
        if self.text.offset > offset {
            self.last_active = Instant::now();
        }
        may_grow
    }

    fn read_on(&mut self, may_grow: bool, intake: &mut Intake) -> Result<()> {
        let Some(file) = &mut self.file else { return Ok(()) };
        file.seek(SeekFrom::Start(self.text.offset))?;
        let outcome = self.text.read(file, may_grow, intake);
        // If the file was emptied meanwhile, no fingerprint will match and the next look starts again.
        self.fingerprint = fingerprint(file, self.text.offset).unwrap_or_default();
        outcome
    }
}

fn fingerprint(file: &File, end: u64) -> io::Result<u64> {
    let start = end.saturating_sub(FINGERPRINT_BYTES);
    let mut bytes = vec![0; (end - start) as usize];
    file.read_exact_at(&mut bytes, start)?;
    Ok(xxh3_64(&bytes))
}
