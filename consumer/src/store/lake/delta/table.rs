//! A table at the last version that this process has seen, and the commit of the next.

use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use bytes::Bytes;
use delta_kernel::KernelError;
use delta_kernel::engine::arrow_conversion::TryFromArrow;
use delta_kernel::schema::StructType;
use jiff::Timestamp;
use object_store::PutMode;
use serde_json::{Value as Json, json};
use sparkify_runtime::Permanent;
use sparkify_schemas::Table;
use sparkify_schemas::ddl::{MARK, SCHEMA_VERSION};
use uuid::Uuid;
use xxhash_rust::xxh3::xxh3_64;

use super::change::Change;
use super::file::{self, Damaged, DataFile, FileName};
use super::log::{self, LogFile, Replayed, commit_name, folder, log_folder};
use super::state::State;
use crate::store::contract::Moved;
use crate::store::lake::frame::{self, Frame};
use crate::store::lake::objects::{Objects, Tag};
use crate::store::ownership::check_version;

/// The table property that holds the [`State`]. A table without it is someone else's.
const STATE: &str = "sparkify.state";

pub struct DeltaTable {
    pub objects: Objects,
    pub layout: &'static Table,
    /// 0 for a table that its first commit has yet to create.
    next_version: u64,
    /// That of the last commit's file.
    tag: Option<Tag>,
    /// The version of the last checkpoint, or 0.
    pub(super) checkpoint: u64,
    /// The `metaData` action. Users' own properties and comments in it are kept.
    metadata: Json,
    pub state: State,
    /// The oldest first.
    pub files: Vec<Arc<DataFile>>,
}

pub enum Found {
    Ours(Box<DeltaTable>),
    /// The folder has no table, and no file but what is left of one of ours.
    Missing,
    Foreign,
}

impl DeltaTable {
    pub fn open(objects: &Objects, layout: &'static Table) -> Result<Found> {
        let Replayed { version, checkpoint, protocol, metadata, columns, files } =
            match log::replay(objects, layout, None) {
                Ok(replayed) => replayed,
                Err(error) if error.is::<KernelError>() => return without_log(objects, layout, error),
                Err(error) => return Err(error),
            };
        let Some(state) = metadata["configuration"][STATE].as_str() else { return Ok(Found::Foreign) };
        let state: State = serde_json::from_str(state).with_context(|| format!("{STATE} of {}", layout.name))?;
        check_version(Some(state.schema_version))?;
        if protocol.0 > 1 || protocol.1 > 2 || columns != layout.names() || metadata["partitionColumns"] != json!([]) {
            bail!(Permanent(format!(
                "someone changed the protocol, columns or partitions of {}; delete that folder to have it filled again",
                folder(layout)
            )));
        }
        let (objects, files) = (objects.clone(), files.into_iter().map(Arc::new).collect());
        let tag = objects.tag(&commit_path(layout, version)).wait()?;
        let table = DeltaTable { objects, layout, next_version: version + 1, tag, checkpoint, metadata, state, files };
        Ok(Found::Ours(Box::new(table)))
    }

    /// A table that its first commit creates, where [`Found::Missing`] was found.
    pub fn blank(objects: &Objects, layout: &'static Table) -> Result<DeltaTable> {
        let remains = log::list(objects, layout)?;
        ensure!(!remains.iter().any(LogFile::is_start), Moved);
        objects.delete(&log_folder(layout), remains.into_iter().map(|file| file.name))?;

        let schema = StructType::try_from_arrow(&*frame::schema(layout))?;
        let metadata = json!({
            "id": Uuid::new_v4().to_string(),
            "description": MARK,
            "format": { "provider": "parquet", "options": {} },
            "schemaString": serde_json::to_string(&schema)?,
            "partitionColumns": [],
            "createdTime": Timestamp::now().as_millisecond(),
            // A checkpoint names every file that was removed within this time.
            "configuration": { "delta.deletedFileRetentionDuration": "interval 1 days" },
        });
        let (objects, state, files) = (objects.clone(), State::default(), Vec::new());
        Ok(DeltaTable { objects, layout, next_version: 0, tag: None, checkpoint: 0, metadata, state, files })
    }

    /// A table that is deleted and made again has another.
    pub fn id(&self) -> &Json {
        &self.metadata["id"]
    }

    pub fn version(&self) -> u64 {
        self.next_version.saturating_sub(1)
    }

    /// Starts to ask whether this is still the table's last version. The function waits for the answer.
    pub fn ask_if_current(&self) -> impl FnOnce() -> Result<bool> + use<> {
        let next = self.objects.tag(&commit_path(self.layout, self.next_version));
        let (last, expected) = (self.objects.tag(&commit_path(self.layout, self.version())), self.tag.clone());
        move || Ok(next.wait()?.is_none() && expected.is_some() && last.wait()? == expected)
    }

    /// Whether we made every commit that added or removed a file.
    pub fn has_only_our_commits(&self) -> bool {
        self.state.files_digest == self.files_digest()
    }

    pub fn files_digest(&self) -> u64 {
        digest_of_paths(self.files.iter().map(|file| &file.path))
    }

    pub fn change(&self) -> Change {
        Change::new(self.objects.clone(), self.layout, self.next_version, self.state.clone())
    }

    /// The files that the table will have, all of them readable already.
    pub fn files_after(&self, change: &mut Change) -> Result<Vec<Arc<DataFile>>> {
        change.finish()?;
        let kept = self.files.iter().filter(|file| !change.removed.contains(&file.path));
        Ok(kept.chain(change.added_files()).cloned().collect())
    }

    /// Makes the next version, unless nothing would change. If anyone else has made it, this fails with [`Moved`].
    pub fn commit(&mut self, mut change: Change) -> Result<()> {
        assert_eq!(change.version, self.next_version, "a change is for the version that it was worked out from");
        let files = self.files_after(&mut change)?;
        if self.next_version > 0 && change.state == self.state && change.added.is_empty() && change.removed.is_empty() {
            return Ok(());
        }
        let (added, removed) = (change.added_files().map(|file| &file.path), change.removed.iter());
        let growth = digest_of_paths(added).wrapping_sub(digest_of_paths(removed));
        change.state.files_digest = change.state.files_digest.wrapping_add(growth);
        change.state.schema_version = SCHEMA_VERSION;
        let mut metadata = self.metadata.clone();
        metadata["configuration"][STATE] = serde_json::to_string(&change.state)?.into();

        self.tag = self.put_commit(change.actions(&metadata))?;
        (self.next_version, self.metadata, self.state, self.files) =
            (change.version + 1, metadata, change.state, files);
        Ok(())
    }

    /// Gives the tag of the commit's file.
    fn put_commit(&self, content: Bytes) -> Result<Option<Tag>> {
        let path = commit_path(self.layout, self.next_version);
        if !self.objects.put(&path, content.clone(), PutMode::Create).wait()? {
            // The client repeats a put whose answer was lost, and the repeat then meets our own file.
            let standing = self.objects.get(&path).wait()?;
            ensure!(standing.with_context(|| format!("the server refused to create {path}"))? == content, Moved);
        }
        let tag = self.objects.tag(&path);
        if self.next_version > 0 {
            self.require_commit_to_follow_ours()?;
        }
        tag.wait()
    }

    /// A version is also free if, while this process was frozen, the log was cleaned or the table deleted.
    fn require_commit_to_follow_ours(&self) -> Result<()> {
        let is_in_another_table = match self.objects.tag(&commit_path(self.layout, self.version())).wait()? {
            Some(previous) if Some(&previous) == self.tag.as_ref() => return Ok(()),
            Some(_) => true,
            // No reader looks at a commit below the oldest checkpoint, and the next vacuum deletes it.
            None => !log::list(&self.objects, self.layout)?.iter().any(LogFile::is_start),
        };
        if is_in_another_table {
            self.objects.delete(&log_folder(self.layout), [commit_name(self.next_version)])?;
        }
        bail!(Moved)
    }

    /// The file's bytes, which must be those that were written. Else it is [`Damaged`], or [`Moved`] if it has left
    /// the table since this version.
    pub fn fetch(&self, file: &Arc<DataFile>) -> Result<Bytes> {
        self.fetch_each(std::slice::from_ref(file)).next().expect("there is one file")
    }

    /// [`DeltaTable::fetch`] for each file in turn, with the next few on their way.
    pub fn fetch_each(&self, files: &[Arc<DataFile>]) -> impl Iterator<Item = Result<Bytes>> {
        let contents = self.objects.get_each(files.iter().map(|file| self.path_of(file)));
        files.iter().zip(contents).map(|(file, content)| {
            let Some(content) = content? else {
                ensure!(self.is_still_live(file)?, anyhow!(Moved).context("a file was vacuumed as it was needed"));
                bail!(self.damaged(file, "is missing".into()));
            };
            let is_intact = FileName::parse(&file.path).is_none_or(|name| name.digest == xxh3_64(&content));
            ensure!(is_intact, self.damaged(file, "was altered after it was written".into()));
            Ok(content)
        })
    }

    fn is_still_live(&self, file: &DataFile) -> Result<bool> {
        if self.ask_if_current()()? {
            return Ok(true);
        }
        let Found::Ours(now) = DeltaTable::open(&self.objects, self.layout)? else { return Ok(false) };
        Ok(now.files.iter().any(|live| live.path == file.path))
    }

    /// Only the named columns are decoded, and the others are null.
    pub fn decode(&self, file: &DataFile, content: Bytes, columns: &[&str]) -> Result<Frame> {
        let rows = file::decode(self.layout, content, columns);
        Ok(rows.map_err(|error| self.damaged(file, format!("cannot be read ({error})")))?)
    }

    /// The named columns of each file in turn.
    pub fn read(&self, files: &[Arc<DataFile>], columns: &[&str]) -> impl Iterator<Item = Result<Frame>> {
        files.iter().zip(self.fetch_each(files)).map(move |(file, content)| self.decode(file, content?, columns))
    }

    /// Visits the files that can be read, and gives back what is wrong with the others.
    pub fn read_intact(
        &self,
        files: &[Arc<DataFile>],
        columns: &[&str],
        mut visit: impl FnMut(Frame) -> Result<()>,
    ) -> Result<Vec<Damaged>> {
        let mut damaged = Vec::new();
        for rows in self.read(files, columns) {
            match rows {
                Ok(rows) => visit(rows)?,
                Err(error) => damaged.push(error.downcast::<Damaged>()?),
            }
        }
        Ok(damaged)
    }

    /// Within the namespace's folder.
    pub fn path_of(&self, file: &DataFile) -> String {
        format!("{}/{}", folder(self.layout), file.name())
    }

    fn damaged(&self, file: &DataFile, problem: String) -> Damaged {
        Damaged { name: self.path_of(file), problem }
    }
}

fn commit_path(table: &Table, version: u64) -> String {
    format!("{}/{}", log_folder(table), commit_name(version))
}

fn digest_of_paths<'p>(paths: impl Iterator<Item = &'p String>) -> u64 {
    paths.map(|path| xxh3_64(path.as_bytes())).fold(0, u64::wrapping_add)
}

/// Says what a folder holds whose log the kernel could not read.
fn without_log(objects: &Objects, table: &Table, error: anyhow::Error) -> Result<Found> {
    /// A deletion of the folder may miss the commits that are made while it runs.
    const MOST_MISSED: usize = 2;
    let is_hidden = |name: &str| name.starts_with(['_', '.']);
    let data: Vec<_> = objects.list(&folder(table))?.into_iter().filter(|file| !is_hidden(&file.name)).collect();
    let log = log::list(objects, table)?;
    let is_only_remains = !log.iter().any(LogFile::is_start) && (log.len() <= MOST_MISSED || data.is_empty());
    if !is_only_remains && !matches!(error.downcast_ref(), Some(KernelError::EmptyLog)) {
        let remedy = "if it stays so, restore the table's folder, or delete it to have it filled again";
        return Err(error.context(format!("cannot read {}; {remedy}", log_folder(table))));
    }
    Ok(if data.iter().all(|file| FileName::parse(&file.name).is_some()) { Found::Missing } else { Found::Foreign })
}
