//! Keeps account of the records that the lake's retention keeps out of the archive, and takes back those that return.

use std::collections::HashSet;

use anyhow::Result;
use sparkify_schemas::tables::ARCHIVE;

use super::contents::count;
use super::places::Places;
use super::read::files_with;
use crate::store::lake::delta::{Contents, DeltaTable};
use crate::store::lake::frame::Frame;
use crate::store::position::{Expired, Source};

pub fn note_expired(contents: &mut Contents, source: &Source, more: &Expired) {
    contents.expired.entry(source.clone()).and_modify(|known| known.add(more)).or_insert_with(|| more.clone());
}

/// Commits those of the `records` that had expired, as a rebuild brings them after a longer retention.
pub fn refill(archive: &mut DeltaTable, records: &Frame) -> Result<()> {
    let (places, mut change) = (Places::of(records), archive.change());
    for (source, expired) in &archive.state.contents.expired {
        let may_lack = |&row: &usize| expired.offsets.contains(&places.offset(row));
        let mut rows: Vec<_> =
            records.rows().filter(may_lack).filter(|&row| places.source(row, [source]).is_some()).collect();
        let files_around = |rows: &[usize]| {
            let offsets = || rows.iter().map(|&row| places.offset(row));
            let span = offsets().min().unwrap_or(0)..offsets().max().map_or(0, |last| last + 1);
            Vec::from(files_with(archive, source, &span))
        };
        for stored in archive.read(&files_around(&rows), &["offset"]) {
            let stored = stored?;
            let stored_places = Places::of(&stored);
            let present: HashSet<_> = stored.rows().map(|row| stored_places.offset(row)).collect();
            rows.retain(|&row| !present.contains(&places.offset(row)));
        }
        if rows.is_empty() {
            continue;
        }

        let (files, contents) = (files_around(&rows), &mut change.state.contents);
        let mut merged = vec![records.take(&rows)];
        count(&mut contents.tallies, &merged[0], &archive.state.positions)?;
        match expired.records.saturating_sub(rows.len() as u64) {
            0 => contents.expired.remove(source),
            left => contents.expired.insert(source.clone(), Expired { records: left, ..expired.clone() }),
        };
        // They go into the files around them, whose ranges must stay apart.
        for (file, stored) in files.iter().zip(archive.read(&files, &ARCHIVE.names())) {
            merged.push(stored?);
            change.remove(file);
        }
        change.add(Frame::concat(ARCHIVE, merged)?)?;
        change.write_files()?;
    }
    archive.commit(change)
}
