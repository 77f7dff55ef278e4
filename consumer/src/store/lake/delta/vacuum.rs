//! Checkpoints a table, and deletes the files and the part of the log that no running query can need.

use std::collections::HashSet;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use sparkify_schemas::Table;

use super::checkpoint::write_checkpoint;
use super::file::FileName;
use super::log::{self, LogFile, commit_name, folder, log_folder};
use super::table::DeltaTable;
use crate::store::lake::objects::{Listed, Objects};

/// A reader replays at most about this many commits.
const COMMITS_A_CHECKPOINT: u64 = 25;

/// Says whether it wrote one.
pub fn checkpoint_if_due(table: &mut DeltaTable) -> Result<bool> {
    let is_due = table.version() >= table.checkpoint + COMMITS_A_CHECKPOINT;
    if is_due {
        checkpoint(table)?;
    }
    Ok(is_due)
}

pub fn checkpoint(table: &mut DeltaTable) -> Result<()> {
    write_checkpoint(&table.objects, table.layout, table.version())?;
    table.checkpoint = table.version();
    Ok(())
}

pub struct Vacuumed {
    pub has_deleted: bool,
    /// How soon another checkpoint is old enough.
    pub next_in: Option<Duration>,
}

/// Deletes what no query needs that began within `keep`.
///
/// A query starts from the newest checkpoint that it finds, so the oldest version to stay is that of the newest
/// checkpoint which is older than `keep`. The table gets one now, so that a later vacuum can reach even a quiet table.
pub fn vacuum(table: &mut DeltaTable, keep: Duration) -> Result<Vacuumed> {
    if table.version() > table.checkpoint {
        checkpoint(table)?;
    }
    let (objects, layout) = (table.objects.clone(), table.layout);
    // Before the log, so that no file here can be for a later version than its next.
    let files = objects.list(&folder(layout))?;
    let mut log = log::list(&objects, layout)?;
    let age = |file: &LogFile| file.modified.elapsed().unwrap_or_default();
    let checkpoints = log.iter().filter(|file| file.is_checkpoint());
    let (old, young): (Vec<_>, Vec<_>) = checkpoints.partition(|file| age(file) >= keep);
    let next_in = young.iter().map(|file| keep.saturating_sub(age(file))).min();
    let Some(oldest) = old.last().and_then(|checkpoint| checkpoint.version) else {
        return Ok(Vacuumed { has_deleted: false, next_in });
    };
    let commit = log.iter().find(|file| file.name == commit_name(oldest));
    let committed = commit.map_or(SystemTime::UNIX_EPOCH, |commit| commit.modified);

    // A file that was written for a version up to the oldest, and is not in that, is in no later one either. One for a
    // version that is not yet due was meant for a table that has since been deleted or restored.
    let last = log.iter().filter_map(|file| file.version).max().unwrap_or(oldest);
    let is_past = |name: FileName| name.version <= oldest || name.version > last + 1;
    let is_earlier = |file: &Listed| file.modified < committed || FileName::parse(&file.name).is_some_and(is_past);
    let in_oldest = log::replay(&objects, layout, Some(oldest))?.files;
    let needed: HashSet<_> =
        in_oldest.iter().chain(table.files.iter().map(|file| &**file)).map(|it| it.name()).collect();
    let unneeded = |file: &Listed| is_data_or_manifest(file) && is_earlier(file) && !needed.contains(&file.name);
    let files: Vec<_> = files.into_iter().filter(unneeded).map(|file| file.name).collect();
    log.retain(|file| file.version.is_some_and(|version| version < oldest));

    let has_deleted = !files.is_empty() || !log.is_empty();
    objects.delete(&folder(layout), files)?;
    objects.delete(&log_folder(layout), log.into_iter().map(|file| file.name))?;
    objects.sweep(&folder(layout), SystemTime::now().checked_sub(keep).unwrap_or(committed));
    Ok(Vacuumed { has_deleted, next_in })
}

/// Deletes a table of ours, or what is left of one. Files that no Delta writer named stay.
pub fn delete(objects: &Objects, table: &Table) -> Result<()> {
    let files = objects.list(&folder(table))?.into_iter().filter(is_data_or_manifest);
    objects.delete(&folder(table), files.map(|file| file.name))?;
    objects.delete(&log_folder(table), log::list(objects, table)?.into_iter().map(|file| file.name))?;
    objects.sweep(&folder(table), SystemTime::now());
    Ok(())
}

fn is_data_or_manifest(file: &Listed) -> bool {
    file.name.starts_with("part-") && file.name.ends_with(".parquet") || file.name.starts_with("_manifests/")
}
