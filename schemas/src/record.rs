//! A JSON object split into the fields we know, each read as text or as a number when asked.

use std::borrow::Cow;

use memchr::memchr;

use crate::{Field, Reason, Rejection};

/// The longest text in any field. It keeps a row far below Cassandra's 16 MiB limit on one write.
pub const MAX_TEXT_BYTES: usize = 1 << 20;

/// Every whole number up to this one has an exact `f64`.
const MAX_EXACT_FLOAT: f64 = (1u64 << 53) as f64;

/// What a record is, and so which topic carries it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Kind {
    Song,
    Event,
}

/// One JSON object, not yet known to be a valid event or song. A null field has no value.
#[derive(Clone, Debug, Default)]
pub struct Record<'a> {
    pub(crate) values: [Option<&'a str>; Field::ALL.len()],
    /// Which fields were written as null, rather than left out.
    pub(crate) nulls: [bool; Field::ALL.len()],
    /// The object's text.
    pub(crate) whole: &'a str,
    pub(crate) has_nan: bool,
}

impl<'a> Record<'a> {
    /// Tells events from songs by their fields; `None` if it has the marks of neither.
    pub fn kind(&self) -> Option<Kind> {
        let has = |field| self.json(field).is_some();
        if has(Field::Page) || has(Field::SessionId) || has(Field::ItemInSession) {
            return Some(Kind::Event);
        }
        // A catalogue may have a `ts` of its own, for when each song was added.
        let is_dated_song = has(Field::SongId) && !has(Field::Song) && !has(Field::UserId);
        if has(Field::Ts) && !is_dated_song {
            return Some(Kind::Event);
        }
        (has(Field::SongId) || has(Field::ArtistId)).then_some(Kind::Song)
    }

    /// Whether the record has the field at all, even as null.
    pub fn mentions(&self, field: Field) -> bool {
        self.json(field).is_some() || self.nulls[field as usize]
    }

    /// The field's value as it stands in the JSON, quotes and escapes included.
    pub fn json(&self, field: Field) -> Option<&'a str> {
        self.values[field as usize]
    }

    /// The field as text, less NUL characters. A number or a boolean is taken as it was written.
    #[inline]
    pub fn text(&self, field: Field) -> Result<Option<Cow<'a, str>>, Rejection> {
        let Some(json) = self.json(field) else { return Ok(None) };
        let text = match json.as_bytes()[0] {
            b'"' if memchr(b'\\', json.as_bytes()).is_some() => Cow::Owned(unescape(field, json)?),
            b'"' => Cow::Borrowed(&json[1..json.len() - 1]),
            b'{' | b'[' => return Err(invalid(field, json, "is neither text nor a number")),
            _ => Cow::Borrowed(json),
        };
        within(field, &text, MAX_TEXT_BYTES)?;
        Ok(Some(text))
    }

    /// The field as text that is not empty.
    pub fn filled_text(&self, field: Field) -> Result<Option<Cow<'a, str>>, Rejection> {
        Ok(self.text(field)?.filter(|text| !text.is_empty()))
    }

    /// Text that a store uses as a key: present, not empty and at most `limit` bytes.
    pub(crate) fn key(&self, field: Field, limit: usize) -> Result<Cow<'a, str>, Rejection> {
        let text = self.filled_text(field)?.ok_or_else(|| Rejection::missing(field))?;
        within(field, &text, limit).map(|()| text)
    }

    /// The field as a whole number, which may be written like `39`, `"39"` or `39.0`.
    pub fn integer(&self, field: Field) -> Result<Option<i64>, Rejection> {
        self.number(field, whole_number)
    }

    /// The field as a finite number.
    pub fn float(&self, field: Field) -> Result<Option<f64>, Rejection> {
        self.number(field, finite)
    }

    pub(crate) fn number<T>(
        &self,
        field: Field,
        read: impl FnOnce(&str) -> Result<T, Fault>,
    ) -> Result<Option<T>, Rejection> {
        let Some(text) = self.text(field)?.filter(|text| !means_no_number(text)) else { return Ok(None) };
        read(text.trim_ascii()).map(Some).map_err(|(reason, fault)| Rejection::of_value(reason, field, &text, fault))
    }
}

/// What is wrong with a value, worded to follow the field's name.
pub(crate) type Fault = (Reason, &'static str);

/// Whether `text` is how a spreadsheet, R, pandas or a database export writes a missing number.
pub fn means_no_number(text: &str) -> bool {
    const SPELLINGS: [&str; 9] = ["", "NA", "N/A", "#N/A", "<NA>", "NaN", "null", "None", "\\N"];
    let text = text.trim_ascii();
    // The first test only saves time.
    !text.starts_with(|first: char| first.is_ascii_digit())
        && SPELLINGS.iter().any(|word| text.eq_ignore_ascii_case(word))
}

fn whole_number(text: &str) -> Result<i64, Fault> {
    if let Ok(number) = text.parse() {
        return Ok(number);
    }
    match finite(text)? {
        float if float.fract() != 0.0 => Err((Reason::InvalidValue, "is not a whole number")),
        float if float.abs() >= MAX_EXACT_FLOAT => Err((Reason::OutOfRange, "is out of range")),
        float => Ok(float as i64),
    }
}

pub(crate) fn finite(text: &str) -> Result<f64, Fault> {
    match text.parse::<f64>() {
        // Adding zero turns -0.0 into 0.0, which stores would compare differently.
        Ok(float) if float.is_finite() => Ok(float + 0.0),
        Ok(_) => Err((Reason::OutOfRange, "is out of range")),
        Err(_) => Err((Reason::InvalidValue, "is not a number")),
    }
}

fn unescape(field: Field, json: &str) -> Result<String, Rejection> {
    let text: String = serde_json::from_str(json).map_err(|_| invalid(field, json, "has half a surrogate pair"))?;
    Ok(if text.contains('\0') { text.replace('\0', "") } else { text })
}

#[cold]
fn invalid(field: Field, json: &str, fault: &'static str) -> Rejection {
    Rejection::of_value(Reason::InvalidValue, field, json, fault)
}

#[inline]
fn within(field: Field, text: &str, limit: usize) -> Result<(), Rejection> {
    if text.len() <= limit {
        return Ok(());
    }
    Err(Rejection::new(Reason::TooLarge, format!("`{}` has {} bytes; the limit is {limit}", field.name(), text.len())))
}
