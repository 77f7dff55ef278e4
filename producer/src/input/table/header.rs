//! A table's columns: which rows fit them, and the JSON that a row becomes.

use anyhow::{Result, bail};
use serde::de::IgnoredAny;
use sparkify_schemas::{Field, means_no_number};

use super::dialect::Row;

/// A header with fewer of our names is more likely a line of a title.
const MIN_KNOWN_COLUMNS: usize = 2;

pub struct Header {
    /// The field of each column, if we know its name.
    pub fields: Vec<Option<Field>>,
    /// How many cells a row needs: up to the last column that has a name.
    pub width: usize,
}

/// Whether a row held a number, as no header does.
#[derive(PartialEq)]
pub enum Numbers {
    Seen,
    Absent,
}

impl Header {
    /// `None` if the row has too few of our names to be a header.
    pub fn of(row: &Row) -> Option<Header> {
        let field = |cell| Field::named(str::from_utf8(cell).ok()?.trim());
        let fields: Vec<_> = row.cells().map(field).collect();
        (fields.iter().flatten().count() >= MIN_KNOWN_COLUMNS).then(|| Header { fields, width: row.filled_width() })
    }

    /// Fails if the columns are those of neither events nor songs.
    pub fn check(&self) -> Result<()> {
        let has = |field| self.fields.contains(&Some(field));
        let is_log = has(Field::SessionId) || has(Field::ItemInSession) || has(Field::Page);
        if has(Field::Ts) || (has(Field::SongId) && !is_log) {
            return Ok(());
        }
        if is_log && has(Field::Song) {
            bail!(
                "found a table of plays with no `ts` column, so they have no order or identity; if this is \
                 event_datafile_new.csv or like it, replay the event_data folder that it was made from"
            );
        }
        if is_log {
            bail!("found a table with no `ts` column");
        }
        bail!("found a table with no `ts` or `song_id` column")
    }

    pub fn fits(&self, row: &Row) -> bool {
        row.cells().len() >= self.width && row.filled_width() <= self.fields.len()
    }

    /// The row's cells in the columns that we know.
    pub fn known_cells<'a>(&self, row: &'a Row) -> impl Iterator<Item = (Field, &'a [u8])> {
        self.fields.iter().zip(row.cells()).filter_map(|(field, cell)| Some(((*field)?, cell)))
    }

    /// Writes the row as JSON. `None` if it is not UTF-8.
    pub fn convert(&self, row: &Row, separator: u8, json: &mut Vec<u8>) -> Option<Numbers> {
        let mut numbers = Numbers::Absent;
        json.clear();
        for (field, cell) in self.known_cells(row) {
            json.extend(if json.is_empty() { b"{\"" } else { b",\"" });
            json.extend(field.name().as_bytes());
            json.extend(b"\":");
            let mut text = str::from_utf8(cell).ok()?;
            if is_keyword(field) || field.is_number() {
                text = text.trim();
            }
            if text.is_empty() || text == "\\N" || (field.is_number() && means_no_number(text)) {
                json.extend(b"null");
            } else if field.is_number() && write_number(text, separator, json) {
                numbers = Numbers::Seen;
            } else {
                serde_json::to_writer(&mut *json, text).ok()?;
            }
        }
        json.push(b'}');
        Some(numbers)
    }
}

/// Whether the field holds one of a few fixed words.
pub fn is_keyword(field: Field) -> bool {
    matches!(field, Field::Page | Field::Level | Field::Gender | Field::Auth | Field::Method)
}

/// Writes `text` if it is a number, and returns whether it is. Its spelling is kept, since that shows a rounded time.
fn write_number(text: &str, separator: u8, json: &mut Vec<u8>) -> bool {
    let start = json.len();
    json.extend(text.as_bytes());
    if let [b'1'..=b'9', rest @ ..] = text.as_bytes()
        && rest.iter().all(u8::is_ascii_digit)
    {
        return true;
    }
    if let Some((whole, decimals)) = text.split_once(',') {
        let may_group_thousands = decimals.len() == 3 && whole.len() <= 3;
        let is_decimal_comma = separator == b';' || (separator != b',' && !may_group_thousands);
        if is_decimal_comma {
            json[start + whole.len()] = b'.';
        }
    }
    let is_number = text.starts_with(|first: char| first.is_ascii_digit() || first == '-')
        && serde_json::from_slice::<IgnoredAny>(&json[start..]).is_ok();
    if !is_number {
        json.truncate(start);
    }
    is_number
}
