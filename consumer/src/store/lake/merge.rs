//! Merges rows into a folder's files. A row stays in the file that first took it, so one put changes it for every reader.

use std::cell::RefCell;
use std::ops::{AddAssign, RangeInclusive};

use anyhow::Result;
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use hashbrown::HashMap;
use sparkify_schemas::{Table, Type};

use super::file::{File, encode};
use super::journal::{Journal, Put};
use super::objects::{AT_ONCE, Listed, Version};
use super::{folders, footer};
use crate::store::batch::columns::Row;
use crate::store::contract::Moved;

/// A file with this many rows takes no more, which bounds what a trickle rewrites. One write may give it twice as many.
const FULL_DATED: usize = 50_000;
/// Changes to the other tables are scattered over their files, so those are smaller.
const FULL_UNDATED: usize = 16_000;
/// The same for wide rows, as decoded.
const FULL_BYTES: usize = 20 << 20;

/// Fewer rows than this do not make a row group of their own.
const LEAST_GROUP: usize = 2_000;

const REMEMBERED_FILES: usize = 20_000;

#[derive(Clone, Copy)]
pub enum Rule {
    /// Add the rows, or replace those with their keys.
    Upsert,
    /// The same, but replace only if this holds of the new row and the stored one.
    UpsertIf(fn(Row, Row) -> bool),
    /// Upsert, and remove every other row.
    Exactly,
    /// Remove the rows with these keys.
    Remove,
}

#[derive(Clone, Copy, Default)]
pub struct Changes {
    pub added: u64,
    /// Replaced by different content, or removed.
    pub altered: u64,
}

impl AddAssign for Changes {
    fn add_assign(&mut self, other: Changes) {
        self.added += other.added;
        self.altered += other.altered;
    }
}

/// The range of each file's first column, by which most files need not be read.
#[derive(Default)]
pub struct Bounds(RefCell<HashMap<String, (Version, RangeInclusive<i64>)>>);

pub struct Merge<'a> {
    pub journal: &'a Journal,
    pub bounds: &'a Bounds,
    pub table: &'static Table,
    pub rule: Rule,
}

/// Rows on their way into a folder.
struct Incoming<'r> {
    rows: &'r [Row<'r>],
    /// Their first column, if it holds 64-bit numbers.
    firsts: Option<Vec<i64>>,
    is_placed: Vec<bool>,
    changes: Changes,
}

impl Merge<'_> {
    /// `rows` are sorted by their keys, which differ.
    pub async fn rows(&self, rows: &[Row<'_>]) -> Result<Changes> {
        // A row to remove may have been put in the wrong folder by hand.
        if !folders::is_dated(self.table) || matches!(self.rule, Rule::Remove) {
            return self.folder(self.table.name, rows).await;
        }
        let days = stream::iter(rows.chunk_by(|a, b| folders::day(first(*a)) == folders::day(first(*b))));
        let merges = days.map(async |rows| self.folder(&folders::of_date(self.table, first(rows[0]))?, rows).await);
        let add = async |mut sum: Changes, changes| {
            sum += changes;
            Ok(sum)
        };
        merges.buffer_unordered(AT_ONCE).try_fold(Changes::default(), add).await
    }

    async fn folder(&self, folder: &str, rows: &[Row<'_>]) -> Result<Changes> {
        if rows.is_empty() && !matches!(self.rule, Rule::Exactly) {
            return Ok(Changes::default());
        }
        let mut files = folders::files(&self.journal.objects, folder).await?;
        files.sort_by_cached_key(|file| folders::part_number(&file.name));
        let last_number = files.last().and_then(|file| folders::part_number(&file.name));
        let adds = !matches!(self.rule, Rule::Remove);
        let is_numbered = matches!(self.table.columns[0].1, Type::Time | Type::BigInt);
        let mut incoming = Incoming {
            rows,
            firsts: is_numbered.then(|| rows.iter().map(|&row| first(row)).collect()),
            is_placed: vec![false; rows.len()],
            changes: Changes::default(),
        };
        for (index, listed) in files.iter().enumerate() {
            let is_last = adds && last_number.is_some() && index + 1 == files.len();
            if is_last || self.may_hold_any(listed, &incoming).await? {
                let (content, version) = self.journal.objects.get(&listed.name).await?.ok_or(Moved)?;
                if let Some(content) = self.rewrite(File { name: &listed.name, content }, &mut incoming, is_last)? {
                    self.journal.stage(Put { name: listed.name.clone(), content, replaces: Some(version) }).await?;
                }
            }
        }
        for number in (last_number.map_or(0, |last| last + 1)..).take_while(|_| adds) {
            let rows = incoming.take(self.room(0, 0));
            if rows.is_empty() {
                break;
            }
            let content = encode(self.table, &rows)?;
            self.journal.stage(Put { name: folders::part(folder, number), content, replaces: None }).await?;
        }
        Ok(incoming.changes)
    }

    async fn may_hold_any(&self, file: &Listed, incoming: &Incoming<'_>) -> Result<bool> {
        let Some(firsts) = incoming.firsts.as_ref().filter(|_| !matches!(self.rule, Rule::Exactly)) else {
            return Ok(true);
        };
        let Bounds(known) = self.bounds;
        let remembered = known.borrow().get(&file.name).filter(|(version, _)| *version == file.version).cloned();
        let (_, range) = match remembered {
            Some(entry) => entry,
            None => {
                let (tail, version) =
                    self.journal.objects.get_tail(&file.name, footer::MOST_BYTES).await?.ok_or(Moved)?;
                let (entry, mut known) =
                    ((version, footer::bounds(&tail, self.table.columns[0].0)), known.borrow_mut());
                if known.len() >= REMEMBERED_FILES {
                    known.clear();
                }
                known.insert(file.name.clone(), entry.clone());
                entry
            }
        };
        Ok(firsts.get(firsts.partition_point(|first| first < range.start())).is_some_and(|first| range.contains(first)))
    }

    /// The file's new content, if it changes. It does not wait, so only one file is decoded at a time.
    fn rewrite(&self, file: File, incoming: &mut Incoming, is_last: bool) -> Result<Option<Bytes>> {
        let matches: Vec<_> = file.keys(self.table)?.rows().map(|key| incoming.find(key)).collect();
        let bytes = footer::appendable_bytes(&file.content);
        let room = self.room(matches.len(), bytes.unwrap_or(0));
        let may_grow = is_last && room.0 > 0;
        if !matches!(self.rule, Rule::Exactly) && matches.iter().all(Option::is_none) {
            let homeless = incoming.is_placed.iter().filter(|&&is_placed| !is_placed).count();
            match bytes {
                _ if !may_grow || homeless == 0 => return Ok(None),
                Some(bytes) if homeless >= LEAST_GROUP => {
                    return file.append(self.table, &incoming.take(room), bytes).map(Some);
                }
                _ => {}
            }
        }
        let stored = file.rows(self.table)?;
        let (before, mut rows) = (incoming.changes, Vec::with_capacity(matches.len()));
        for (old, found) in stored.rows().zip(matches) {
            // A second row with one key was put there by hand.
            let new =
                found.map(|index| (incoming.rows[index], std::mem::replace(&mut incoming.is_placed[index], true)));
            match (new, self.rule) {
                (None, Rule::Exactly) | (Some(_), Rule::Remove) | (Some((_, true)), _) => incoming.changes.altered += 1,
                (Some((new, _)), Rule::UpsertIf(wins)) if !wins(new, old) => rows.push(old),
                (Some((new, _)), _) if !new.values().eq(old.values()) => {
                    incoming.changes.altered += 1;
                    rows.push(new);
                }
                _ => rows.push(old),
            }
        }
        if may_grow {
            rows.extend(incoming.take(self.room(stored.len(), stored.bytes())));
            rows.sort_by(Row::compare_keys);
        }
        let is_same = (before.added, before.altered) == (incoming.changes.added, incoming.changes.altered);
        if is_same { Ok(None) } else { encode(self.table, &rows).map(Some) }
    }

    /// The rows and bytes that a file of this size may still take.
    fn room(&self, rows: usize, bytes: usize) -> (usize, usize) {
        let full = if folders::is_dated(self.table) { FULL_DATED } else { FULL_UNDATED };
        if rows >= full || bytes >= FULL_BYTES { (0, 0) } else { (2 * full - rows, 2 * FULL_BYTES - bytes) }
    }
}

fn first(row: Row) -> i64 {
    row.number(0).unwrap_or(i64::MIN)
}

impl<'r> Incoming<'r> {
    fn find(&self, key: Row) -> Option<usize> {
        let (mut start, mut end) = (0, self.rows.len());
        if let Some(firsts) = &self.firsts {
            let wanted = first(key);
            start = firsts.partition_point(|&first| first < wanted);
            firsts.get(start).filter(|&&first| first == wanted)?;
            end = start + firsts[start..].partition_point(|&first| first == wanted);
        }
        self.rows[start..end].binary_search_by(|row| row.compare_keys(&key)).ok().map(|index| start + index)
    }

    /// As many of the rows that have no home yet as there is room for.
    fn take(&mut self, (most_rows, most_bytes): (usize, usize)) -> Vec<Row<'r>> {
        let (mut taken, mut bytes) = (Vec::new(), 0);
        for (&row, is_placed) in self.rows.iter().zip(&mut self.is_placed).filter(|(_, is_placed)| !**is_placed) {
            if taken.len() >= most_rows || bytes >= most_bytes {
                break;
            }
            *is_placed = true;
            bytes += row.bytes();
            taken.push(row);
        }
        self.changes.added += taken.len() as u64;
        taken
    }
}
