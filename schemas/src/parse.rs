//! Splits a JSON object into the fields of a [`Record`].

use std::borrow::Cow;
use std::fmt;

use serde::de::{Deserialize, Deserializer, IgnoredAny, MapAccess, Visitor};
use serde_json::value::RawValue;

use crate::{Field, Reason, Record, Rejection};

/// Python writes this for a missing number, though it is not JSON.
const NAN: &str = "NaN";

/// One of eventsim's forms keeps these fields in `songProperties`. Each pair is its name there and its meaning.
const SONG_PROPERTIES: [(Field, Field); 3] =
    [(Field::Title, Field::Song), (Field::Artist, Field::Artist), (Field::Duration, Field::Duration)];
/// That form keeps these in `userDetails`.
const USER_DETAILS: [(Field, Field); 4] = [
    (Field::FirstName, Field::FirstName),
    (Field::LastName, Field::LastName),
    (Field::Gender, Field::Gender),
    (Field::Registration, Field::Registration),
];

impl<'a> Record<'a> {
    pub fn parse(json: &'a [u8]) -> Result<Self, Rejection> {
        let text = str::from_utf8(json).map_err(|error| malformed(format!("not UTF-8: {error}")))?;
        let text = text.strip_prefix('\u{feff}').unwrap_or(text);
        // Checked first because serde's own message would quote the whole value.
        if !text.trim_ascii_start().starts_with('{') {
            return Err(malformed(if text.is_empty() { "empty" } else { "not a JSON object" }));
        }
        let mut object = Object::default();
        object.fill(text)?;
        if let Some(nested) = object.song_properties {
            object.record.adopt(nested, &SONG_PROPERTIES)?;
        }
        if let Some(nested) = object.user_details {
            object.record.adopt(nested, &USER_DETAILS)?;
        }
        Ok(object.record)
    }

    /// The whole record as any JSON parser takes it: with no byte-order mark, and `null` for each bare `NaN`.
    pub fn strict_json(&self) -> Cow<'a, str> {
        if self.has_nan { replace_bare_nan(self.whole, "null").into() } else { self.whole.into() }
    }

    /// Takes from a nested object the fields that the record itself lacks.
    fn adopt(&mut self, nested: &'a str, fields: &[(Field, Field)]) -> Result<(), Rejection> {
        if !nested.starts_with('{') {
            return Ok(());
        }
        let mut inner = Object::default();
        inner.fill(nested)?;
        for &(name, meaning) in fields {
            self.values[meaning as usize] = self.json(meaning).or(inner.record.json(name));
        }
        Ok(())
    }
}

/// What one pass over a JSON object finds.
#[derive(Default)]
struct Object<'a> {
    record: Record<'a>,
    song_properties: Option<&'a str>,
    user_details: Option<&'a str>,
    given_twice: Option<Field>,
}

impl<'a> Object<'a> {
    fn fill(&mut self, text: &'a str) -> Result<(), Rejection> {
        if let Err(error) = self.fill_strictly(text) {
            *self = Object::with_nan(text).ok_or_else(|| invalid_json(&error))?;
        }
        self.record.whole = text;
        match self.given_twice {
            Some(field) => Err(malformed(format!("`{}` is given twice, with different values", field.name()))),
            None => Ok(()),
        }
    }

    fn fill_strictly(&mut self, text: &'a str) -> serde_json::Result<()> {
        let mut deserializer = serde_json::Deserializer::from_str(text);
        deserializer.deserialize_map(self)?;
        deserializer.end()
    }

    /// Reads an object in which a bare `NaN` means null. `None` if it has some other fault.
    ///
    /// A record borrows its text. So this parses a copy, in which valid JSON of the same length stands for each `NaN`,
    /// and then takes each value from the same place in the original.
    #[cold]
    fn with_nan(text: &'a str) -> Option<Self> {
        let copy = text.contains(NAN).then(|| replace_bare_nan(text, "[ ]"))?;
        let mut copied = Object::default();
        copied.fill_strictly(&copy).ok()?;
        let original = |value: Option<&str>| {
            let value = value?;
            let start = value.as_ptr().addr() - copy.as_ptr().addr();
            Some(&text[start..start + value.len()])
        };
        let mut record = Record { nulls: copied.record.nulls, has_nan: true, ..Record::default() };
        for &field in Field::ALL {
            match original(copied.record.json(field)) {
                Some(NAN) => record.nulls[field as usize] = true,
                value => record.values[field as usize] = value,
            }
        }
        Some(Object {
            record,
            song_properties: original(copied.song_properties),
            user_details: original(copied.user_details),
            given_twice: copied.given_twice,
        })
    }

    fn set(&mut self, field: Field, value: Option<&'a RawValue>) {
        let Some(value) = value else {
            self.record.nulls[field as usize] = true;
            return;
        };
        let earlier = self.record.values[field as usize].replace(value.get());
        if earlier.is_some_and(|earlier| earlier != value.get()) {
            self.given_twice = Some(field);
        }
    }
}

/// Replaces each `NaN` that stands outside a string.
fn replace_bare_nan(json: &str, replacement: &str) -> String {
    let (mut in_string, mut is_escaped) = (false, false);
    let (mut replaced, mut copied) = (String::with_capacity(json.len()), 0);
    for (index, byte) in json.bytes().enumerate() {
        match byte {
            _ if is_escaped => is_escaped = false,
            b'\\' => is_escaped = true,
            b'"' => in_string = !in_string,
            b'N' if !in_string && index >= copied && json[index..].starts_with(NAN) => {
                replaced.extend([&json[copied..index], replacement]);
                copied = index + NAN.len();
            }
            _ => {}
        }
    }
    replaced + &json[copied..]
}

fn malformed(detail: impl Into<String>) -> Rejection {
    Rejection::new(Reason::Malformed, detail)
}

fn invalid_json(error: &serde_json::Error) -> Rejection {
    // A line number within the record would be taken for one of the file.
    malformed(format!("not valid JSON: {error}").replace(" at line 1 column ", " at column "))
}

impl<'de> Visitor<'de> for &mut Object<'de> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a JSON object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        while let Some(key) = map.next_key()? {
            match key {
                Key::Field(field) => self.set(field, map.next_value()?),
                Key::SongProperties => self.song_properties = Some(map.next_value::<&RawValue>()?.get()),
                Key::UserDetails => self.user_details = Some(map.next_value::<&RawValue>()?.get()),
                Key::Unknown => drop(map.next_value::<IgnoredAny>()?),
            }
        }
        Ok(())
    }
}

/// What a key of the object names.
enum Key {
    Field(Field),
    SongProperties,
    UserDetails,
    Unknown,
}

impl<'de> Deserialize<'de> for Key {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Key, D::Error> {
        deserializer.deserialize_str(KeyVisitor)
    }
}

struct KeyVisitor;

impl Visitor<'_> for KeyVisitor {
    type Value = Key;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a field's name")
    }

    fn visit_str<E>(self, name: &str) -> Result<Key, E> {
        Ok(match Field::named(name) {
            Some(field) => Key::Field(field),
            None if name == "songProperties" => Key::SongProperties,
            None if name == "userDetails" => Key::UserDetails,
            None => Key::Unknown,
        })
    }
}
