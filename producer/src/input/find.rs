//! Expands the command line's files, folders, globs and S3 prefixes into a list with no repeats.

use std::borrow::Cow;
use std::fs::{self, Metadata};
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use hashbrown::HashSet;
use sparkify_runtime::{S3Address, S3Options};
use walkdir::{DirEntry, WalkDir};

use super::litter::{is_copy, is_hidden};
use super::pattern::{fixed_folders, is_glob};
use super::s3::{Buckets, Object};

pub enum Source {
    Stdin,
    File(PathBuf, Stamp),
    Object(Object),
}

impl Source {
    pub fn name(&self) -> String {
        match self {
            Source::Stdin => "standard input".into(),
            Source::File(path, _) => path.display().to_string(),
            Source::Object(object) => object.url.clone(),
        }
    }
}

/// A device and an inode, which stay the same when a file is renamed or reached by a link.
pub type FileId = (u64, u64);

/// Tells a file from other files, and from its own earlier states.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Stamp {
    pub id: FileId,
    pub size: u64,
    /// Seconds and nanoseconds.
    pub modified: (i64, i64),
    /// False for a pipe.
    pub is_regular: bool,
}

impl From<Metadata> for Stamp {
    fn from(file: Metadata) -> Stamp {
        let modified = (file.mtime(), file.mtime_nsec());
        Stamp { id: (file.dev(), file.ino()), size: file.len(), modified, is_regular: file.is_file() }
    }
}

#[derive(Default)]
pub struct Found {
    pub sources: Vec<Source>,
    /// The names of what is hidden, and of what can hold nothing, such as a socket.
    pub skipped: Vec<String>,
    /// The files among the sources, and the names of the other sources.
    files: HashSet<FileId>,
    names: HashSet<String>,
}

pub struct Finder {
    paths: Vec<PathBuf>,
    buckets: Buckets,
}

impl Finder {
    pub fn new(paths: &[PathBuf], s3: &S3Options) -> Finder {
        Finder { paths: paths.into(), buckets: Buckets::new(s3) }
    }

    /// Everything under the paths, in their order and then by name. A path that matches nothing is an error.
    pub fn find(&mut self) -> Result<Found> {
        self.search(|_| false)
    }

    pub(super) fn path_count(&self) -> usize {
        self.paths.len()
    }

    pub(super) fn has_buckets(&self) -> bool {
        self.paths.iter().any(|path| S3Address::parse(&path.to_string_lossy()).is_some())
    }

    /// As [`Finder::find`], but a path for which `may_be_empty` holds need not match anything.
    pub(super) fn search(&mut self, may_be_empty: impl Fn(&Path) -> bool) -> Result<Found> {
        let mut found = Found::default();
        let expect_match = |path: &Path, has_matched: bool| {
            ensure!(has_matched || may_be_empty(path), "{}: matches no file", path.display());
            Ok(())
        };
        for path in &self.paths {
            let text = path.to_string_lossy();
            if let Some(address) = S3Address::parse(&text) {
                let url = format!("s3://{}/{}", address.bucket, address.key);
                let listing = self.buckets.list(&address).with_context(|| url.clone())?;
                expect_match(url.as_ref(), !listing.objects.is_empty() || !listing.skipped.is_empty())?;
                found.skipped.extend(listing.skipped);
                for object in listing.objects {
                    found.add_once(Source::Object(object));
                }
            } else if text == "-" {
                found.add_once(Source::Stdin);
            } else if let Some((scheme, _)) = text.split_once("://").filter(|_| !path.exists()) {
                bail!("{scheme}:// addresses cannot be read; give files, folders or s3:// addresses");
            } else {
                expect_match(path, found.add_local(path)?)?;
            }
        }
        Ok(found)
    }
}

impl Found {
    fn add_once(&mut self, source: Source) {
        if self.names.insert(source.name()) {
            self.sources.push(source);
        }
    }

    /// Returns whether the path matched any file.
    fn add_local(&mut self, path: &Path) -> Result<bool> {
        let text = path.to_string_lossy();
        // A name that exists is no pattern, whatever brackets it has.
        if !is_glob(&text) || path.exists() {
            return self.add_tree(path);
        }
        let mut has_matched = false;
        for entry in glob::glob(&text).with_context(|| format!("{text}: no such file, and not a valid glob"))? {
            let entry = entry?;
            let matched_part = entry.strip_prefix(fixed_folders(&text)).unwrap_or(&entry);
            if is_hidden(&matched_part.to_string_lossy()) && !is_only_backup_left(&entry) {
                self.skip(&entry);
                has_matched = true;
            } else {
                has_matched |= self.add_tree(&entry)?;
            }
        }
        Ok(has_matched)
    }

    /// Adds a file, or all the files under a folder. Returns whether there were any.
    fn add_tree(&mut self, root: &Path) -> Result<bool> {
        let metadata = match fs::metadata(root) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(false),
            metadata => metadata.with_context(|| root.display().to_string())?,
        };
        if is_copy(&file_name(root)) && !is_only_backup_left(root) {
            self.skip(root);
            return Ok(true);
        }
        if !metadata.is_dir() {
            self.add_file(root.into(), metadata);
            return Ok(true);
        }
        let mut has_matched = false;
        let mut entries = WalkDir::new(root).min_depth(1).follow_links(true).sort_by_file_name().into_iter();
        while let Some(entry) = entries.next() {
            let (path, metadata) = match entry.and_then(path_and_metadata) {
                Ok(described) => described,
                Err(error) if is_harmless(&error) => continue,
                Err(error) => bail!("{error}"),
            };
            let is_skipped = is_hidden(&file_name(&path)) && !is_only_backup_left(&path);
            if metadata.is_dir() {
                if !is_skipped {
                    continue;
                }
                entries.skip_current_dir();
            }
            if metadata.is_file() && !is_skipped {
                self.add_file(path, metadata);
            } else {
                self.skip(&path);
            }
            has_matched = true;
        }
        Ok(has_matched)
    }

    fn skip(&mut self, path: &Path) {
        self.skipped.push(path.display().to_string());
    }

    fn add_file(&mut self, path: PathBuf, metadata: Metadata) {
        let stamp = Stamp::from(metadata);
        if self.files.insert(stamp.id) {
            self.sources.push(Source::File(path, stamp));
        }
    }
}

fn path_and_metadata(entry: DirEntry) -> walkdir::Result<(PathBuf, Metadata)> {
    let metadata = entry.metadata()?;
    Ok((entry.into_path(), metadata))
}

fn file_name(path: &Path) -> Cow<'_, str> {
    path.file_name().unwrap_or_default().to_string_lossy()
}

/// Whether `path` is like `a.json~` with no `a.json` beside it, and so is a copy of nothing.
fn is_only_backup_left(path: &Path) -> bool {
    let name = file_name(path);
    name.strip_suffix('~').is_some_and(|original| !is_hidden(original) && !path.with_file_name(original).exists())
}

/// A link back to a parent, a file that was renamed during the walk, or something hidden that cannot be read.
fn is_harmless(error: &walkdir::Error) -> bool {
    let Some(path) = error.path() else { return false };
    let has_vanished = error.io_error().is_some_and(|error| error.kind() == ErrorKind::NotFound) && !path.is_symlink();
    error.loop_ancestor().is_some() || has_vanished || is_hidden(&file_name(path))
}
