//! Purges `users`. A row whose play has gone is made from the user's newest remaining play, or goes if there is none.

use std::time::Instant;

use anyhow::Result;
use hashbrown::{HashMap, HashSet};
use sparkify_schemas::tables::{self, ARCHIVE, SONGPLAYS, USERS};
use sparkify_schemas::{Kind, Play, Recency, Value};

use super::records::event_files;
use super::scope::Scope;
use super::sweep::{Seen, Sweep};
use crate::store::batch::columns::Columns;
use crate::store::lake::archive;
use crate::store::lake::frame::Frame;
use crate::store::lake::tables::Tables;

const DECIDING: [&str; 2] = ["user_id", "last_start_time"];

/// The search for the plays that take the place of those that have gone. Plays may be written between its steps.
#[derive(Default)]
pub struct Successors {
    /// The users whose row needs another play.
    wanted: HashSet<i64>,
    /// Those of them that `songplays` still names.
    with_plays: HashSet<i64>,
    newest: HashMap<i64, (Rank, Play<'static>)>,
    seen_users: Seen,
    seen_plays: Seen,
    seen_records: Seen,
}

/// Among versions of the newest play, the latest record wins.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
struct Rank {
    recency: Recency,
    generation: Option<usize>,
    offset: i64,
}

/// Says whether the table is done.
pub fn purge(sweep: &mut Sweep, scope: &Scope, tables: &Tables, successors: &mut Successors) -> Result<bool> {
    if scope.has_periods() && !successors.search(scope, tables, sweep.deadline)? {
        return Ok(false);
    }
    let (table, files) = (sweep.table, sweep.clean.others_in(sweep.table));
    let is_done = sweep.rewrite(&files, |file, content| {
        let deciding = table.decode(file, content.clone(), &DECIDING)?;
        let is_forgotten = |row| scope.removal_of_user(deciding.number(row, 0)).is_some();
        if !deciding.rows().any(|row| is_forgotten(row) || lost_its_play(scope, &deciding, row).is_some()) {
            return Ok(None);
        }
        let (rows, mut kept) = (table.decode(file, content, &USERS.names())?, Columns::new(USERS));
        for row in rows.rows().filter(|&row| !is_forgotten(row)) {
            let mut values: Vec<_> = rows.row(row).collect();
            match lost_its_play(scope, &rows, row) {
                None => {}
                Some(user) if !successors.with_plays.contains(&user) => continue,
                Some(user) => match successors.newest.get(&user) {
                    Some((_, play)) => values = tables::user(play).into(),
                    // The archive lacks the remaining plays, which need their user. Any play now replaces the row.
                    None => values[USERS.index("last_start_time")] = Value::Null,
                },
            }
            kept.push(&values);
        }
        Ok(Some(kept.into()))
    })?;
    sweep.fall_back_to(&[&tables[SONGPLAYS], &tables[ARCHIVE]]);
    Ok(is_done)
}

/// The row's user, if its play was retracted or has expired. A row that names no play may be of such a one.
fn lost_its_play(scope: &Scope, users: &Frame, row: usize) -> Option<i64> {
    let ts = users.get(row, USERS.index("last_start_time")).millis();
    let is_lost = scope.removal_of_time(ts).is_some() || ts.is_none() && scope.has_periods();
    users.number(row, 0).filter(|_| is_lost)
}

impl Successors {
    /// Says whether it has been through every file that the tables have now.
    fn search(&mut self, scope: &Scope, tables: &Tables, deadline: Instant) -> Result<bool> {
        // After expiry a user seldom has a play left, which spares the reading of the archive.
        Ok(self.find_wanted(scope, tables, deadline)?
            && (self.wanted.is_empty() || self.find_those_with_plays(tables, deadline)?)
            && (self.with_plays.is_empty() || self.find_newest(scope, tables, deadline)?))
    }

    fn find_wanted(&mut self, scope: &Scope, tables: &Tables, deadline: Instant) -> Result<bool> {
        let (files, earlier) = (self.seen_users.others_in(&tables[USERS]), self.wanted.len());
        let is_done = self.seen_users.read(&tables[USERS], &files, &DECIDING, deadline, |rows| {
            self.wanted.extend(rows.rows().filter_map(|row| lost_its_play(scope, &rows, row)));
            Ok(())
        })?;
        if self.wanted.len() > earlier {
            (self.seen_plays, self.seen_records) = Default::default();
        }
        Ok(is_done)
    }

    fn find_those_with_plays(&mut self, tables: &Tables, deadline: Instant) -> Result<bool> {
        let (files, column) = (self.seen_plays.others_in(&tables[SONGPLAYS]), SONGPLAYS.index("user_id"));
        self.seen_plays.read(&tables[SONGPLAYS], &files, &["user_id"], deadline, |rows| {
            let users = rows.rows().filter_map(|row| rows.number(row, column));
            self.with_plays.extend(users.filter(|user| self.wanted.contains(user)));
            Ok(())
        })
    }

    /// Only the archive has both a play's names and its Kafka time, which counts if the player's clock was wrong.
    fn find_newest(&mut self, scope: &Scope, tables: &Tables, deadline: Instant) -> Result<bool> {
        let (table, files) = (&tables[ARCHIVE], event_files(&tables[ARCHIVE], &self.seen_records));
        self.seen_records.read(table, &files, &ARCHIVE.names(), deadline, |rows| {
            for row in rows.rows() {
                let message = archive::message(&rows, row)?;
                let Ok(record) = message.decode(Kind::Event) else { continue };
                let is_wanted = |play: &&Play| self.wanted.contains(&play.key.user_id);
                let Some(play) = record.play().filter(is_wanted) else { continue };
                let rank = Rank {
                    recency: Recency::of(play.key, play.received_ts),
                    generation: table.state.contents.topic_ids.iter().position(|id| id == message.topic_id),
                    offset: message.offset,
                };
                let is_newer = self.newest.get(&play.key.user_id).is_none_or(|(standing, _)| rank > *standing);
                if is_newer && !scope.has_expired(play.key.ts) {
                    self.newest.insert(play.key.user_id, (rank, users_part(play)));
                }
            }
            Ok(())
        })
    }
}

/// As much of the play as a row of `users` has.
fn users_part(play: &Play) -> Play<'static> {
    let texts = [&play.first_name, &play.last_name, &play.gender, &play.level];
    let [first_name, last_name, gender, level] = texts.map(|text| text.as_deref().map(|text| text.to_owned().into()));
    Play {
        key: play.key,
        received_ts: play.received_ts,
        song: "".into(),
        artist: None,
        length: None,
        first_name,
        last_name,
        gender,
        level,
        location: None,
        user_agent: None,
    }
}
