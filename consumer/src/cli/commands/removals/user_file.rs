//! Reads the file of `--users-from`: ids one a line, perhaps under a header, or a table with a column of them.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result};
use encoding_rs_io::DecodeReaderBytesBuilder;
use sparkify_runtime::Usage;
use sparkify_schemas::Field;

/// What a single column may be called, besides the names of `userId`. Any other could be a list of something else.
const LIST_HEADERS: [&str; 4] = ["id", "ids", "user", "users"];

pub fn read(path: &Path) -> Result<Vec<i64>> {
    let mut text = String::new();
    let decoded = |file| DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(file);
    File::open(path)
        .and_then(|file| decoded(file).read_to_string(&mut text))
        .with_context(|| format!("cannot read {}", path.display()))?;
    Ok(parse(&text).map_err(|(line, cause)| Usage(format!("{}:{line}: {cause}", path.display())))?)
}

/// An error has the line and the cause.
fn parse(text: &str) -> Result<Vec<i64>, (u64, String)> {
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let first_line = text.trim_start().lines().next().unwrap_or_default();
    let delimiter = b"\t;".iter().copied().find(|&it| first_line.as_bytes().contains(&it)).unwrap_or(b',');
    let mut builder = csv::ReaderBuilder::new();
    builder.has_headers(false).flexible(true).delimiter(delimiter).trim(csv::Trim::All);

    let (mut users, mut column, mut is_first) = (Vec::new(), None, true);
    for row in builder.from_reader(text.as_bytes()).records() {
        let row = row.map_err(|error| (1, error.to_string()))?;
        let filled: Vec<_> = row.iter().filter(|cell| !cell.is_empty()).collect();
        if filled.is_empty() {
            continue;
        }
        if std::mem::take(&mut is_first) {
            column = row.iter().position(|name| Field::named(name) == Some(Field::UserId));
            if column.is_some() || matches!(filled[..], [only] if LIST_HEADERS.contains(&&*only.to_lowercase())) {
                continue;
            }
        }
        let id = match (column, &filled[..]) {
            (Some(column), _) => parse_id(row.get(column).unwrap_or_default()),
            (None, [only]) => parse_id(only),
            (None, _) => Err("it has several columns, and no header calls one of them userId".into()),
        };
        users.push(id.map_err(|cause| (line_of(&row, &text), cause))?);
    }
    if users.is_empty() { Err((1, "the file has no user ids".into())) } else { Ok(users) }
}

/// pandas writes `39.0` in a column that has gaps.
fn parse_id(cell: &str) -> Result<i64, String> {
    cell.strip_suffix(".0").unwrap_or(cell).parse().map_err(|_| format!("{cell:.40?} is not a user id"))
}

/// A row's own position is that of any blank lines before it.
fn line_of(row: &csv::StringRecord, text: &str) -> u64 {
    let position = row.position().expect("it was read from text");
    position.line() + text[position.byte() as usize..].bytes().take_while(|&byte| byte == b'\n').count() as u64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_is_read_however_it_was_saved() {
        let forms = [
            "10\n15",
            "\n10\r\n\r\n 15 \r\n",
            "10\r15\r",
            "id\n\"10\"\n15.0\n",
            "name;User ID\nAnn;10\n;\n\"B;\nob\";15\n",
            ",userId\n0,10\n1,15\n",
        ];
        for form in forms {
            assert_eq!(parse(form), Ok(vec![10, 15]), "{form:?}");
        }
    }

    #[test]
    fn a_doubtful_line_is_named() {
        let faults = [
            ("1O\n15\n", 1, "\"1O\" is not a user id"),
            ("user\r\n10\r\n\r\n\r\nfifteen\r\n", 5, "is not a user id"),
            ("sessionId\n3\n", 1, "\"sessionId\" is not a user id"),
            ("10,182\n", 1, "several columns"),
            ("userId,name\n10,Ann\n,Bob\n", 3, "is not a user id"),
            ("userId\n\n", 1, "no user ids"),
        ];
        for (text, line, cause) in faults {
            let fault = parse(text).unwrap_err();
            assert!(fault.0 == line && fault.1.contains(cause), "{text:?}: {fault:?}");
        }
    }
}
