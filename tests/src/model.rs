//! Works out every table from JSON records, in the plainest way and with none of the product's code.

use std::collections::BTreeMap;
use std::path::Path;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde_json::{Value, json};

use crate::{Row, Table, records, staging};

/// `ts`, `userId`, `sessionId` and `itemInSession`.
type Identity = [i64; 4];

/// What the stores must hold. Give it records in their topic's order, and leave out those meant as dead letters.
#[derive(Clone, Default)]
pub struct Model {
    plays: BTreeMap<Identity, Value>,
    songs: BTreeMap<String, Value>,
    /// For each play, its latest record's place among all those of plays.
    arrivals: BTreeMap<Identity, usize>,
    records_of_plays: usize,
    /// Every record, repeats included.
    sent_events: Vec<Value>,
    sent_songs: Vec<Value>,
}

impl Model {
    pub fn new(events: &[Value], songs: &[Value]) -> Self {
        let mut model = Self::default();
        model.add_events(events);
        model.add_songs(songs);
        model
    }

    /// The model of a replay of the `.json` files under `paths`.
    pub fn of_files(paths: &[impl AsRef<Path>]) -> Self {
        let all = paths.iter().flat_map(|path| records::read_all(path.as_ref()));
        let (songs, mut events): (Vec<_>, Vec<_>) = all.partition(|record| record.get("song_id").is_some());
        events.sort_by_key(|event| integer(&event["ts"]));
        Self::new(&events, &songs)
    }

    pub fn add_events(&mut self, events: &[Value]) {
        self.sent_events.extend_from_slice(events);
        let is_play =
            |event: &&Value| event["page"] == "NextSong" || (event["page"].is_null() && !event["song"].is_null());
        for play in events.iter().filter(is_play) {
            let identity = ["ts", "userId", "sessionId", "itemInSession"].map(|field| integer(&play[field]).unwrap());
            self.records_of_plays += 1;
            self.arrivals.insert(identity, self.records_of_plays);
            self.plays.insert(identity, play.clone());
        }
    }

    pub fn add_songs(&mut self, songs: &[Value]) {
        self.sent_songs.extend_from_slice(songs);
        self.songs.extend(songs.iter().map(|song| (text(&song["song_id"]).unwrap(), song.clone())));
    }

    /// The rows that `table` must hold, with the columns that `Table::columns` lists.
    pub fn rows(&self, table: Table) -> Vec<Row> {
        let plays = self.plays.iter();
        match table {
            Table::Songplays => self.songplays(),
            Table::Users => {
                // Identities sort by time, so for each user the last one stays.
                let newest: BTreeMap<_, _> = plays.map(|(&[_, user, ..], play)| (user, play)).collect();
                let fields = |play: &Value| ["firstName", "lastName", "gender", "level"].map(|name| text(&play[name]));
                let users = newest.into_iter().map(|(user, play)| (user, fields(play)));
                users.map(|(user, [first, last, gender, level])| json!([user, first, last, gender, level])).collect()
            }
            Table::Songs => self.songs.iter().map(|(id, song)| song_row(id, song)).collect(),
            Table::Artists => {
                self.by_lowest_song_id(|song| text(&song["artist_id"])).into_values().map(artist_row).collect()
            }
            Table::Time => {
                let mut times: Vec<_> = plays.map(|(&[ts, ..], _)| ts).collect();
                times.dedup();
                times.into_iter().map(time_row).collect()
            }
            Table::SessionLibrary => plays
                .map(|([ts, user, session, item], play)| {
                    json!([
                        session,
                        item,
                        user,
                        ts,
                        text(&play["artist"]),
                        text(&play["song"]),
                        number(&play["length"])
                    ])
                })
                .collect(),
            Table::UserSessionLibrary => plays
                .map(|([ts, user, session, item], play)| {
                    let [artist, song, first, last] =
                        ["artist", "song", "firstName", "lastName"].map(|name| text(&play[name]));
                    json!([user, session, item, ts, artist, song, first, last])
                })
                .collect(),
            Table::SongListeners => self.listeners(),
            Table::UserSessions => {
                let sessions = plays.map(|(&[ts, user, session, _], _)| [user, ts - ts % 86_400_000, session]);
                sessions.collect::<std::collections::BTreeSet<_>>().into_iter().map(|row| json!(row)).collect()
            }
            Table::StagingEvents => self.sent_events.iter().map(|event| staging::row(table.columns(), event)).collect(),
            Table::StagingSongs => self.sent_songs.iter().map(|song| staging::row(table.columns(), song)).collect(),
            Table::Archive => self.sent_events.iter().chain(&self.sent_songs).map(|record| json!([record])).collect(),
        }
    }

    fn listeners(&self) -> Vec<Row> {
        let mut plays: Vec<_> = self.plays.iter().collect();
        plays.sort_by_key(|(identity, _)| self.arrivals[*identity]);
        let latest: BTreeMap<_, _> = plays.into_iter().map(|(it, play)| ((text(&play["song"]), it[1]), play)).collect();
        let rows = latest.into_iter();
        rows.map(|((song, user), play)| json!([song, user, text(&play["firstName"]), text(&play["lastName"])])).collect()
    }

    fn songplays(&self) -> Vec<Row> {
        let catalogue = self.by_lowest_song_id(|song| match_key(song, ["title", "artist_name", "duration"]));
        let row = |([ts, user, session, item], play): (&Identity, &Value)| {
            let song = match_key(play, ["song", "artist", "length"]).and_then(|key| catalogue.get(&key));
            let [song_id, artist_id] = ["song_id", "artist_id"].map(|name| song.and_then(|song| text(&song[name])));
            let [level, agent, title, artist] = ["level", "userAgent", "song", "artist"].map(|name| text(&play[name]));
            let (location, length) = (location(&play["location"]), number(&play["length"]));
            json!([ts, user, level, song_id, artist_id, session, item, location, agent, title, artist, length])
        };
        self.plays.iter().map(row).collect()
    }

    fn by_lowest_song_id<K: Ord>(&self, key: impl Fn(&Value) -> Option<K>) -> BTreeMap<K, &Value> {
        self.songs.values().rev().filter_map(|song| Some((key(song)?, song))).collect()
    }
}

fn match_key(record: &Value, [title, artist, length]: [&str; 3]) -> Option<[String; 3]> {
    Some([text(&record[title])?, text(&record[artist])?, format!("{:.5}", number(&record[length])?)])
}

fn song_row(id: &str, song: &Value) -> Row {
    let (title, year) = (text(&song["title"]).unwrap_or_default(), integer(&song["year"]).filter(|&year| year != 0));
    json!([id, title, text(&song["artist_id"]), year, number(&song["duration"])])
}

fn artist_row(song: &Value) -> Row {
    let [latitude, longitude] = ["artist_latitude", "artist_longitude"].map(|name| number(&song[name]));
    json!([
        text(&song["artist_id"]),
        text(&song["artist_name"]),
        location(&song["artist_location"]),
        latitude,
        longitude
    ])
}

fn time_row(ts: i64) -> Row {
    let time = TimeZone::UTC.to_datetime(Timestamp::from_millisecond(ts).unwrap());
    let iso = time.iso_week_date();
    let weekday = time.weekday().to_monday_zero_offset();
    json!([ts, time.hour(), time.day(), iso.week(), time.month(), time.year(), weekday, iso.year()])
}

pub(crate) fn text(value: &Value) -> Option<String> {
    match value {
        Value::Null => None,
        Value::String(text) => Some(text.replace('\0', "")),
        other => Some(other.to_string()),
    }
}

pub(crate) fn location(value: &Value) -> Option<String> {
    text(value).filter(|text| !text.is_empty())
}

pub(crate) fn number(value: &Value) -> Option<f64> {
    text(value)?.parse().ok()
}

pub(crate) fn integer(value: &Value) -> Option<i64> {
    text(value)?.parse().ok().or_else(|| Some(number(value)? as i64))
}
