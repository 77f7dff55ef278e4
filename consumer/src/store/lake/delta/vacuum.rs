//! Checkpoints a table, and deletes the files and the part of the log that no running query can need.

use std::collections::HashSet;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use sparkify_schemas::Table;

use super::super::objects::{Listed, Objects};
use super::file::FileName;
use super::log::{self, LogFile, folder, log_folder};
use super::table::DeltaTable;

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

/// Keeps every version readable that was the latest at some moment within `keep`. Says whether it deleted anything.
///
/// The oldest version that stays must have a checkpoint. So that a quiet table is vacuumed too, it gets one once a
/// commit has been without for `patience`.
pub fn vacuum(table: &mut DeltaTable, keep: Duration, patience: Duration) -> Result<bool> {
    let (objects, layout) = (table.objects.clone(), table.layout);
    let is_older = |file: &LogFile, age| file.modified.elapsed().unwrap_or_default() >= age;
    let mut log = log::list(&objects, layout)?;
    if log.iter().any(|file| file.is_commit() && file.version > Some(table.checkpoint) && is_older(file, patience)) {
        checkpoint(table)?;
        log = log::list(&objects, layout)?;
    }
    let checkpoints: HashSet<_> = log.iter().filter(|file| file.is_checkpoint()).map(|file| file.version).collect();
    let may_be_oldest =
        |file: &&LogFile| file.is_commit() && checkpoints.contains(&file.version) && is_older(file, keep);
    let Some(&LogFile { version: Some(oldest), modified, .. }) = log.iter().rfind(may_be_oldest) else {
        return Ok(false);
    };
    log.retain(|file| file.version.is_some_and(|version| version < oldest));
    if log.is_empty() {
        return Ok(false);
    }

    // A file that was written for a version up to the oldest, and is not in that, is in no later one either.
    let in_oldest = log::replay(&objects, layout, Some(oldest))?.files;
    let needed: HashSet<_> =
        in_oldest.iter().chain(table.files.iter().map(|file| &**file)).map(|it| it.name()).collect();
    let is_earlier =
        |file: &Listed| file.modified < modified || FileName::parse(&file.name).is_some_and(|it| it.version <= oldest);
    let files = objects.list(&folder(layout))?.into_iter();
    let unneeded = files.filter(|file| is_data_or_manifest(file) && is_earlier(file) && !needed.contains(&file.name));
    objects.delete(&folder(layout), unneeded.map(|file| file.name))?;
    objects.delete(&log_folder(layout), log.into_iter().map(|file| file.name))?;
    objects.sweep(&folder(layout), modified);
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
