//! Reads what has been added to the input since the last look, as files grow, appear and rotate.

use std::cmp::Reverse;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use hashbrown::{HashMap, HashSet};

use super::find::{FileId, Finder, Found, Source, Stamp};
use super::followed_file::FollowedFile;
use super::pattern::is_glob;
use super::pipe::Pipe;
use super::retry::{Retry, is_system_error};
use super::s3::{Downloads, Object};
use super::table::TableSettings;
use super::unpack;
use crate::load::Intake;

const LOCAL_PAUSE: Duration = Duration::from_millis(100);
/// Each look at a bucket is a paid request.
const S3_PAUSE: Duration = Duration::from_secs(2);
/// The newest files stay open, so that lines written around a rename are not lost.
const OPEN_FILES: usize = 128;

pub struct Follower {
    finder: Finder,
    tables: TableSettings,
    files: HashMap<FileId, FollowedFile>,
    /// The tag of each object that has been read, by its address.
    read_objects: HashMap<String, Option<String>>,
    unread_objects: HashMap<String, Retry>,
    pipes: HashMap<String, Pipe>,
    /// What the last search skipped, so that each name is reported once.
    skipped: HashSet<String>,
    is_first_look: bool,
    next_search: Instant,
    has_only_pipes: bool,
}

impl Follower {
    pub fn new(finder: Finder, tables: TableSettings) -> Follower {
        Follower {
            finder,
            tables,
            files: HashMap::new(),
            read_objects: HashMap::new(),
            unread_objects: HashMap::new(),
            pipes: HashMap::new(),
            skipped: HashSet::new(),
            is_first_look: true,
            next_search: Instant::now(),
            has_only_pipes: false,
        }
    }

    /// Whether nothing more can come, as when the only input was a pipe that has closed.
    pub fn has_ended(&self) -> bool {
        self.has_only_pipes && self.pipes.values().all(|pipe| pipe.is_closed)
    }

    /// The names of the files and objects that still wait for another try.
    pub fn unread(&self) -> impl Iterator<Item = &str> {
        self.files.values().filter_map(FollowedFile::unread).chain(self.unread_objects.keys().map(String::as_str))
    }

    pub fn read_new(&mut self, intake: &mut Intake) -> Result<()> {
        if !self.has_only_pipes && Instant::now() >= self.next_search {
            match self.search() {
                Ok(found) => self.read_found(found, intake),
                Err(error) if self.is_first_look => return Err(error),
                Err(error) => tracing::warn!("cannot look for new input, and will try again: {error:#}"),
            }
            self.is_first_look = false;
        }
        for (name, pipe) in self.pipes.iter_mut().filter(|(_, pipe)| !pipe.is_closed) {
            if let Err(cause) = pipe.read_new(intake) {
                intake.refuse(name, &cause);
            }
        }
        Ok(())
    }

    fn search(&mut self) -> Result<Found> {
        let started = Instant::now();
        // A folder, prefix or glob may fill later, but a name that is missing at the start is likely a mistake.
        let may_fill = |path: &Path| path.exists() || path.starts_with("s3:") || is_glob(&path.to_string_lossy());
        let found = self.finder.search(|path| !self.is_first_look || may_fill(path));
        let pause = if self.finder.has_buckets() || found.is_err() { S3_PAUSE } else { LOCAL_PAUSE };
        // Searching a large tree must not take more than a tenth of the time.
        self.next_search = Instant::now() + pause.max(9 * started.elapsed());
        found
    }

    fn read_found(&mut self, found: Found, intake: &mut Intake) {
        for name in found.skipped.iter().filter(|name| !self.skipped.contains(*name)) {
            intake.skip(name);
        }
        self.skipped = found.skipped.into_iter().collect();

        let (mut files, mut objects, mut pipes) = (Vec::new(), Vec::new(), Vec::new());
        for source in found.sources {
            let name = source.name();
            match source {
                Source::Object(object) => objects.push(object),
                Source::File(path, stamp) if stamp.is_regular => files.push((path, stamp)),
                Source::File(path, _) => pipes.push((name, Some(path))),
                Source::Stdin => pipes.push((name, None)),
            }
        }
        self.has_only_pipes = files.is_empty() && objects.is_empty() && pipes.len() == self.finder.path_count();
        for (name, path) in pipes {
            self.pipes.entry(name).or_insert_with_key(|name| Pipe::open(name, path, self.tables));
        }
        self.read_files(files, intake);
        self.read_objects(objects, intake);
    }

    fn read_files(&mut self, listed: Vec<(PathBuf, Stamp)>, intake: &mut Intake) {
        let mut newest_first: Vec<_> = listed.iter().map(|(_, stamp)| *stamp).collect();
        newest_first.sort_unstable_by_key(|stamp| (Reverse(stamp.modified), stamp.id));
        let kept_open: HashSet<_> = newest_first.iter().take(OPEN_FILES).map(|stamp| stamp.id).collect();
        let present: HashSet<_> = newest_first.iter().map(|stamp| stamp.id).collect();
        // What was rotated away is older than what took its name, so it is read first.
        self.files.retain(|id, file| match file.unread() {
            _ if present.contains(id) => true,
            Some(name) => {
                refuse_as_gone(name, intake);
                false
            }
            None => file.linger(intake),
        });
        for (path, stamp) in listed {
            let file = self.files.entry(stamp.id).or_insert_with(|| FollowedFile::new(&path, self.tables));
            file.look(&path, stamp, self.is_first_look, intake);
            if !kept_open.contains(&stamp.id) {
                file.close();
            }
        }
    }

    fn read_objects(&mut self, mut listed: Vec<Object>, intake: &mut Intake) {
        let present: HashSet<_> = listed.iter().map(|object| object.url.clone()).collect();
        for (url, _) in self.unread_objects.extract_if(|url, _| !present.contains(url)) {
            refuse_as_gone(&url, intake);
        }
        listed.retain(|object| {
            let is_new = self.read_objects.get(&object.url) != Some(&object.meta.e_tag);
            is_new && self.unread_objects.get(&object.url).is_none_or(Retry::is_due)
        });
        let mut downloads = Downloads::new(listed.iter());
        for Object { url, meta, .. } in &listed {
            if intake.is_stopped() {
                break;
            }
            let failure = match downloads.take() {
                Err(cause) => Some(cause),
                Ok(mut body) => match unpack::stream(url, &mut body, self.tables, intake) {
                    Ok(()) => None,
                    Err(cause) if is_system_error(&cause) => Some(cause),
                    Err(cause) => {
                        intake.refuse(url, &cause);
                        None
                    }
                },
            };
            if let Some(cause) = failure {
                self.unread_objects.entry(url.clone()).or_default().failed(url, cause);
                continue;
            }
            self.read_objects.insert(url.clone(), meta.e_tag.clone());
            if let Some(mut retry) = self.unread_objects.remove(url) {
                retry.succeeded();
            }
        }
    }
}

fn refuse_as_gone(name: &str, intake: &mut Intake) {
    intake.refuse(name, &anyhow!("it went away before it could be read"));
}
