//! The star schema, which Postgres and the lake hold.

use crate::table::columns;
use crate::{Calendar, Link, Needs, Play, PlayKey, Recency, Rows, Song, Table, Value, Winner};

pub const SONGPLAYS: &Table = &Table {
    name: "songplays",
    columns: columns![
        start_time Time, user_id BigInt, session_id BigInt, item_in_session BigInt, songplay_id Uuid, level Text,
        location Text, user_agent Text, song_title Text, artist_name Text, length Double, match_key BigInt,
        song_id Text, artist_id Text,
    ],
    key_len: 4,
    rows: Rows::OfPlay { needs: Needs::Link, row: |play, link, take| take(&songplay(play, link)) },
    winner: Winner::LatestRecord,
};

pub fn songplay<'a>(play: &'a Play, link: Option<Link<'a>>) -> [Value<'a>; 14] {
    let [song_id, artist_id] = Link::values(link);
    [
        Value::instant(play.key.ts),
        Value::BigInt(play.key.user_id),
        Value::BigInt(play.key.session_id),
        Value::BigInt(play.key.item_in_session),
        Value::Uuid(play.key.songplay_id().into_bytes()),
        Value::text_or_null(&play.level),
        Value::text_or_null(&play.location),
        Value::text_or_null(&play.user_agent),
        Value::Text(&play.song),
        Value::text_or_null(&play.artist),
        Value::double_or_null(play.length),
        play.match_key().map_or(Value::Null, |key| Value::BigInt(key.digest())),
        song_id,
        artist_id,
    ]
}

/// The `last_` columns name the play that gave the row, so that an older one cannot replace it.
pub const USERS: &Table = &Table {
    name: "users",
    columns: columns![
        user_id BigInt, first_name Text, last_name Text, gender Text, level Text,
        last_start_time Time, last_session_id BigInt, last_item_in_session BigInt, last_received_time Time,
    ],
    key_len: 1,
    rows: Rows::OfPlay { needs: Needs::Details, row: |play, _, take| take(&user(play)) },
    winner: Winner::NewestPlay(user_recency),
};

pub fn user<'a>(play: &'a Play) -> [Value<'a>; 9] {
    [
        Value::BigInt(play.key.user_id),
        Value::text_or_null(&play.first_name),
        Value::text_or_null(&play.last_name),
        Value::text_or_null(&play.gender),
        Value::text_or_null(&play.level),
        Value::instant(play.key.ts),
        Value::BigInt(play.key.session_id),
        Value::BigInt(play.key.item_in_session),
        play.received_ts.map_or(Value::Null, Value::instant),
    ]
}

/// `None` for a row that names no play, which gives way to any.
pub fn user_recency(row: &[Value]) -> Option<Recency> {
    let &[user_id, .., start_time, session_id, item_in_session, received_time] = row else { return None };
    let key = PlayKey {
        ts: start_time.millis()?,
        user_id: user_id.big_int()?,
        session_id: session_id.big_int()?,
        item_in_session: item_in_session.big_int()?,
    };
    Some(Recency::of(key, received_time.millis()))
}

pub const TIME: &Table = &Table {
    name: "time",
    columns: columns![start_time Time, hour Int, day Int, week Int, month Int, year Int, weekday Int, iso_year Int],
    key_len: 1,
    rows: Rows::OfPlay { needs: Needs::Essentials, row: |play, _, take| take(&time(play.key.ts)) },
    winner: Winner::LatestRecord,
};

pub fn time(ts: i64) -> [Value<'static>; 8] {
    use Value::Int;
    let Calendar { hour, day, week, month, year, weekday, iso_year } = Calendar::of(ts);
    [Value::instant(ts), Int(hour), Int(day), Int(week), Int(month), Int(year), Int(weekday), Int(iso_year)]
}

pub const SONGS: &Table = &Table {
    name: "songs",
    columns: columns![
        song_id Text, title Text, artist_id Text, year Int, duration Double,
        artist_name Text, artist_location Text, artist_latitude Double, artist_longitude Double, match_key BigInt,
    ],
    key_len: 1,
    rows: Rows::OfSong(|given, take| take(&song(given))),
    winner: Winner::LatestRecord,
};

pub fn song<'a>(song: &'a Song) -> [Value<'a>; 10] {
    [
        Value::Text(&song.song_id),
        Value::Text(&song.title),
        Value::Text(&song.artist_id),
        song.year.map_or(Value::Null, Value::Int),
        Value::double_or_null(song.duration),
        Value::text_or_null(&song.artist_name),
        Value::text_or_null(&song.artist_location),
        Value::double_or_null(song.artist_latitude),
        Value::double_or_null(song.artist_longitude),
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

pub const ARTISTS: &Table = &Table {
    name: "artists",
    columns: columns![artist_id Text, name Text, location Text, latitude Double, longitude Double],
    key_len: 1,
    rows: Rows::OfSong(|song, take| take(&artist(song))),
    winner: Winner::LowestSong,
};

pub fn artist<'a>(song: &'a Song) -> [Value<'a>; 5] {
    [
        Value::Text(&song.artist_id),
        Value::text_or_null(&song.artist_name),
        Value::text_or_null(&song.artist_location),
        Value::double_or_null(song.artist_latitude),
        Value::double_or_null(song.artist_longitude),
    ]
}
