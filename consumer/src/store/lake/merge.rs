//! Merges rows into a table by their keys. Rows with new keys are appended, most often without reading any file.

use std::sync::Arc;

use anyhow::Result;
use hashbrown::HashTable;
use sparkify_schemas::{Table, Winner};

use super::delta::{Change, DataFile, DeltaTable, range_column};
use super::frame::Frame;

/// The digests of the keys in a table's newest files are kept in memory, up to this many.
///
/// Where files have ranges, those rule out the older ones.
fn most_remembered(table: &Table) -> usize {
    if range_column(table).is_some() { 1 << 18 } else { 1 << 20 }
}

#[derive(Clone, Copy, Default)]
pub struct Merged {
    /// Rows that are new, or differ from those stored.
    pub written: u64,
    /// Stored rows that they replaced.
    pub replaced: u64,
}

/// Stores the rows, whose keys differ, except where the stored row is the same or wins.
///
/// A replaced row leaves its file, and the new one goes into a new file. So the rows that change often, such as those
/// of the users who are listening now, gather in a small one.
pub fn upsert(table: &DeltaTable, change: &mut Change, rows: Frame) -> Result<Merged> {
    change.remembers_keys = true;
    let mut is_needed = vec![true; rows.len()];
    let replaced = remove_where(table, change, &rows, |stored, stored_row, row| {
        is_needed[row] = replaces(&rows, row, stored, stored_row);
        is_needed[row]
    })?;
    let needed = rows.filter(|row| is_needed[row]);
    let written = needed.len() as u64;
    change.add(needed)?;
    change.write_files()?;
    Ok(Merged { written, replaced })
}

/// Removes every row that has the key of one of these, and counts them.
pub fn remove(table: &DeltaTable, change: &mut Change, keys: &Frame) -> Result<u64> {
    remove_where(table, change, keys, |_, _, _| true)
}

fn replaces(new: &Frame, row: usize, stored: &Frame, stored_row: usize) -> bool {
    let wins = match new.layout.winner {
        Winner::LatestRecord | Winner::LowestSong => true,
        // An equal play is a correction.
        Winner::NewestPlay(recency) => {
            recency(&new.row(row).collect::<Vec<_>>()) >= recency(&stored.row(stored_row).collect::<Vec<_>>())
        }
    };
    wins && !new.row(row).eq(stored.row(stored_row))
}

/// Asks `goes` of each stored row that has the key of one of the `rows`, given the file's rows and both numbers.
fn remove_where(
    table: &DeltaTable,
    change: &mut Change,
    rows: &Frame,
    mut goes: impl FnMut(&Frame, usize, usize) -> bool,
) -> Result<u64> {
    let (keys, mut removed) = (Keys::of(rows), 0);
    let files = keys.files_that_may_have_any(table, change)?;
    for (file, stored) in files.iter().zip(table.read(&files, &table.layout.names())) {
        let stored = stored?;
        let kept = stored.filter(|row| !keys.find(&stored, row).is_some_and(|found| goes(&stored, row, found)));
        if kept.len() < stored.len() {
            removed += (stored.len() - kept.len()) as u64;
            change.remove(file);
            change.add(kept)?;
        }
    }
    change.write_files()?;
    Ok(removed)
}

/// Finds rows by their keys.
struct Keys<'r> {
    rows: &'r Frame,
    /// Each row's number, with the digest of its key.
    by_digest: HashTable<(u64, usize)>,
    /// The values of the table's range column, sorted. A null is the least.
    range_values: Vec<i64>,
}

impl<'r> Keys<'r> {
    fn of(rows: &'r Frame) -> Keys<'r> {
        let mut by_digest = HashTable::with_capacity(rows.len());
        for (row, digest) in rows.key_digests().into_iter().enumerate() {
            by_digest.insert_unique(digest, (digest, row), |&(digest, _)| digest);
        }
        let column = range_column(rows.layout);
        let value = |row| column.and_then(|column| rows.number(row, column)).unwrap_or(i64::MIN);
        let mut range_values: Vec<_> = rows.rows().map(value).collect();
        range_values.sort_unstable();
        Keys { rows, by_digest, range_values }
    }

    fn find(&self, stored: &Frame, stored_row: usize) -> Option<usize> {
        let wanted = stored.digest(stored_row, 0..stored.layout.key_len);
        let is_same = |&(digest, row): &_| digest == wanted && self.rows.compare_keys(row, stored, stored_row).is_eq();
        self.by_digest.find(wanted, is_same).map(|&(_, row)| row)
    }

    fn reaches(&self, file: &DataFile) -> bool {
        let first_within = self.range_values.partition_point(|value| value < file.range.start());
        self.range_values.get(first_within).is_some_and(|value| file.range.contains(value))
    }

    fn has_any(&self, digests: &[u64]) -> bool {
        digests.iter().any(|&wanted| self.by_digest.find(wanted, |&(digest, _)| digest == wanted).is_some())
    }

    /// Rules files out by their range, then by the keys that are remembered, and only then by reading their keys.
    fn files_that_may_have_any(&self, table: &DeltaTable, change: &Change) -> Result<Vec<Arc<DataFile>>> {
        let (mut found, mut unknown, mut is_recent, mut newer_rows) = (Vec::new(), Vec::new(), Vec::new(), 0);
        for file in table.files.iter().rev().filter(|file| !change.removed.contains(&file.path)) {
            newer_rows += file.rows;
            if newer_rows > most_remembered(table.layout) {
                file.remember_keys(None);
            }
            match file.remembered_keys() {
                _ if !self.reaches(file) => {}
                Some(digests) => found.extend(self.has_any(&digests).then(|| file.clone())),
                None => {
                    unknown.push(file.clone());
                    is_recent.push(newer_rows <= most_remembered(table.layout));
                }
            }
        }
        let key_columns = &table.layout.names()[..table.layout.key_len];
        for ((file, is_recent), keys) in unknown.iter().zip(is_recent).zip(table.read(&unknown, key_columns)) {
            let digests = keys?.key_digests();
            found.extend(self.has_any(&digests).then(|| file.clone()));
            file.remember_keys(is_recent.then(|| digests.into()));
        }
        Ok(found)
    }
}
