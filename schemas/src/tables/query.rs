//! Cassandra's tables, each keyed to answer one question.

use crate::table::columns;
use crate::{Needs, Play, PlayKey, Rows, Table, Value, Winner};

pub const SESSION_LIBRARY: &Table = &Table {
    name: "session_library",
    columns: columns![
        sessionid BigInt, iteminsession BigInt, userid BigInt, ts Time, artist Text, song Text, length Double,
    ],
    key_len: 4,
    rows: Rows::OfPlay { needs: Needs::Essentials, row: |play, _, take| take(&session_entry(play)) },
    winner: Winner::LatestRecord,
};

pub fn session_entry<'a>(play: &'a Play) -> [Value<'a>; 7] {
    [
        Value::BigInt(play.key.session_id),
        Value::BigInt(play.key.item_in_session),
        Value::BigInt(play.key.user_id),
        Value::instant(play.key.ts),
        Value::text_or_null(&play.artist),
        Value::Text(&play.song),
        Value::double_or_null(play.length),
    ]
}

pub const USER_SESSION_LIBRARY: &Table = &Table {
    name: "user_session_library",
    columns: columns![
        userid BigInt, sessionid BigInt, iteminsession BigInt, ts Time,
        artist Text, song Text, firstname Text, lastname Text,
    ],
    key_len: 4,
    rows: Rows::OfPlay { needs: Needs::Essentials, row: |play, _, take| take(&user_session_entry(play)) },
    winner: Winner::LatestRecord,
};

pub fn user_session_entry<'a>(play: &'a Play) -> [Value<'a>; 8] {
    [
        Value::BigInt(play.key.user_id),
        Value::BigInt(play.key.session_id),
        Value::BigInt(play.key.item_in_session),
        Value::instant(play.key.ts),
        Value::text_or_null(&play.artist),
        Value::Text(&play.song),
        Value::text_or_null(&play.first_name),
        Value::text_or_null(&play.last_name),
    ]
}

/// As much of a play as a row of `user_session_library` has.
pub fn stored_play<'a>(row: &[Value<'a>]) -> Option<Play<'a>> {
    let &[user, session, item, ts, artist, song, first_name, last_name] = row else { return None };
    let text = |value: Value<'a>| value.text().map(Into::into);
    Some(Play {
        key: PlayKey {
            ts: ts.millis()?,
            user_id: user.big_int()?,
            session_id: session.big_int()?,
            item_in_session: item.big_int()?,
        },
        received_ts: None,
        song: text(song)?,
        artist: text(artist),
        length: None,
        first_name: text(first_name),
        last_name: text(last_name),
        gender: None,
        level: None,
        location: None,
        user_agent: None,
    })
}

pub const SONG_LISTENERS: &Table = &Table {
    name: "song_listeners",
    columns: columns![song Text, userid BigInt, firstname Text, lastname Text],
    key_len: 2,
    rows: Rows::OfPlay { needs: Needs::Essentials, row: |play, _, take| take(&listener(play)) },
    winner: Winner::LatestRecord,
};

pub fn listener<'a>(play: &'a Play) -> [Value<'a>; 4] {
    [
        Value::Text(&play.song),
        Value::BigInt(play.key.user_id),
        Value::text_or_null(&play.first_name),
        Value::text_or_null(&play.last_name),
    ]
}

pub const USER_SESSIONS: &Table = &Table {
    name: "user_sessions",
    columns: columns![userid BigInt, day Time, sessionid BigInt],
    key_len: 3,
    rows: Rows::OfPlay { needs: Needs::Essentials, row: |play, _, take| take(&user_session(play.key)) },
    winner: Winner::LatestRecord,
};

pub fn user_session(key: PlayKey) -> [Value<'static>; 3] {
    [Value::BigInt(key.user_id), Value::instant(day_of(key.ts)), Value::BigInt(key.session_id)]
}

/// The first instant of the UTC day, in epoch milliseconds.
pub fn day_of(ts: i64) -> i64 {
    ts - ts.rem_euclid(86_400_000)
}

/// The tables in which many plays share a row. Only the version of a play that stands calls for it.
pub const SUMMARIES: [&Table; 2] = [SONG_LISTENERS, USER_SESSIONS];
