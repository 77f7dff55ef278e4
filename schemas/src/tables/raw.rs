//! The lake's raw tables: a row for each valid record of a topic, repeats included.
//!
//! The staging tables have the input's own field names. Validation reads only the fields that the star tables need, so
//! a value here that cannot be read is null.

use crate::table::columns;
use crate::{Content, Decoded, Field, Kind, Message, Record, Rows, Table, Take, Value, Winner};

/// Each record as it came, so that the history outlives Kafka's retention.
pub const ARCHIVE: &Table = &Table {
    name: "archive",
    columns: columns![topic_id Text, partition Int, offset BigInt, topic Text, kafka_time Time, key Bytes, value Bytes],
    key_len: 3,
    rows: Rows::OfRecord { kinds: &[Kind::Song, Kind::Event], row: |record, take| take(&archived(&record.message)) },
    winner: Winner::LatestRecord,
};

pub fn archived<'a>(message: &Message<'a>) -> [Value<'a>; 7] {
    [
        Value::Text(message.topic_id),
        Value::Int(message.partition),
        Value::BigInt(message.offset),
        Value::Text(message.topic),
        message.kafka_time.map_or(Value::Null, Value::instant),
        message.key.map_or(Value::Null, Value::Bytes),
        Value::Bytes(message.value),
    ]
}

/// The inverse of [`archived`].
pub fn archived_message(row: [Value<'_>; 7]) -> Option<Message<'_>> {
    let [topic_id, Value::Int(partition), offset, topic, kafka_time, key, value] = row else { return None };
    Some(Message {
        topic: topic.text()?,
        topic_id: topic_id.text()?,
        partition,
        offset: offset.big_int()?,
        kafka_time: kafka_time.millis(),
        key: key.bytes(),
        value: value.bytes()?,
    })
}

/// `ts` is in the key because a row's date must follow from its key.
pub const STAGING_EVENTS: &Table = &Table {
    name: "staging_events",
    columns: columns![
        ts Time, kafka_offset BigInt, kafka_partition Int, kafka_topic_id Text,
        artist Text, auth Text, firstName Text, gender Text, itemInSession BigInt, lastName Text, length Double,
        level Text, location Text, method Text, page Text, registration Double, sessionId BigInt, song Text,
        status BigInt, userAgent Text, userId BigInt,
    ],
    key_len: 4,
    rows: Rows::OfRecord { kinds: &[Kind::Event], row: staged_event },
    winner: Winner::LatestRecord,
};

fn staged_event(Decoded { message, fields, content }: &Decoded, take: &mut Take) {
    let Content::Event(event) = content else { return };
    let text = |field| fields.text(field).unwrap_or(None);
    take(&[
        Value::instant(event.ts),
        Value::BigInt(message.offset),
        Value::Int(message.partition),
        Value::Text(message.topic_id),
        Value::text_or_null(&text(Field::Artist)),
        Value::text_or_null(&text(Field::Auth)),
        Value::text_or_null(&text(Field::FirstName)),
        Value::text_or_null(&text(Field::Gender)),
        integer(fields, Field::ItemInSession),
        Value::text_or_null(&text(Field::LastName)),
        Value::double_or_null(fields.length().unwrap_or(None)),
        Value::text_or_null(&text(Field::Level)),
        Value::text_or_null(&fields.location().unwrap_or(None)),
        Value::text_or_null(&text(Field::Method)),
        Value::text_or_null(&text(Field::Page)),
        Value::double_or_null(fields.float(Field::Registration).unwrap_or(None)),
        integer(fields, Field::SessionId),
        Value::text_or_null(&text(Field::Song)),
        integer(fields, Field::Status),
        Value::text_or_null(&text(Field::UserAgent)),
        event.user_id.map_or(Value::Null, Value::BigInt),
    ]);
}

pub const STAGING_SONGS: &Table = &Table {
    name: "staging_songs",
    columns: columns![
        kafka_offset BigInt, kafka_partition Int, kafka_topic_id Text,
        num_songs BigInt, artist_id Text, artist_latitude Double, artist_longitude Double, artist_location Text,
        artist_name Text, song_id Text, title Text, duration Double, year BigInt,
    ],
    key_len: 3,
    rows: Rows::OfRecord { kinds: &[Kind::Song], row: staged_song },
    winner: Winner::LatestRecord,
};

fn staged_song(Decoded { message, fields, content }: &Decoded, take: &mut Take) {
    let Content::Song(song) = content else { return };
    take(&[
        Value::BigInt(message.offset),
        Value::Int(message.partition),
        Value::Text(message.topic_id),
        integer(fields, Field::NumSongs),
        Value::Text(&song.artist_id),
        Value::double_or_null(song.artist_latitude),
        Value::double_or_null(song.artist_longitude),
        Value::text_or_null(&fields.text(Field::ArtistLocation).unwrap_or(None)),
        Value::text_or_null(&song.artist_name),
        Value::Text(&song.song_id),
        Value::Text(&song.title),
        Value::double_or_null(song.duration),
        integer(fields, Field::Year),
    ]);
}

fn integer(fields: &Record, field: Field) -> Value<'static> {
    fields.integer(field).unwrap_or(None).map_or(Value::Null, Value::BigInt)
}
