//! The model's rows of the staging tables: a record's fields under their own names, and null for what cannot be read.

use serde_json::{Value, json};

use crate::Row;
use crate::model::{integer, location, number, text};

pub const EVENT_COLUMNS: &str = "ts, artist, auth, firstName, gender, itemInSession, lastName, length, level, location, \
                                 method, page, registration, sessionId, song, status, userAgent, userId";
pub const SONG_COLUMNS: &str = "num_songs, artist_id, artist_latitude, artist_longitude, artist_location, artist_name, \
                                song_id, title, duration, year";

pub fn row(columns: &str, record: &Value) -> Row {
    let value = |column: &str| {
        let field = &record[column];
        match column {
            "ts" | "itemInSession" | "sessionId" | "status" | "userId" | "num_songs" | "year" => json!(integer(field)),
            "length" | "registration" | "artist_latitude" | "artist_longitude" | "duration" => json!(number(field)),
            "location" => json!(location(field)),
            "title" => json!(text(field).unwrap_or_default()),
            _ => json!(text(field)),
        }
    };
    columns.split(", ").map(value).collect()
}
