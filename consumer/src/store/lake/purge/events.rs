//! Purges the tables whose files are sorted by the events' time: `songplays`, `staging_events` and `time`.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use anyhow::Result;
use hashbrown::HashSet;
use sparkify_schemas::tables::SONGPLAYS;

use super::scope::{Scope, times_of};
use super::sweep::{Sweep, without};
use crate::store::lake::delta::{DataFile, DeltaTable};
use crate::store::lake::frame::Frame;

/// About this many rows of `time` are held against the plays at once.
const TIMES_AT_ONCE: usize = 1 << 19;

/// The rows that each removal took, by its number.
type Counts = BTreeMap<usize, u64>;

/// Says whether the table is done.
pub fn purge(sweep: &mut Sweep, scope: &Scope) -> Result<bool> {
    let (table, mut counts) = (sweep.table, Counts::new());
    let deciding = if table.layout == SONGPLAYS { ["start_time", "user_id"] } else { ["ts", "userId"] };
    let [time, user] = deciding.map(|name| table.layout.index(name));
    let files = drop_whole_files(sweep, scope, &mut counts);
    let is_done = sweep.rewrite(&files, |file, content| {
        without(table, file, content, &deciding, |rows, row| {
            let of_time = || scope.removal_of_time(rows.get(row, time).millis());
            let removal = scope.removal_of_user(rows.number(row, user)).or_else(of_time);
            removal.inspect(|&number| *counts.entry(number).or_default() += 1).is_some()
        })
    })?;
    let plays = &mut sweep.change.state.purged.plays;
    for (number, count) in counts.into_iter().filter(|_| table.layout == SONGPLAYS) {
        plays.resize(plays.len().max(number + 1), 0);
        plays[number] += count;
    }
    Ok(is_done)
}

/// Users share instants, so only the remaining `plays` say which of a forgotten user's go.
pub fn purge_time(sweep: &mut Sweep, scope: &Scope, plays: &DeltaTable) -> Result<bool> {
    let (table, files) = (sweep.table, drop_whole_files(sweep, scope, &mut Counts::new()));
    let (mut rest, mut is_done, deadline) = (&files[..], true, sweep.deadline);
    while is_done && !rest.is_empty() {
        let mut rows = 0;
        let fitting = rest.iter().take_while(|file| {
            rows += file.rows;
            rows <= TIMES_AT_ONCE
        });
        let some;
        (some, rest) = rest.split_at(fitting.count().max(1));
        let began = Instant::now();
        let unplayed = if scope.has_users() { unplayed_times(table, some, plays)? } else { HashSet::new() };
        // Or a search that takes the whole step would be made again for each file.
        sweep.deadline += began.elapsed();
        let goes = |rows: &Frame, row| {
            let ts = rows.get(row, 0).millis();
            unplayed.contains(&ts) || scope.removal_of_time(ts).is_some()
        };
        is_done = sweep.rewrite(some, |file, content| without(table, file, content, &["start_time"], goes))?;
        is_done &= rest.is_empty() || Instant::now() < deadline;
    }
    sweep.fall_back_to(&[plays]);
    Ok(is_done)
}

/// Drops unread the files that lie within a removed period. Gives those that must be read.
fn drop_whole_files(sweep: &mut Sweep, scope: &Scope, counts: &mut Counts) -> Vec<Arc<DataFile>> {
    let mut to_read = Vec::new();
    for file in sweep.clean.others_in(sweep.table) {
        if let Some(number) = scope.removal_of_all(&times_of(&file)) {
            *counts.entry(number).or_default() += file.rows as u64;
            sweep.change.remove(&file);
        } else if scope.may_reach(&times_of(&file)) {
            to_read.push(file);
        }
    }
    to_read
}

/// The instants in these files of `time` that no play has.
fn unplayed_times(time: &DeltaTable, files: &[Arc<DataFile>], plays: &DeltaTable) -> Result<HashSet<Option<i64>>> {
    let mut unplayed = HashSet::new();
    for rows in time.read(files, &["start_time"]) {
        let rows = rows?;
        unplayed.extend(rows.rows().map(|row| rows.get(row, 0).millis()));
    }
    let overlap = |a: &DataFile, b: &DataFile| a.range.start() <= b.range.end() && b.range.start() <= a.range.end();
    let mut of_plays = plays.files.clone();
    of_plays.retain(|played| files.iter().any(|file| overlap(file, played)));
    for rows in plays.read(&of_plays, &["start_time"]) {
        let rows = rows?;
        rows.rows().for_each(|row| _ = unplayed.remove(&rows.get(row, 0).millis()));
    }
    Ok(unplayed)
}
