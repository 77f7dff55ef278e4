//! Purges the archive, where only a record's text says whose it is and of when.

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

use anyhow::Result;
use sparkify_schemas::tables::ARCHIVE;
use sparkify_schemas::{Event, Kind, Removals};

use super::scope::Scope;
use super::sweep::{Seen, Sweep};
use crate::store::lake::archive::{self, Places};
use crate::store::lake::delta::{DataFile, DeltaTable};
use crate::store::position::Expired;

/// The span of the events' times in each file that has been read, by its path. It spares the next expiry most files.
pub type EventTimes = HashMap<String, RangeInclusive<i64>>;

/// The files that may have events, among those not yet `seen`.
pub fn event_files(archive: &DeltaTable, seen: &Seen) -> Vec<Arc<DataFile>> {
    let of_songs = archive.state.positions.keys().filter(|source| source.kind == Kind::Song);
    let song_topics: Vec<_> = of_songs.map(|source| &source.topic_id).collect();
    let mut files = seen.others_in(archive);
    files.retain(|file| file.partition.as_ref().is_none_or(|(topic_id, _)| !song_topics.contains(&topic_id)));
    files
}

/// Says whether the archive is done. It may be a record's only copy, so each is held against the `rules` themselves.
pub fn purge(sweep: &mut Sweep, scope: &Scope, rules: &Removals, event_times: &mut EventTimes) -> Result<bool> {
    let (table, mut contents) = (sweep.table, sweep.change.state.contents.clone());
    *event_times = table.files.iter().filter_map(|file| event_times.remove_entry(&file.path)).collect();
    let mut files = event_files(table, sweep.clean);
    files.retain(|file| event_times.get(&file.path).is_none_or(|times| scope.may_reach(times)));

    let is_done = sweep.rewrite(&files, |file, content| {
        let rows = table.decode(file, content, &ARCHIVE.names())?;
        let (places, mut kept, mut gone) = (Places::of(&rows), Vec::new(), Vec::new());
        let (mut first, mut last) = (i64::MAX, i64::MIN);
        for row in rows.rows() {
            let (message, source) = (archive::message(&rows, row)?, places.source(row, table.state.positions.keys()));
            let source = source.filter(|source| source.kind == Kind::Event);
            let (Some(source), Ok(event)) = (source, Event::parse(message.value)) else {
                kept.push(row);
                continue;
            };
            (first, last) = (first.min(event.ts), last.max(event.ts));
            if rules.covers(&event, &message) {
                gone.push(row);
            } else if scope.has_expired(event.ts) {
                archive::note_expired(&mut contents, source, &Expired::of(message.offset, event.ts));
                gone.push(row);
            } else {
                kept.push(row);
            }
        }
        event_times.insert(file.path.clone(), first..=last);
        archive::uncount(&mut contents.tallies, &rows.take(&gone), &table.state.positions)?;
        Ok((!gone.is_empty()).then(|| rows.take(&kept)))
    })?;
    sweep.change.state.contents = contents;
    Ok(is_done)
}
