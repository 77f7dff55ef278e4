//! What each question must answer, counted from the model's plays. The commands and the dashboard are held to it.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;
use sparkify_tests::{Model, Table};

pub const HOUR_MS: i64 = 3_600_000;

/// A row of `songplays`, from an event that has every field.
#[derive(Clone)]
pub struct Play {
    pub ts: i64,
    pub user: i64,
    pub session: i64,
    pub item: i64,
    pub level: String,
    pub song: String,
    pub artist: String,
    pub length: f64,
    pub location: String,
    pub user_agent: String,
    pub is_matched: bool,
}

impl Play {
    pub fn hour(&self) -> i64 {
        self.ts / HOUR_MS % 24
    }
}

/// Oldest first.
pub fn plays_of(model: &Model) -> Vec<Play> {
    let play = |row: &Value| {
        let cell = |name| &row[Table::Songplays.columns().split(", ").position(|column| column == name).unwrap()];
        let number = |name| cell(name).as_i64().unwrap();
        let text = |name| cell(name).as_str().unwrap().to_owned();
        Play {
            ts: number("start_time"),
            user: number("user_id"),
            session: number("session_id"),
            item: number("item_in_session"),
            level: text("level"),
            song: text("song_title"),
            artist: text("artist_name"),
            length: cell("length").as_f64().unwrap(),
            location: text("location"),
            user_agent: text("user_agent"),
            is_matched: !cell("song_id").is_null(),
        }
    };
    let mut plays: Vec<_> = model.rows(Table::Songplays).iter().map(play).collect();
    plays.sort_by_key(|play| (play.ts, play.session, play.item));
    plays
}

pub fn count_by<'a, K: Ord>(plays: &'a [Play], key: impl Fn(&'a Play) -> K) -> BTreeMap<K, usize> {
    let mut counts = BTreeMap::new();
    for play in plays {
        *counts.entry(key(play)).or_default() += 1;
    }
    counts
}

/// The commonest keys with their counts, and ties in the keys' order.
pub fn ranked<'a, K: Ord>(plays: &'a [Play], limit: usize, key: impl Fn(&'a Play) -> K) -> Vec<(K, usize)> {
    let mut counts: Vec<_> = count_by(plays, key).into_iter().collect();
    counts.sort_by_key(|&(_, count)| Reverse(count));
    counts.truncate(limit);
    counts
}

/// All 24 hours, each with its plays.
pub fn by_hour(plays: &[Play]) -> Vec<(i64, usize)> {
    (0..24).map(|hour| (hour, plays.iter().filter(|play| play.hour() == hour).count())).collect()
}

/// Each level with its plays, and the users whose newest play has it.
pub fn levels(plays: &[Play]) -> Vec<(&String, usize, usize)> {
    let newest: BTreeMap<_, _> = plays.iter().map(|play| (play.user, &play.level)).collect();
    let users = |level| newest.values().filter(|&&newest| newest == level).count();
    count_by(plays, |play| &play.level).into_iter().map(|(level, plays)| (level, plays, users(level))).collect()
}

pub fn count_users<'a>(plays: impl IntoIterator<Item = &'a Play>) -> usize {
    plays.into_iter().map(|play| play.user).collect::<BTreeSet<_>>().len()
}
