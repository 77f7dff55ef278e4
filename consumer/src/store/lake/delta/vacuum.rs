//! Checkpoints a table, and deletes the files and the part of the log that no running query can need.

use std::collections::HashSet;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use sparkify_schemas::Table;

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

fn checkpoint(table: &mut DeltaTable) -> Result<()> {
    log::write_checkpoint(&table.objects, table.layout, table.version())?;
    table.checkpoint = table.version();
    Ok(())
}

/// Deletes what no query needs that began within `keep`. Says whether there was any such thing.
///
/// A query starts from the newest checkpoint that it finds, so the oldest version to stay is that of the newest
/// checkpoint which is older than `keep`. The table gets one now, so that a later vacuum can reach even a quiet table.
pub fn vacuum(table: &mut DeltaTable, keep: Duration) -> Result<bool> {
    if table.version() > table.checkpoint {
        checkpoint(table)?;
    }
    let (objects, layout) = (table.objects.clone(), table.layout);
    let mut log = log::list(&objects, layout)?;
    let is_old = |file: &&LogFile| file.is_checkpoint() && file.modified.elapsed().unwrap_or_default() >= keep;
    let Some(oldest) = log.iter().rfind(is_old).and_then(|checkpoint| checkpoint.version) else { return Ok(false) };
    let commit = log.iter().find(|file| file.name == commit_name(oldest));
    let committed = commit.map_or(SystemTime::UNIX_EPOCH, |commit| commit.modified);
    log.retain(|file| file.version.is_some_and(|version| version < oldest));
    if log.is_empty() {
        return Ok(false);
    }

    // A file that was written for a version up to the oldest, and is not in that, is in no later one either.
    let in_oldest = log::replay(&objects, layout, Some(oldest))?.files;
    let needed: HashSet<_> =
        in_oldest.iter().chain(table.files.iter().map(|file| &**file)).map(|it| it.name()).collect();
    let is_earlier =
        |file: &Listed| file.modified < committed || FileName::parse(&file.name).is_some_and(|it| it.version <= oldest);
    let files = objects.list(&folder(layout))?.into_iter();
    let unneeded = files.filter(|file| is_data_or_manifest(file) && is_earlier(file) && !needed.contains(&file.name));
    objects.delete(&folder(layout), unneeded.map(|file| file.name))?;
    objects.delete(&log_folder(layout), log.into_iter().map(|file| file.name))?;
    objects.sweep(&folder(layout), committed);
    Ok(true)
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
