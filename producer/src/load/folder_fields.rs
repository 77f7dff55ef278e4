//! The fields that a file's folders give to its records.
//!
//! Spark and Hive move a partition's column out of the records and into the name of a folder, such as `level=paid`.

use percent_encoding::percent_decode_str;
use sparkify_schemas::{Field, Kind, Record};

/// The folder's value for the records in which the column is null.
const HIVE_NULL: &str = "__HIVE_DEFAULT_PARTITION__";

/// Each field with its value as JSON.
pub struct FolderFields(Vec<(Field, String)>);

impl FolderFields {
    /// Where two folders name one field, the inner one counts.
    pub fn of(path: &str) -> FolderFields {
        let mut fields = Vec::new();
        for folder in path.rsplit(['/', '\\']).skip(1) {
            if let Some((name, value)) = folder.split_once('=')
                && let Some(field) = Field::named(name)
                && fields.iter().all(|(known, _)| *known != field)
            {
                let value = (value != HIVE_NULL).then(|| percent_decode_str(value).decode_utf8_lossy());
                fields.push((field, serde_json::json!(value).to_string()));
            }
        }
        FolderFields(fields)
    }

    /// The record's JSON with the fields that it lacks added, or `None` if it lacks none.
    #[inline]
    pub fn complete(&self, record: &Record) -> Option<String> {
        // So logs that are filed under `year=2018` do not get a song's year.
        let belongs = |field: Field| match record.kind() {
            Some(Kind::Event) => field.is_of_events(),
            Some(Kind::Song) => field.is_of_songs(),
            None => true,
        };
        let mut lacking = self.0.iter().filter(|(field, _)| belongs(*field) && !record.mentions(*field)).peekable();
        lacking.peek()?;
        let whole = record.strict_json();
        let mut json = whole.trim_ascii_end().strip_suffix('}')?.trim_ascii_end().to_owned();
        for (field, value) in lacking {
            let comma = if json.ends_with('{') { "" } else { "," };
            json += &format!("{comma}\"{}\":{value}", field.name());
        }
        Some(json + "}")
    }
}
