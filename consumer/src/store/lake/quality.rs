//! Keys, references between the star tables, and the match rate.

use std::collections::HashMap;
use std::ops::RangeInclusive;

use anyhow::Result;
use sparkify_schemas::Value;
use sparkify_schemas::tables::{ARTISTS, SONGPLAYS, SONGS, TIME, USERS};

use super::delta::DeltaTable;
use super::frame::Frame;
use super::tables::Tables;
use crate::store::quality::{Quality, Rule};

/// An id is derived from its time, so plays are checked a period at a time: 16 bytes for each of about this many.
const PLAYS_A_PERIOD: usize = 1 << 20;
const ALWAYS: RangeInclusive<i64> = i64::MIN..=i64::MAX;

pub fn check(tables: &Tables) -> Result<Quality> {
    let (users, songs) = (Keys::of(&tables[USERS], &ALWAYS)?, Keys::of(&tables[SONGS], &ALWAYS)?);
    let artists = Keys::of(&tables[ARTISTS], &ALWAYS)?;
    let (mut violations, mut plays, mut matched_plays) = (HashMap::<Rule, u64>::new(), 0, 0);
    let mut count = |rule, rows: usize| *violations.entry(rule).or_default() += rows as u64;

    let names = ["songplay_id", "user_id", "start_time", "song_id", "artist_id"];
    let [id, user, time, song, artist] = names.map(|name| SONGPLAYS.index(name));
    for period in periods(&tables[SONGPLAYS]) {
        let (times, mut ids) = (Keys::of(&tables[TIME], &period)?, Vec::new());
        visit(&tables[SONGPLAYS], &period, &names, |rows| {
            let has = |row, column| rows.get(row, column) != Value::Null;
            count(Rule::BothIdsOrNeither, rows.rows().filter(|&row| has(row, song) != has(row, artist)).count());
            count(Rule::PlayHasUser, users.lacking(rows, user));
            count(Rule::PlayHasTime, times.lacking(rows, time));
            count(Rule::PlayHasSong, songs.lacking(rows, song));
            count(Rule::PlayHasArtist, artists.lacking(rows, artist));
            ids.extend(rows.rows().map(|row| rows.digest(row, id..id + 1)));
            matched_plays += rows.rows().filter(|&row| has(row, song)).count() as u64;
        })?;
        plays += ids.len() as u64;
        ids.sort_unstable();
        count(Rule::UniquePlayId, ids.windows(2).filter(|pair| pair[0] == pair[1]).count());
    }
    visit(&tables[SONGS], &ALWAYS, &["artist_id"], |rows| {
        count(Rule::SongHasArtist, artists.lacking(rows, SONGS.index("artist_id")));
    })?;
    let checks = Rule::ALL.map(|rule| rule.check(violations.get(&rule).copied().unwrap_or(0)));
    Ok(Quality { plays, matched_plays, checks: checks.into() })
}

/// Together they cover all time.
fn periods(plays: &DeltaTable) -> Vec<RangeInclusive<i64>> {
    let mut files: Vec<_> = plays.files.iter().map(|file| (*file.range.start(), file.rows)).collect();
    files.sort_unstable();
    let (mut periods, mut start, mut rows_since) = (Vec::new(), i64::MIN, 0);
    for (first, rows) in files {
        if rows_since >= PLAYS_A_PERIOD && first > start {
            periods.push(start..=first - 1);
            (start, rows_since) = (first, 0);
        }
        rows_since += rows;
    }
    periods.push(start..=i64::MAX);
    periods
}

/// Visits the rows of the period. A table with no event time has all its rows in [`ALWAYS`].
fn visit(
    table: &DeltaTable,
    period: &RangeInclusive<i64>,
    columns: &[&str],
    mut visit: impl FnMut(&Frame),
) -> Result<()> {
    let mut files = table.files.clone();
    files.retain(|file| file.range.start() <= period.end() && period.start() <= file.range.end());
    let time = table.layout.event_time_column();
    let in_period = |rows: Frame| {
        visit(&rows.filter(|row| period.contains(&time.and_then(|time| rows.number(row, time)).unwrap_or(i64::MIN))));
        Ok(())
    };
    table.read_intact(&files, columns, in_period).map(drop)
}

/// The sorted digests of a table's keys, which are of one column.
struct Keys(Vec<u64>);

impl Keys {
    fn of(table: &DeltaTable, period: &RangeInclusive<i64>) -> Result<Keys> {
        let mut digests = Vec::new();
        visit(table, period, &table.layout.names()[..1], |rows| digests.extend(rows.key_digests()))?;
        digests.sort_unstable();
        Ok(Keys(digests))
    }

    /// How many of the rows have a value in the column that is no key.
    fn lacking(&self, rows: &Frame, column: usize) -> usize {
        let referring = rows.rows().filter(|&row| rows.get(row, column) != Value::Null);
        referring.filter(|&row| self.0.binary_search(&rows.digest(row, column..column + 1)).is_err()).count()
    }
}
