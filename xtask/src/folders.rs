//! Where downloads and the stack's data live: outside the checkout, so that `cargo clean` spares them.

use std::env;
use std::fs::{self, File, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{self, Path, PathBuf};

use anyhow::{Context, Result};
use xxhash_rust::xxh3::xxh3_64;

/// Overrides [`cache`].
pub const CACHE_VARIABLE: &str = "SPARKIFY_CACHE_DIR";

/// The folder for everything that can be fetched or made again.
pub fn cache() -> Result<PathBuf> {
    match env::var_os(CACHE_VARIABLE) {
        Some(folder) => create(Path::new(&folder)),
        None => create(&per_user("/var/cache", "XDG_CACHE_HOME", ".cache")?),
    }
}

/// The default folder of the stack that `cargo xtask up` starts.
pub fn default_stack() -> Result<PathBuf> {
    per_user("/var/lib", "XDG_DATA_HOME", ".local/share")
}

fn per_user(for_root: &str, variable: &str, under_home: &str) -> Result<PathBuf> {
    // Root's Postgres runs as another user, who cannot enter root's home.
    let base = if is_root() {
        for_root.into()
    } else if let Some(folder) = env::var_os(variable).filter(|folder| !folder.is_empty()) {
        folder.into()
    } else {
        env::home_dir().context("there is no home folder: set HOME")?.join(under_home)
    };
    Ok(base.join("sparkify-streams"))
}

pub(crate) fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

/// Makes `folder` and its parents such that Postgres's user can pass through, whatever the umask.
pub fn create(folder: &Path) -> Result<PathBuf> {
    let folder = path::absolute(folder)?;
    let missing: Vec<_> = folder.ancestors().take_while(|ancestor| !ancestor.exists()).collect();
    fs::create_dir_all(&folder).with_context(|| format!("cannot create {}", folder.display()))?;
    for made in missing {
        fs::set_permissions(made, Permissions::from_mode(0o755))?;
    }
    Ok(folder)
}

/// The folder, if any, that keeps the user who runs Postgres from reaching `path`.
pub(crate) fn closed_to_postgres(path: &Path) -> Option<PathBuf> {
    const OTHERS_MAY_ENTER: u32 = 0o001;
    // Only root's Postgres runs as another user.
    if !is_root() {
        return None;
    }
    let is_closed = |folder: &&Path| fs::metadata(folder).is_ok_and(|folder| folder.mode() & OTHERS_MAY_ENTER == 0);
    path.ancestors().skip(1).find(is_closed).map(Path::to_owned)
}

/// A name for a cached folder that depends on `content`. It stays the same from one release of Rust to the next.
pub fn name_with_digest(name: &str, content: &str) -> String {
    format!("{name}-{:016x}", xxh3_64(content.as_bytes()))
}

/// Opens a file that serves as a lock, without taking it.
pub(crate) fn lock_file(path: &Path) -> Result<File> {
    let opened = File::options().read(true).write(true).create(true).truncate(false).open(path);
    opened.with_context(|| format!("cannot open {}", path.display()))
}

/// Waits for the lock at `path`, which is held until the file is dropped.
pub(crate) fn lock(path: &Path) -> Result<File> {
    let file = lock_file(path)?;
    file.lock()?;
    Ok(file)
}
