//! The published JSON Schemas accept and refuse what the code does.

use std::collections::BTreeSet;

use regex_lite::Regex;
use serde_json::{Value, json};
use sparkify_schemas::{EVENT_JSON_SCHEMA, Event, Field, SONG_JSON_SCHEMA, Song};

/// Validates with the keywords that the two schemas use. A full validator would slow every cold build.
fn is_valid(value: &Value, schema: &Value, root: &Value) -> bool {
    let valid = |value, schema| is_valid(value, schema, root);
    let list = |rule: &Value| rule.as_array().cloned().unwrap_or_else(|| vec![rule.clone()]);
    let number = |holds: &dyn Fn(f64) -> bool| value.as_f64().is_none_or(holds);
    let length = value.as_str().map(|text| text.chars().count() as f64);
    schema.as_object().unwrap().iter().all(|(keyword, rule)| match (keyword.as_str(), rule.as_f64()) {
        ("$schema" | "$defs" | "title" | "description" | "then", _) => true,
        ("$ref", _) => valid(value, root.pointer(&rule.as_str().unwrap()[1..]).unwrap()),
        ("type", _) => list(rule).iter().any(|name| has_type(value, name.as_str().unwrap())),
        ("const", _) => value == rule,
        ("enum", _) => list(rule).contains(value),
        ("not", _) => !valid(value, rule),
        ("if", _) => !valid(value, rule) || valid(value, &schema["then"]),
        ("anyOf", _) => rule.as_array().unwrap().iter().any(|schema| valid(value, schema)),
        ("required", _) => list(rule).iter().all(|name| value.get(name.as_str().unwrap()).is_some()),
        ("properties", _) => rule
            .as_object()
            .unwrap()
            .iter()
            .all(|(name, schema)| value.get(name).is_none_or(|field| valid(field, schema))),
        ("pattern", _) => value.as_str().is_none_or(|text| Regex::new(rule.as_str().unwrap()).unwrap().is_match(text)),
        ("minimum", Some(bound)) => number(&|number| number >= bound),
        ("maximum", Some(bound)) => number(&|number| number <= bound),
        ("exclusiveMinimum", Some(bound)) => number(&|number| number > bound),
        ("exclusiveMaximum", Some(bound)) => number(&|number| number < bound),
        ("multipleOf", Some(step)) => number(&|number| number % step == 0.0),
        ("minLength", Some(bound)) => length.is_none_or(|length| length >= bound),
        ("maxLength", Some(bound)) => length.is_none_or(|length| length <= bound),
        _ => panic!("this test does not know the keyword {keyword}"),
    })
}

fn has_type(value: &Value, name: &str) -> bool {
    match value {
        Value::Null => name == "null",
        Value::Bool(_) => name == "boolean",
        Value::Number(number) => name == "number" || (name == "integer" && number.as_f64().unwrap().fract() == 0.0),
        Value::String(_) => name == "string",
        Value::Array(_) => name == "array",
        Value::Object(_) => name == "object",
    }
}

/// The cases where the schema and the code disagree, as each field of `record` is dropped or given each odd value.
fn disagreements(schema: &str, record: &Value, is_accepted: fn(&[u8]) -> bool) -> Vec<String> {
    let schema: Value = serde_json::from_str(schema).unwrap();
    let values = json!([
        null,
        true,
        0,
        -3,
        39.0,
        1.5,
        "",
        "39",
        " 39.0 ",
        "NA",
        "N/A",
        "NextSong",
        "words",
        [],
        {},
        946_684_799_999_i64,
        946_684_800_000_i64,
        4_102_444_799_999_i64,
        4_102_444_800_000_i64,
        "1541030400001",
        "2018-11-01T00:00:00Z",
        "x".repeat(1024),
        "x".repeat(1025),
        "x".repeat(65_536),
    ]);
    assert!(is_valid(record, &schema, &schema) && is_accepted(record.to_string().as_bytes()));
    let mut found = Vec::new();
    for name in schema["properties"].as_object().unwrap().keys() {
        for value in values.as_array().unwrap().iter().map(Some).chain([None]) {
            let mut changed = record.clone();
            changed.as_object_mut().unwrap().remove(name);
            changed.as_object_mut().unwrap().extend(value.map(|value| (name.clone(), value.clone())));
            let (by_schema, by_code) =
                (is_valid(&changed, &schema, &schema), is_accepted(changed.to_string().as_bytes()));
            // A schema cannot bound a number that comes as text.
            let is_numeric_text = value.and_then(Value::as_str).is_some_and(|text| text.trim().parse::<f64>().is_ok());
            // `duration`, `city` and `state` are only read where `length` and `location` are missing.
            let is_unread = ["duration", "city", "state"].contains(&name.as_str()) && record.get("length").is_some();
            if by_schema != by_code && !(by_schema && is_numeric_text) && !(by_code && is_unread) {
                found.push(format!("{name} = {:.30}: schema {by_schema}, code {by_code}", json!(value).to_string()));
            }
        }
    }
    found
}

#[test]
fn the_event_schema_agrees_with_the_code() {
    let play = json!({
        "ts": 1_541_030_400_001_i64, "page": "NextSong", "userId": "7", "sessionId": 1, "itemInSession": 0,
        "song": "Title", "artist": "Band", "length": 200.5, "location": "Tulsa, OK", "userAgent": "Mozilla",
        "firstName": "A", "lastName": "B", "gender": "F", "level": "free",
    });
    let listen = json!({
        "ts": 1_541_030_400_001_i64, "userId": 7, "sessionId": 1, "itemInSession": 0, "song": "Title",
        "duration": 200.5, "city": "Tulsa", "state": "OK",
    });
    let visit = json!({"ts": 1_541_030_400_001_i64, "page": "Home", "userId": ""});
    let sign_in = json!({"ts": 1_541_030_400_001_i64, "sessionId": 1});
    for record in [play, listen, visit, sign_in] {
        assert_eq!(disagreements(EVENT_JSON_SCHEMA, &record, |json| Event::parse(json).is_ok()), [""; 0], "{record}");
    }
}

#[test]
fn the_song_schema_agrees_with_the_code() {
    let song = json!({
        "song_id": "SO1", "artist_id": "AR1", "title": "Title", "year": 0, "duration": 200.5, "artist_name": 311,
        "artist_location": "", "artist_latitude": null, "artist_longitude": -9.1, "num_songs": 1,
    });
    assert_eq!(disagreements(SONG_JSON_SCHEMA, &song, |json| Song::parse(json).is_ok()), [""; 0]);
}

#[test]
fn the_schemas_name_every_field_and_no_other() {
    let schemas = [EVENT_JSON_SCHEMA, SONG_JSON_SCHEMA].map(|schema| schema.parse::<Value>().unwrap());
    let named = schemas.iter().flat_map(|schema| schema["properties"].as_object().unwrap().keys());
    assert_eq!(
        named.map(String::as_str).collect::<BTreeSet<_>>(),
        Field::ALL.iter().map(|field| field.name()).chain(["songProperties", "userDetails"]).collect()
    );
}
