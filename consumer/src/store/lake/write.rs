//! Turns a batch into a commit of each table.

use std::collections::{BTreeMap, HashMap};

use anyhow::{Context, Result};
use sparkify_schemas::tables::{ARCHIVE, SONGPLAYS, SONGS};
use sparkify_schemas::{Content, Kind, Needs, Rows, Table, Winner};

use super::archive::{self, Places};
use super::delta::{Change, DeltaTable};
use super::frame::Frame;
use super::songs::Songs;
use super::tables::{ALL, Tables};
use super::{merge, positions, relink};
use crate::store::batch::columns::Columns;
use crate::store::batch::{Batch, newest_of_each_user};
use crate::store::catalogue::Catalogue;
use crate::store::contract::Written;
use crate::store::position::{Advance, Expired, Positions, Source, next_offset};

/// The changes that a batch calls for, with their files written and nothing committed.
#[derive(Default)]
struct Staged {
    changes: HashMap<&'static str, Change>,
    written: Written,
}

impl Staged {
    fn add(&mut self, change: Change, rows: u64) {
        self.written.rows.push((change.layout, rows));
        self.changes.insert(change.layout.name, change);
    }
}

pub fn write(tables: &mut Tables, songs: &mut Songs, mut batch: Batch, advances: &[Advance]) -> Result<Written> {
    let raw: Vec<_> = std::mem::take(&mut batch.staged).into_iter().map(Frame::from).collect();
    let records = raw.iter().find(|rows| rows.layout == ARCHIVE).cloned().unwrap_or_else(|| Frame::empty(ARCHIVE));
    batch.keep_latest();
    archive::refill(&mut tables[ARCHIVE], &records)?;
    let expired = std::mem::take(&mut batch.expired);

    let (of_records, derived) = std::thread::scope(|scope| {
        let of_records = scope.spawn(|| stage_raw_tables(tables, raw, advances, &expired));
        let derived = stage_derived_tables(tables, songs, &Incoming { batch, records, advances });
        (of_records.join().expect("it does not panic"), derived)
    });
    let (of_records, mut staged) = (of_records?, derived?);
    staged.changes.extend(of_records.changes);
    staged.written.rows.extend(of_records.written.rows);

    for mut change in ALL.iter().rev().filter_map(|table| staged.changes.remove(table.name)) {
        if change.layout != SONGPLAYS {
            tables[change.layout].commit(change)?;
            continue;
        }
        // The first plays are linked to every song so far, which spares a pass.
        if tables[SONGPLAYS].files.is_empty() && songs.orphans(tables)?.is_empty() {
            change.state.linked = tables[SONGS].state.positions.clone();
        }
        relink::commit_plays(tables, change)?;
    }
    Ok(staged.written)
}

/// A change that moves the table's positions, unless none would move.
fn begin(table: &DeltaTable, advances: &[Advance]) -> Option<Change> {
    let mut change = table.change();
    for advance in advances.iter().filter(|advance| table.layout.kinds().contains(&advance.source.kind)) {
        positions::advance(&mut change.state.positions, advance);
    }
    (change.state != table.state).then_some(change)
}

/// A record has a row of its own in these, so they are only appended to.
fn stage_raw_tables(
    tables: &Tables,
    mut raw: Vec<Frame>,
    advances: &[Advance],
    expired: &BTreeMap<Source, Expired>,
) -> Result<Staged> {
    let mut staged = Staged::default();
    for table in tables.0.iter().filter(|table| matches!(table.layout.rows, Rows::OfRecord { .. })) {
        let Some(mut change) = begin(table, advances) else { continue };
        let given = raw.extract_if(.., |rows| rows.layout == table.layout).next();
        let rows = unseen(&given.unwrap_or_else(|| Frame::empty(table.layout)), &table.state.positions, advances);
        let count = rows.len() as u64;
        if table.layout == ARCHIVE {
            archive::note_advances(&mut change.state.contents, &table.state.positions, advances);
            archive::count(&mut change.state.contents.tallies, &rows, &change.state.positions)?;
        }
        // The staging tables keep the order of the topics too, for an archive that has to be made from them.
        for Advance { source, .. } in advances.iter().filter(|it| table.layout.kinds().contains(&it.source.kind)) {
            archive::note_topic(&mut change.state.contents, source);
        }
        if table.layout.kinds().contains(&Kind::Event) {
            note_expired(table, &mut change, expired);
        }
        change.add(rows)?;
        change.write_files()?;
        staged.add(change, count);
    }
    Ok(staged)
}

/// Notes the expired events that the change takes the table past.
fn note_expired(table: &DeltaTable, change: &mut Change, expired: &BTreeMap<Source, Expired>) {
    for (source, expired) in expired {
        let purged = &mut change.state.purged;
        purged.newest_expired = purged.newest_expired.max(Some(expired.newest_ts));
        if table.layout == ARCHIVE && expired.offsets.end > next_offset(&table.state.positions, source) {
            archive::note_expired(&mut change.state.contents, source, expired);
        }
    }
}

/// The rows of a raw table whose records are at or past the positions.
fn unseen(rows: &Frame, positions: &Positions, advances: &[Advance]) -> Frame {
    if !positions::is_ahead(positions, advances) {
        return rows.clone();
    }
    let places = Places::of(rows);
    rows.filter(|row| {
        let source = places.source(row, advances.iter().map(|advance| &advance.source));
        source.is_some_and(|source| places.offset(row) >= next_offset(positions, source))
    })
}

fn stage_derived_tables(tables: &Tables, songs: &mut Songs, incoming: &Incoming) -> Result<Staged> {
    let mut staged = Staged::default();
    for table in tables.0.iter().rev() {
        let layout = table.layout;
        // The artists follow from the catalogue, and not from the batch.
        if matches!(layout.rows, Rows::OfRecord { .. }) || matches!(layout.winner, Winner::LowestSong) {
            continue;
        }
        let change = begin(table, incoming.advances);
        let are_artists_behind = layout == SONGS && tables.are_artists_behind();
        let Some(mut change) = change.or_else(|| are_artists_behind.then(|| table.change())) else { continue };

        let catalogue = if layout.needs() == Needs::Link { Some(songs.catalogue(&tables[SONGS])?) } else { None };
        let rows = incoming.rows_for(table, catalogue)?;
        let merged = merge::upsert(table, &mut change, rows.clone())?;
        if layout == SONGS {
            let (artists, merged) = songs.update_artists(tables, &mut change, &rows, merged)?;
            staged.add(artists, merged.written);
        }
        if layout == SONGPLAYS {
            staged.written.unmatched = rows.batch["song_id"].null_count() as u64;
            staged.written.matched = rows.len() as u64 - staged.written.unmatched;
        }
        staged.add(change, merged.written);
    }
    Ok(staged)
}

struct Incoming<'a> {
    /// With the latest version of each play and song.
    batch: Batch,
    /// The same records as they came, as rows of the archive.
    records: Frame,
    advances: &'a [Advance],
}

impl Incoming<'_> {
    /// The rows that the records at or past the table's positions call for, one for each key.
    fn rows_for(&self, table: &DeltaTable, catalogue: Option<&Catalogue>) -> Result<Frame> {
        if !positions::is_ahead(&table.state.positions, self.advances) {
            return Ok(rows_of(table.layout, &self.batch, catalogue));
        }
        // The batch does not say which record gave a play, so the records that the table lacks are decoded again.
        let records = unseen(&self.records, &table.state.positions, self.advances);
        let (places, mut batch) = (Places::of(&records), Batch::default());
        for row in records.rows() {
            let source = places.source(row, self.advances.iter().map(|advance| &advance.source));
            let message = archive::message(&records, row)?;
            match message.decode(source.context("a record is of no advance")?.kind)?.content {
                Content::Song(song) => batch.add_song(song, message.value.len()),
                Content::Event(event) => event.play.iter().for_each(|play| batch.add_play(play, row as i64)),
            }
        }
        batch.keep_latest();
        Ok(rows_of(table.layout, &batch, catalogue))
    }
}

fn rows_of(table: &'static Table, batch: &Batch, catalogue: Option<&Catalogue>) -> Frame {
    let mut rows = Columns::new(table);
    match table.rows {
        Rows::OfSong(row) => batch.songs.iter().for_each(|song| row(song, &mut |values| rows.push(values))),
        Rows::OfPlay { row, .. } => {
            let plays = match table.winner {
                Winner::NewestPlay(_) => newest_of_each_user(&batch.plays),
                Winner::LatestRecord | Winner::LowestSong => batch.plays.iter().collect(),
            };
            for play in plays.into_iter().map(|play| play.unpack(&batch.texts)) {
                let link = catalogue.and_then(|catalogue| catalogue.link(play.match_key()));
                row(&play, link, &mut |values| rows.push(values));
            }
        }
        Rows::OfRecord { .. } => unreachable!("the batch has their rows ready"),
    }
    // Plays of one instant give `time` the same row.
    Frame::from(rows).distinct()
}
