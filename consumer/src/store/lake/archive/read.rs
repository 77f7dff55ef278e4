//! Reads records from the archive, for any store and for `verify`.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use sparkify_schemas::Message;
use sparkify_schemas::tables::ARCHIVE;

use super::places::{Places, message};
use super::repair::foreign_commit;
use crate::store::contract::Moved;
use crate::store::lake::delta::{DataFile, DeltaTable, Found};
use crate::store::lake::frame::Frame;
use crate::store::lake::objects::Objects;
use crate::store::lake::positions::is_behind;
use crate::store::position::{Expired, Source};

/// The archive as it was when it was opened.
#[derive(Clone)]
pub struct Archive {
    table: Arc<DeltaTable>,
    partitions: Arc<[ArchivedPartition]>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ArchivedPartition {
    pub source: Source,
    /// It rises in the order in which the archive first met each topic id.
    pub generation: u32,
    /// Every valid record below it is archived, but for the holes.
    pub end: i64,
    pub holes: Vec<Range<i64>>,
    /// What it lacks because of the lake's retention. Those offsets are no holes.
    pub expired: Option<Expired>,
}

impl Archive {
    pub(in crate::store::lake) fn open(objects: &Objects) -> Result<Option<Archive>> {
        let Found::Ours(table) = DeltaTable::open(objects, ARCHIVE)? else { return Ok(None) };
        let contents = &table.state.contents;
        let partitions = table.state.positions.iter().filter(|(_, at)| at.next_offset > 0).map(|(source, at)| {
            let generation = contents.topic_ids.iter().position(|id| *id == source.topic_id).unwrap_or(0) as u32;
            let holes = contents.holes.get(source).cloned().unwrap_or_default();
            let expired = contents.expired.get(source).cloned();
            ArchivedPartition { source: source.clone(), generation, end: at.next_offset, holes, expired }
        });
        Ok(Some(Archive { partitions: partitions.collect(), table: table.into() }))
    }

    pub fn partitions(&self) -> &[ArchivedPartition] {
        &self.partitions
    }

    /// Each source's records come in offset order. Sources take turns by whole files, in order of arrival.
    pub fn read(&self, wanted: Vec<(Source, Range<i64>)>) -> ArchiveReader {
        let files = wanted.iter().map(|(source, offsets)| files_with(&self.table, source, offsets)).collect();
        ArchiveReader { table: self.table.clone(), wanted, files, rows: Frame::empty(ARCHIVE), index: 0, next_row: 0 }
    }
}

pub(super) fn files_with(archive: &DeltaTable, source: &Source, offsets: &Range<i64>) -> VecDeque<Arc<DataFile>> {
    let partition = Some((source.topic_id.clone(), source.partition));
    let has_any = |file: &&Arc<DataFile>| {
        file.partition == partition && offsets.start.max(*file.range.start()) < offsets.end.min(file.range.end() + 1)
    };
    let mut files: Vec<_> = archive.files.iter().filter(has_any).cloned().collect();
    files.sort_by_key(|file| *file.range.start());
    files.into()
}

/// It holds one file at a time.
pub struct ArchiveReader {
    table: Arc<DeltaTable>,
    /// The offsets that are still to be loaded.
    wanted: Vec<(Source, Range<i64>)>,
    /// For each of `wanted`, the files with those offsets.
    files: Vec<VecDeque<Arc<DataFile>>>,
    /// The wanted rows of the last file, and which of `wanted` they are for.
    rows: Frame,
    index: usize,
    next_row: usize,
}

impl ArchiveReader {
    /// The next record, and the index of its source among those wanted. It blocks.
    pub fn next(&mut self) -> Result<Option<(usize, Message<'_>)>> {
        while self.next_row == self.rows.len() {
            if !self.load_next_file()? {
                return Ok(None);
            }
        }
        self.next_row += 1;
        Ok(Some((self.index, message(&self.rows, self.next_row - 1)?)))
    }

    fn load_next_file(&mut self) -> Result<bool> {
        let is_done = self.wanted.iter().all(|(_, offsets)| offsets.is_empty());
        ensure!(is_done || self.table.has_only_our_commits(), foreign_commit());
        let firsts = self.files.iter().enumerate().filter_map(|(index, files)| Some((index, files.front()?.clone())));
        let Some((index, file)) = firsts.min_by_key(|(_, file)| file.first_arrival) else { return Ok(false) };
        let content = match self.table.fetch(&file) {
            Err(error) if error.is::<Moved>() => return self.move_to_latest_version().map(|()| true),
            content => content?,
        };
        let rows = self.table.decode(&file, content, &ARCHIVE.names())?;
        let (places, offsets) = (Places::of(&rows), &mut self.wanted[index].1);
        (self.rows, self.index, self.next_row) = (rows.filter(|row| offsets.contains(&places.offset(row))), index, 0);
        offsets.start = file.range.end() + 1;
        self.files[index].pop_front();
        Ok(true)
    }

    /// A long read may outlast files that were compacted and then vacuumed.
    fn move_to_latest_version(&mut self) -> Result<()> {
        // An archive that was made again, restored or truncated may have other records at the same offsets.
        let before = &self.table.state;
        let has_only_grown = |now: &DeltaTable| {
            now.id() == self.table.id()
                && now.state.contents.topic_ids.starts_with(&before.contents.topic_ids)
                && !is_behind(&now.state.positions, &before.positions)
        };
        self.table = match DeltaTable::open(&self.table.objects, ARCHIVE)? {
            Found::Ours(now) if has_only_grown(&now) => now.into(),
            _ => bail!("the archive was replaced while it was being read"),
        };
        self.files = self.wanted.iter().map(|(source, offsets)| files_with(&self.table, source, offsets)).collect();
        Ok(())
    }
}
