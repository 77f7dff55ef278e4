//! Keeps the account of what the archive must hold.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use anyhow::{Context, Result};
use sparkify_schemas::tables::ARCHIVE;

use super::places::Places;
use crate::store::lake::delta::{Contents, Tally};
use crate::store::lake::frame::Frame;
use crate::store::position::{Advance, Cause, Positions, Source};

/// Adds the rows to the tallies of their sources, which must be among the positions'.
pub fn count(tallies: &mut BTreeMap<Source, Tally>, rows: &Frame, positions: &Positions) -> Result<()> {
    let sources: HashMap<_, _> = positions.keys().map(|it| ((it.topic_id.as_str(), it.partition), it)).collect();
    let places = Places::of(rows);
    let partition = |row| (places.place(row).0, places.place(row).1);
    for run in rows.rows().collect::<Vec<_>>().chunk_by(|&a, &b| partition(a) == partition(b)) {
        let source =
            *sources.get(&partition(run[0])).context("the archive has rows of a partition that we never read")?;
        let tally = tallies.entry(source.clone()).or_default();
        tally.records += run.len() as u64;
        // The topic id is left out, since a truncation changes it.
        let digests = run.iter().map(|&row| rows.digest(row, 1..ARCHIVE.columns.len()));
        tally.digest = digests.fold(tally.digest, u64::wrapping_add);
    }
    Ok(())
}

/// The inverse of [`count`].
pub fn uncount(tallies: &mut BTreeMap<Source, Tally>, rows: &Frame, positions: &Positions) -> Result<()> {
    let mut gone = BTreeMap::new();
    count(&mut gone, rows, positions)?;
    for (source, gone) in gone {
        let tally = tallies.entry(source).or_default();
        tally.records = tally.records.saturating_sub(gone.records);
        tally.digest = tally.digest.wrapping_sub(gone.digest);
    }
    tallies.retain(|_, tally| *tally != Tally::default());
    Ok(())
}

/// Notes the topics that are new, and the gaps that take the archive past records which it lacks.
pub fn note_advances(contents: &mut Contents, standing: &Positions, advances: &[Advance]) {
    for Advance { source, to, .. } in advances {
        note_topic(contents, source);
        let from = standing.get(source).cloned().unwrap_or_default();
        for gap in to.accepted.iter().filter(|gap| gap.cause == Cause::Trimmed) {
            note_hole(contents, source, gap.offsets.start.max(from.next_offset)..gap.offsets.end.min(to.next_offset));
        }
    }
}

pub fn note_topic(contents: &mut Contents, source: &Source) {
    if !contents.topic_ids.contains(&source.topic_id) {
        contents.topic_ids.push(source.topic_id.clone());
    }
}

pub fn note_hole(contents: &mut Contents, source: &Source, offsets: Range<i64>) {
    if !offsets.is_empty() {
        contents.holes.entry(source.clone()).or_default().push(offsets);
    }
}

/// Gives the account of `live` to `aside`, whose records count as the earlier.
pub fn rename(contents: &mut Contents, live: &Source, aside: &Source) {
    let Some(place) = contents.topic_ids.iter().position(|id| *id == live.topic_id) else { return };
    if !contents.topic_ids.contains(&aside.topic_id) {
        contents.topic_ids.insert(place, aside.topic_id.clone());
    }
    if let Some(tally) = contents.tallies.remove(live) {
        contents.tallies.insert(aside.clone(), tally);
    }
    if let Some(holes) = contents.holes.remove(live) {
        contents.holes.insert(aside.clone(), holes);
    }
    if let Some(expired) = contents.expired.remove(live) {
        contents.expired.insert(aside.clone(), expired);
    }
}
