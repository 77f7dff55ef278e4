//! A conditional put for a folder, which has none of its own: write aside, lock, compare, rename.

use std::fs::{self, File, OpenOptions, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, bail, ensure};
use sparkify_runtime::Permanent;
use tempfile::TempPath;
use xxhash_rust::xxh3::xxh3_64;

use super::objects::Version;
use super::state::unique;
use crate::store::contract::Moved;

const LOCK: &str = "_lock";
const LONGEST_TURN: Duration = Duration::from_millis(100);
/// Outside every table, so that no reader meets a file that is half written.
const DRAFTS: &str = "_drafts";

#[derive(Clone)]
pub struct Disk(pub PathBuf);

impl Disk {
    /// Writers take turns by the operating system's lock, but one that froze while holding it must not stop the rest.
    ///
    /// So each also deletes its rivals' drafts of the file before it compares. Of two that race, the later either takes
    /// away what the earlier would rename, or sees that it has been renamed.
    pub fn replace(
        &self,
        name: &str,
        content: &[u8],
        expected: Option<Version>,
        version: impl Fn(&str) -> Result<Option<Version>>,
    ) -> Result<Version> {
        let (target, prefix) = (self.0.join(name), format!("{:016x}.", xxh3_64(name.as_bytes())));
        let folder = target.parent().context("a file has a folder")?;
        let own = format!("{prefix}{}", unique());
        let draft = create_folder(folder).and_then(|()| self.draft(&own, content)).map_err(explain)?;
        // A rename keeps the version.
        let new_version = version(&format!("{DRAFTS}/{own}"))?.ok_or(Moved)?;

        let turn = self.wait_for_turn().map_err(explain)?;
        self.delete_drafts(|other| other.starts_with(&prefix) && other != own).map_err(explain)?;
        ensure!(version(name)? == expected, Moved);
        match draft.persist(&target) {
            Err(failure) if failure.error.kind() == ErrorKind::NotFound => bail!(Moved),
            outcome => outcome.map_err(|failure| explain(failure.error))?,
        };
        drop(turn);
        File::open(folder)?.sync_all()?;
        Ok(new_version)
    }

    fn draft(&self, name: &str, content: &[u8]) -> io::Result<TempPath> {
        create_folder(&self.0.join(DRAFTS))?;
        let path = self.0.join(DRAFTS).join(name);
        let (mut file, draft) = (File::create_new(&path)?, TempPath::try_from_path(path)?);
        file.write_all(content)?;
        // A version is the inode, size and time. Inodes are reused, and the file system's own clock is coarse.
        file.set_modified(SystemTime::now())?;
        file.sync_all()?;
        Ok(draft)
    }

    fn wait_for_turn(&self) -> io::Result<File> {
        let (lock, began) = (OpenOptions::new().create(true).append(true).open(self.0.join(LOCK))?, Instant::now());
        while matches!(lock.try_lock(), Err(TryLockError::WouldBlock)) && began.elapsed() < LONGEST_TURN {
            std::thread::sleep(Duration::from_millis(1));
        }
        Ok(lock)
    }

    fn delete_drafts(&self, which: impl Fn(&str) -> bool) -> io::Result<()> {
        for draft in fs::read_dir(self.0.join(DRAFTS))? {
            let draft = draft?;
            if which(&draft.file_name().to_string_lossy())
                && let Err(error) = fs::remove_file(draft.path())
                && error.kind() != ErrorKind::NotFound
            {
                return Err(error);
            }
        }
        Ok(())
    }

    /// Removes what killed writers left.
    pub fn sweep_drafts(&self) {
        _ = self.delete_drafts(|_| true);
    }

    /// Removes our own means, and the folders that are then empty.
    pub fn vacate<'a>(&self, tables: impl Iterator<Item = &'a str>) {
        self.sweep_drafts();
        _ = fs::remove_file(self.0.join(LOCK));
        for folder in tables.chain([DRAFTS]).map(|name| self.0.join(name)) {
            fs::read_dir(&folder).into_iter().flatten().flatten().for_each(|date| _ = fs::remove_dir(date.path()));
            _ = fs::remove_dir(folder);
        }
        _ = fs::remove_dir(&self.0);
    }
}

/// Each new folder is made durable in its parent.
fn create_folder(folder: &Path) -> io::Result<()> {
    let Some(parent) = folder.parent().filter(|_| !folder.is_dir()) else { return Ok(()) };
    create_folder(parent)?;
    fs::create_dir_all(folder)?;
    File::open(parent)?.sync_all()
}

fn explain(error: io::Error) -> anyhow::Error {
    match error.kind() {
        ErrorKind::PermissionDenied => Permanent(format!("cannot write there: {error}")).into(),
        _ => error.into(),
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    /// The second writer runs whole while the first stands between its comparison and its rename, holding the lock.
    #[test]
    fn a_writer_frozen_with_the_lock_neither_stops_nor_undoes_another() {
        let folder = tempfile::tempdir().unwrap();
        let disk = Disk(folder.path().into());
        let version = |name: &str| Ok(fs::read_to_string(disk.0.join(name)).ok());
        let first = disk.replace("a/file", b"first", None, version).unwrap();
        assert!(disk.replace("a/file", b"again", None, version).unwrap_err().is::<Moved>());

        let overtaken = Cell::new(false);
        let freezing = |name: &str| {
            let seen = version(name);
            if name == "a/file" {
                overtaken.set(disk.replace(name, b"newer", Some(first.clone()), version).is_ok());
            }
            seen
        };
        assert!(disk.replace("a/file", b"stale", Some(first.clone()), freezing).unwrap_err().is::<Moved>());
        assert!(overtaken.get());
        assert_eq!(version("a/file").unwrap().unwrap(), "newer");
    }
}
