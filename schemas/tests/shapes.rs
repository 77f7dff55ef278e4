//! Records that would be misread are rejected with their cause, and the odd forms that are understood.

use serde_json::{Value, json};
use sparkify_schemas::{Event, Field, Kind, Record, Song};

const TS: i64 = 1_541_030_400_001;

fn play() -> Value {
    json!({"ts": TS, "userId": 1, "sessionId": 2, "itemInSession": 3, "song": "Title", "artist": "Band", "duration": 1.5})
}

fn without(mut record: Value, field: &str) -> Value {
    record.as_object_mut().unwrap().remove(field).unwrap();
    record
}

#[test]
fn an_event_that_hides_its_play_is_rejected_with_the_cause() {
    for (record, cause) in [
        (json!({"ts": TS, "level": "info", "event": play()}), "inside `event`"),
        (json!({"ts": 1_541_030_400.5, "event": play()}), "inside `event`"),
        (json!({"ts": TS, "topic": "plays", "payload": play().to_string()}), "inside `payload`"),
        (json!({"ts": TS, "batch": [play()]}), "inside `batch`"),
        (json!({"payload": {"before": null, "after": play()}}), "inside `payload.after`"),
        (json!({"ts": TS, "sessionId": 2, "track": {"artist": "Band", "name": "Title"}}), "inside `track`"),
        (without(play(), "song"), "`song` is missing"),
        (json!({"ts": TS, "sessionId": 2, "length": 1.5}), "`song` is missing"),
        (json!({"ts": TS, "sessionId": "", "userId": 1}), "an event needs one of them"),
    ] {
        let rejection = Event::parse(record.to_string().as_bytes()).expect_err(cause);
        assert!(rejection.detail.contains(cause), "{record}: {rejection}");
    }
}

#[test]
fn a_sign_in_needs_only_its_session() {
    let record = json!({"ts": TS, "sessionId": 2, "artist": "", "length": "NA", "context": {"page": "/"}}).to_string();
    assert_eq!(Event::parse(record.as_bytes()), Ok(Event { ts: TS, user_id: None, play: None }));
}

#[test]
fn eventsims_nested_form_is_the_same_play() {
    let mut flat = play();
    flat["firstName"] = "Ann".into();
    let nested = json!({
        "ts": TS, "userId": 1, "sessionId": 2, "itemInSession": 3, "userDetails": {"firstName": "Ann"},
        "songProperties": {"title": "Title", "artist": "Band", "duration": 1.5},
    });
    let (flat, nested) = (flat.to_string(), nested.to_string());
    assert_eq!(Event::parse(nested.as_bytes()).unwrap(), Event::parse(flat.as_bytes()).unwrap());
}

#[test]
fn a_song_needs_each_field_that_plays_are_matched_by_if_only_as_null() {
    let song =
        json!({"song_id": "S", "artist_id": "A", "title": null, "artist_name": null, "duration": null, "ts": TS});
    assert!(Song::parse(song.to_string().as_bytes()).is_ok());
    assert_eq!(Record::parse(song.to_string().as_bytes()).unwrap().kind(), Some(Kind::Song));
    for field in ["title", "artist_name", "duration"] {
        let rejection = Song::parse(without(song.clone(), field).to_string().as_bytes()).unwrap_err();
        assert!(rejection.detail.starts_with(&format!("`{field}` is missing")), "{rejection}");
    }
}

#[test]
fn a_bare_nan_is_null_and_a_byte_order_mark_is_nothing() {
    let record = Record::parse("\u{feff}{\"song\": \"é\\\" NaN\", \"length\": NaN, \"x\": [NaN]}".as_bytes()).unwrap();
    assert_eq!(record.text(Field::Song), Ok(Some("é\" NaN".into())));
    assert!(record.json(Field::Length).is_none() && record.mentions(Field::Length));
    assert_eq!(record.strict_json(), r#"{"song": "é\" NaN", "length": null, "x": [null]}"#);
    for broken in [r#"{"length": 1NaN}"#, r#"{"length": NaNaN}"#, r#"{NaN: 1}"#] {
        assert!(Record::parse(broken.as_bytes()).is_err(), "{broken}");
    }
}
