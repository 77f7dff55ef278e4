//! Makes the archive readable again after a mend or someone else's commit, by checking and rewriting all of it.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Result, bail};
use sparkify_schemas::tables::ARCHIVE;

use super::contents::count;
use super::sorter::Sorter;
use crate::store::lake::delta::{Change, Damaged, DataFile, DeltaTable, folder};

pub fn foreign_commit() -> Damaged {
    Damaged { name: folder(ARCHIVE), problem: "was changed by another program, and may lack records".into() }
}

/// Takes the files for our own again if they hold exactly what was archived, as after an OPTIMIZE.
pub fn take_back(archive: &mut DeltaTable) -> Result<()> {
    let Some(mut change) = rewrite_if_whole(archive, &archive.files)? else { bail!(foreign_commit()) };
    change.only_rearranges = true;
    archive.commit(change)
}

/// An archive that was sound is taken to be right as mended. A damaged one is whole only when it agrees with its
/// tallies again, which may take several mends.
pub fn commit_mend(archive: &mut DeltaTable, mut mend: Change, has_lost_files: bool) -> Result<()> {
    let files = archive.files_after(&mut mend)?;
    let rewritten = match archive.has_only_our_commits() && !has_lost_files {
        true => Some(rewrite(archive, &files)?),
        false => rewrite_if_whole(archive, &files)?,
    };
    archive.commit(rewritten.unwrap_or_else(|| {
        mend.state.files_digest = !archive.files_digest();
        mend
    }))
}

fn rewrite_if_whole(archive: &DeltaTable, files: &[Arc<DataFile>]) -> Result<Option<Change>> {
    let mut tallies = BTreeMap::new();
    for rows in archive.read(files, &ARCHIVE.names()) {
        if count(&mut tallies, &rows?, &archive.state.positions).is_err() {
            return Ok(None);
        }
    }
    (tallies == archive.state.contents.tallies).then(|| rewrite(archive, files)).transpose()
}

/// The change that leaves the archive with the rows of these files, in its own order.
fn rewrite(archive: &DeltaTable, files: &[Arc<DataFile>]) -> Result<Change> {
    let (mut sorter, mut change) = (Sorter::new()?, archive.change());
    archive.read(files, &ARCHIVE.names()).try_for_each(|rows| sorter.add(rows?))?;
    archive.files.iter().for_each(|file| change.remove(file));
    change.state.files_digest = archive.files_digest();
    change.state.contents.tallies.clear();
    sorter.finish(|rows| {
        count(&mut change.state.contents.tallies, &rows, &archive.state.positions)?;
        change.add(rows)
    })?;
    Ok(change)
}
