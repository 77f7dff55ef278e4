//! A throwaway folder for servers, which ends them and disappears when dropped.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering};

use anyhow::Result;

use crate::{folders, stack};

pub struct Scratch {
    folder: PathBuf,
    /// Locked while the folder is in use.
    _owner: File,
}

impl Scratch {
    /// Makes a folder, after clearing away any whose owner was killed before it could.
    pub fn new() -> Result<Self> {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let root = folders::create(&folders::cache()?.join("scratch"))?;
        let _sweeping = folders::lock(&root.join("lock"))?;
        for entry in fs::read_dir(&root)? {
            let folder = entry?.path();
            if File::open(folder.join("owner")).is_ok_and(|owner| owner.try_lock().is_ok()) {
                stack::wipe(&folder)?;
                fs::remove_dir_all(&folder)?;
            }
        }
        // With a space in the name, every test also checks that paths with spaces work.
        let name = format!("{} {}", std::process::id(), COUNT.fetch_add(1, Ordering::Relaxed));
        let folder = folders::create(&root.join(name))?;
        Ok(Self { _owner: folders::lock(&folder.join("owner"))?, folder })
    }

    pub fn path(&self) -> &Path {
        &self.folder
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        if let Err(error) = stack::wipe(&self.folder).and_then(|()| Ok(fs::remove_dir_all(&self.folder)?)) {
            eprintln!("cannot remove {}: {error:#}", self.folder.display());
        }
    }
}
