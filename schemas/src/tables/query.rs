//! Cassandra's tables, each keyed to answer one question.

use crate::table::columns;
use crate::{Needs, Play, Rows, Table, Value, Winner};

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
