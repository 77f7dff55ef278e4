//! Tells whether a record, or the start of a file, is meant as events or songs.

use sparkify_schemas::{Field, Kind, Record};

use super::cut::Cut;
use super::sniff::{self, excerpt};
use super::table::TableSettings;
use crate::load::Origin;

/// How many records and other lines are weighed to tell a document from data.
const MAX_WEIGHED: usize = 200;

/// What a record is meant to be, though its values may yet be invalid. The error says what was found instead.
pub fn record(json: &[u8], origin: &Origin) -> Result<Kind, String> {
    let record = Record::parse(json).map_err(|rejection| rejection.detail)?;
    match origin.folder_fields.complete(&record) {
        Some(completed) => kind_of(&Record::parse(completed.as_bytes()).map_err(|rejection| rejection.detail)?),
        None => kind_of(&record),
    }
}

fn kind_of(record: &Record) -> Result<Kind, String> {
    let Some(kind) = record.kind() else {
        return Err(match record.wrapped_at() {
            Some(path) => format!("an object that wraps its record in `{path}`"),
            None => format!("an object with neither `ts` nor `song_id`: {}", excerpt(record.strict_json().as_bytes())),
        });
    };
    let identifying = if kind == Kind::Event { Field::Ts } else { Field::SongId };
    match record.json(identifying) {
        None => Err(format!("an object with no `{}`", identifying.name())),
        Some(value) if value.starts_with(['{', '[']) => {
            Err("JSON with a list for each column; write one object a record (in pandas, orient=\"records\")".into())
        }
        Some(_) => record.check_shape(kind).map(|()| kind).map_err(|rejection| rejection.detail),
    }
}

/// Whether a file that starts with `head` is data: it opens with a record, or has more records than other lines.
///
/// So a README that shows a sample record is still no data.
pub fn holds_records(head: &[u8], is_last: bool, origin: &Origin, tables: TableSettings) -> bool {
    let Ok(Some((mut format, start))) = sniff::format(head, true, tables) else { return false };
    let above = head[..start].split(|&byte| byte == b'\n').filter(|line| !line.trim_ascii().is_empty());
    // One of the lines above a table's rows is its header.
    let mut others = above.count().saturating_sub(1);
    let (mut records, mut rest, mut converted) = (0, &head[start..], Vec::new());
    while !rest.is_empty() && records + others < MAX_WEIGHED {
        // Only a table of records can be ambiguous, and reading it will say so.
        let Ok(cut) = format.cut(rest, is_last, 0, &mut converted) else { return true };
        match cut {
            Cut::Incomplete => break,
            Cut::Gap(_) => {}
            Cut::Verbatim(length) if record(&rest[..length], origin).is_ok() => records += 1,
            Cut::Converted(_) if record(&converted, origin).is_ok() => records += 1,
            _ => others += 1,
        }
        if records > 0 && others == 0 {
            return true;
        }
        rest = &rest[cut.length()..];
    }
    records > others
}
