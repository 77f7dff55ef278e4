//! The raw tables: a row for each valid record of a topic, in the input's own field names.
//!
//! Validation reads only the fields that the star tables need, so a value here that cannot be read is null.

use crate::rows::{Table, Type, Value, double, instant, layout, text};
use crate::{Event, Field, Play, Record, Song};

/// Where a record lies on Kafka. A topic that is deleted and made again has another id.
#[derive(Clone, Copy)]
pub struct Place<'a> {
    pub topic_id: &'a str,
    pub partition: i32,
    pub offset: i64,
}

/// `ts` is in the key because a row's folder must follow from its key.
pub const STAGING_EVENTS: &Table = layout!("staging_events", key 4:
    ts Time, kafka_offset BigInt, kafka_partition Int, kafka_topic_id Text,
    artist Text, auth Text, firstName Text, gender Text, itemInSession BigInt, lastName Text, length Double,
    level Text, location Text, method Text, page Text, registration Double, sessionId BigInt, song Text,
    status BigInt, userAgent Text, userId BigInt,
);

/// The row is lent to `take`, since it borrows text that is unescaped here.
pub fn event<T>(record: &Record, event: &Event, place: Place, take: impl FnOnce(&[Value]) -> T) -> T {
    use Field::*;
    let read = |field| record.text(field).unwrap_or(None);
    let [auth, method, page] = [Auth, Method, Page].map(read);
    let visit;
    let (song, [artist, first_name, gender, last_name, level, location, user_agent]) = match &event.play {
        Some(play) => {
            let Play { song, artist, first_name, gender, last_name, level, location, user_agent, .. } = play;
            (Value::Text(song), [artist, first_name, gender, last_name, level, location, user_agent])
        }
        None => {
            let [song, artist, first_name, gender, last_name, level, user_agent] =
                [Song, Artist, FirstName, Gender, LastName, Level, UserAgent].map(read);
            let location = record.location().unwrap_or(None);
            visit = (song, [artist, first_name, gender, last_name, level, location, user_agent]);
            (text(&visit.0), visit.1.each_ref())
        }
    };
    take(&[
        instant(event.ts),
        Value::BigInt(place.offset),
        Value::Int(place.partition),
        Value::Text(place.topic_id),
        text(artist),
        text(&auth),
        text(first_name),
        text(gender),
        integer(record, ItemInSession),
        text(last_name),
        double(event.play.as_ref().map_or_else(|| record.length().unwrap_or(None), |play| play.length)),
        text(level),
        text(location),
        text(&method),
        text(&page),
        double(record.float(Registration).unwrap_or(None)),
        integer(record, SessionId),
        song,
        integer(record, Status),
        text(user_agent),
        event.user_id.map_or(Value::Null, Value::BigInt),
    ])
}

pub const STAGING_SONGS: &Table = layout!("staging_songs", key 3:
    kafka_offset BigInt, kafka_partition Int, kafka_topic_id Text,
    num_songs BigInt, artist_id Text, artist_latitude Double, artist_longitude Double, artist_location Text,
    artist_name Text, song_id Text, title Text, duration Double, year BigInt,
);

pub fn song<T>(record: &Record, song: &Song, place: Place, take: impl FnOnce(&[Value]) -> T) -> T {
    take(&[
        Value::BigInt(place.offset),
        Value::Int(place.partition),
        Value::Text(place.topic_id),
        integer(record, Field::NumSongs),
        Value::Text(&song.artist_id),
        double(song.artist_latitude),
        double(song.artist_longitude),
        text(&record.text(Field::ArtistLocation).unwrap_or(None)),
        text(&song.artist_name),
        Value::Text(&song.song_id),
        Value::Text(&song.title),
        double(song.duration),
        integer(record, Field::Year),
    ])
}

fn integer(record: &Record, field: Field) -> Value<'static> {
    record.integer(field).unwrap_or(None).map_or(Value::Null, Value::BigInt)
}
