//! The rows that a play or a song becomes. Writing, verifying and repairing all take them from here.

use serde::{Deserialize, Serialize};

use crate::{Calendar, Play, Song};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Type {
    Int,
    BigInt,
    Double,
    Text,
    Time,
    Uuid,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Value<'a> {
    Null,
    Int(i32),
    BigInt(i64),
    Double(f64),
    Text(&'a str),
    /// Epoch microseconds: finer than any event, but a row edited by hand may use them.
    Time(i64),
    Uuid([u8; 16]),
}

impl<'a> Value<'a> {
    pub fn text(self) -> Option<&'a str> {
        if let Value::Text(text) = self { Some(text) } else { None }
    }

    pub fn double(self) -> Option<f64> {
        if let Value::Double(number) = self { Some(number) } else { None }
    }

    /// Bytes in a binary protocol, less any framing.
    pub fn size(self) -> usize {
        match self {
            Value::Null => 0,
            Value::Int(_) => 4,
            Value::BigInt(_) | Value::Double(_) | Value::Time(_) => 8,
            Value::Text(text) => text.len(),
            Value::Uuid(_) => 16,
        }
    }
}

/// A table's columns in the order of its rows' values, the primary key first.
#[derive(Debug, PartialEq, Eq)]
pub struct Table {
    pub name: &'static str,
    pub key_len: usize,
    pub columns: &'static [(&'static str, Type)],
}

impl Table {
    pub fn names(&self) -> Vec<&'static str> {
        self.columns.iter().map(|&(name, _)| name).collect()
    }

    /// # Panics
    /// If the table has no such column.
    pub fn index(&self, column: &str) -> usize {
        self.columns.iter().position(|&(name, _)| name == column).expect("the table has the column")
    }
}

macro_rules! layout {
    ($table:literal, key $key_len:literal: $($column:ident $type:ident),* $(,)?) => {
        &Table { name: $table, key_len: $key_len, columns: &[$((stringify!($column), Type::$type)),*] }
    };
}

pub(crate) use layout;

pub(crate) fn text<'a>(text: &'a Option<impl AsRef<str>>) -> Value<'a> {
    text.as_ref().map_or(Value::Null, |text| Value::Text(text.as_ref()))
}

pub(crate) fn double(number: Option<f64>) -> Value<'static> {
    number.map_or(Value::Null, Value::Double)
}

pub fn instant(ts: i64) -> Value<'static> {
    Value::Time(ts * 1000)
}

/// The song that a play matches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Link<'a> {
    pub song_id: &'a str,
    pub artist_id: &'a str,
}

/// The two columns of the [`Link`] come last.
pub const SONGPLAYS: &Table = layout!("songplays", key 4:
    start_time Time, user_id BigInt, session_id BigInt, item_in_session BigInt, songplay_id Uuid, level Text,
    location Text, user_agent Text, song_title Text, artist_name Text, length Double, match_key BigInt,
    song_id Text, artist_id Text,
);

pub fn songplay<'a>(play: &'a Play, link: Option<Link<'a>>) -> [Value<'a>; 14] {
    [
        instant(play.key.ts),
        Value::BigInt(play.key.user_id),
        Value::BigInt(play.key.session_id),
        Value::BigInt(play.key.item_in_session),
        Value::Uuid(play.key.songplay_id().into_bytes()),
        text(&play.level),
        text(&play.location),
        text(&play.user_agent),
        Value::Text(&play.song),
        text(&play.artist),
        double(play.length),
        play.match_key().map_or(Value::Null, |key| Value::BigInt(key.digest())),
        link.map_or(Value::Null, |link| Value::Text(link.song_id)),
        link.map_or(Value::Null, |link| Value::Text(link.artist_id)),
    ]
}

pub const USERS: &Table = layout!("users", key 1:
    user_id BigInt, first_name Text, last_name Text, gender Text, level Text,
    last_start_time Time, last_session_id BigInt, last_item_in_session BigInt,
);

/// The user's row, if this play is their newest.
pub fn user<'a>(play: &'a Play) -> [Value<'a>; 8] {
    [
        Value::BigInt(play.key.user_id),
        text(&play.first_name),
        text(&play.last_name),
        text(&play.gender),
        text(&play.level),
        instant(play.key.ts),
        Value::BigInt(play.key.session_id),
        Value::BigInt(play.key.item_in_session),
    ]
}

pub const TIME: &Table = layout!("time", key 1:
    start_time Time, hour Int, day Int, week Int, month Int, year Int, weekday Int, iso_year Int,
);

pub fn time(ts: i64) -> [Value<'static>; 8] {
    use Value::Int;
    let Calendar { hour, day, week, month, year, weekday, iso_year } = Calendar::of(ts);
    [instant(ts), Int(hour), Int(day), Int(week), Int(month), Int(year), Int(weekday), Int(iso_year)]
}

pub const SONGS: &Table = layout!("songs", key 1:
    song_id Text, title Text, artist_id Text, year Int, duration Double,
    artist_name Text, artist_location Text, artist_latitude Double, artist_longitude Double, match_key BigInt,
);

pub fn song<'a>(song: &'a Song) -> [Value<'a>; 10] {
    [
        Value::Text(&song.song_id),
        Value::Text(&song.title),
        Value::Text(&song.artist_id),
        song.year.map_or(Value::Null, Value::Int),
        double(song.duration),
        text(&song.artist_name),
        text(&song.artist_location),
        double(song.artist_latitude),
        double(song.artist_longitude),
        song.match_key().map_or(Value::Null, |key| Value::BigInt(key.digest())),
    ]
}

/// The inverse of [`song`].
pub fn stored_song<'a>(row: &[Value<'a>]) -> Option<Song<'a>> {
    let &[song_id, title, artist_id, year, duration, name, location, latitude, longitude, _] = row else { return None };
    Some(Song {
        song_id: song_id.text()?.into(),
        title: title.text()?.into(),
        artist_id: artist_id.text()?.into(),
        year: if let Value::Int(year) = year { Some(year) } else { None },
        duration: duration.double(),
        artist_name: name.text().map(Into::into),
        artist_location: location.text().map(Into::into),
        artist_latitude: latitude.double(),
        artist_longitude: longitude.double(),
    })
}

pub const ARTISTS: &Table =
    layout!("artists", key 1: artist_id Text, name Text, location Text, latitude Double, longitude Double);

/// The artist's row, if this song has their lowest `song_id`.
pub fn artist<'a>(song: &'a Song) -> [Value<'a>; 5] {
    [
        Value::Text(&song.artist_id),
        text(&song.artist_name),
        text(&song.artist_location),
        double(song.artist_latitude),
        double(song.artist_longitude),
    ]
}

pub const SESSION_LIBRARY: &Table = layout!("session_library", key 4:
    sessionid BigInt, iteminsession BigInt, userid BigInt, ts Time, artist Text, song Text, length Double,
);

pub fn session_entry<'a>(play: &'a Play) -> [Value<'a>; 7] {
    [
        Value::BigInt(play.key.session_id),
        Value::BigInt(play.key.item_in_session),
        Value::BigInt(play.key.user_id),
        instant(play.key.ts),
        text(&play.artist),
        Value::Text(&play.song),
        double(play.length),
    ]
}

pub const USER_SESSION_LIBRARY: &Table = layout!("user_session_library", key 4:
    userid BigInt, sessionid BigInt, iteminsession BigInt, ts Time, artist Text, song Text, firstname Text, lastname Text,
);

pub fn user_session_entry<'a>(play: &'a Play) -> [Value<'a>; 8] {
    [
        Value::BigInt(play.key.user_id),
        Value::BigInt(play.key.session_id),
        Value::BigInt(play.key.item_in_session),
        instant(play.key.ts),
        text(&play.artist),
        Value::Text(&play.song),
        text(&play.first_name),
        text(&play.last_name),
    ]
}

pub const SONG_LISTENERS: &Table =
    layout!("song_listeners", key 2: song Text, userid BigInt, firstname Text, lastname Text);

pub fn listener<'a>(play: &'a Play) -> [Value<'a>; 4] {
    [Value::Text(&play.song), Value::BigInt(play.key.user_id), text(&play.first_name), text(&play.last_name)]
}
