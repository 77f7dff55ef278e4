//! The fields that a record must have to count as an event or a song, whatever their values.
//!
//! Without these rules a wrapper with a `ts` of its own, or a play whose title has another name, would pass as a visit,
//! and its play would be lost in silence.

use std::collections::BTreeMap;

use serde_json::value::RawValue;

use crate::rejection::MAX_SHOWN_BYTES;
use crate::{Field, Kind, Reason, Record, Rejection, means_no_number};

/// Plays are matched by these. A song replaces the earlier one with its id, so one that lacked any would undo matches.
const MATCHED_BY: [Field; 3] = [Field::ArtistName, Field::Title, Field::Duration];
/// How far down a wrapped record is looked for. Each level parses the text once more.
const MAX_WRAPPER_DEPTH: usize = 3;

impl Record<'_> {
    /// Fails if the record lacks what every record of its `kind` has.
    #[inline]
    pub fn check_shape(&self, kind: Kind) -> Result<(), Rejection> {
        match kind {
            Kind::Event if self.has_text(Field::Page) || self.has_text(Field::Song) => Ok(()),
            Kind::Event => self.check_event_without_page_or_song(),
            Kind::Song => self.check_song(),
        }
    }

    /// The dotted path to an event or a song that this record holds, as an object or as JSON text.
    pub fn wrapped_at(&self) -> Option<String> {
        self.find_inside(|inner| inner.kind().is_some())
    }

    /// Such an event is one of eventsim's sign-ins or changes of level, or else a record that we would misread.
    fn check_event_without_page_or_song(&self) -> Result<(), Rejection> {
        let has_session = self.has_number(Field::SessionId);
        if !has_session && let Some(path) = self.wrapped_at() {
            return Err(wrapped("the event", &path));
        }
        if let Some(path) = self.find_inside(|inner| inner.has_text(Field::Song) || inner.has_text(Field::Artist)) {
            return Err(wrapped("the play's `song` or `artist`", &path));
        }
        if self.json(Field::Ts).is_none() {
            return Err(Rejection::missing(Field::Ts));
        }
        if self.has_text(Field::Artist) || self.has_number(Field::Length) || self.has_number(Field::Duration) {
            return Err(lacking(
                "`song` is missing or empty: an event with an artist or a length but no `page` needs it",
            ));
        }
        if !has_session {
            return Err(lacking("`page`, `song` and `sessionId` are all missing: an event needs one of them"));
        }
        Ok(())
    }

    fn check_song(&self) -> Result<(), Rejection> {
        if self.json(Field::SongId).is_none() {
            return Err(match self.find_inside(|inner| inner.json(Field::SongId).is_some()) {
                Some(path) => wrapped("the song", &path),
                None => Rejection::missing(Field::SongId),
            });
        }
        match MATCHED_BY.into_iter().find(|&field| !self.mentions(field)) {
            Some(field) => {
                let name = field.name();
                Err(lacking(format!(
                    "`{name}` is missing: plays are matched by it, so a song needs it, if only as null"
                )))
            }
            None => Ok(()),
        }
    }

    fn has_text(&self, field: Field) -> bool {
        self.json(field).is_some_and(|json| json != "\"\"")
    }

    fn has_number(&self, field: Field) -> bool {
        match self.text(field) {
            Ok(text) => text.is_some_and(|text| !means_no_number(&text)),
            Err(_) => true,
        }
    }

    /// The dotted path to a nested record that `is_wanted`.
    fn find_inside(&self, is_wanted: fn(&Record) -> bool) -> Option<String> {
        let has_nested_object = self.whole.bytes().filter(|&byte| byte == b'{').count() > 1;
        if !has_nested_object {
            return None;
        }
        let mut path = find_inside(&self.strict_json(), is_wanted, MAX_WRAPPER_DEPTH)?;
        path.truncate(path.floor_char_boundary(MAX_SHOWN_BYTES));
        Some(path)
    }
}

fn find_inside(object: &str, is_wanted: fn(&Record) -> bool, depth: usize) -> Option<String> {
    let members: BTreeMap<String, &RawValue> = serde_json::from_str(object).ok()?;
    for (key, value) in members {
        let Some(inner) = held_json(value) else { continue };
        if Record::parse(inner.as_bytes()).is_ok_and(|record| is_wanted(&record)) {
            return Some(key);
        }
        if depth > 1
            && let Some(path) = find_inside(&inner, is_wanted, depth - 1)
        {
            return Some(format!("{key}.{path}"));
        }
    }
    None
}

/// The JSON that a value may hold a record in: an object itself, a string's content or a list's first element.
fn held_json(value: &RawValue) -> Option<String> {
    let json = value.get();
    match json.as_bytes()[0] {
        b'{' => Some(json.into()),
        b'"' => serde_json::from_str(json).ok(),
        b'[' => Some(serde_json::from_str::<Vec<&RawValue>>(json).ok()?.first()?.get().into()),
        _ => None,
    }
}

fn wrapped(what: &str, path: &str) -> Rejection {
    lacking(format!("{what} is wrapped: it lies inside `{path}`, and only fields at the top are read"))
}

fn lacking(detail: impl Into<String>) -> Rejection {
    Rejection::new(Reason::MissingField, detail)
}
