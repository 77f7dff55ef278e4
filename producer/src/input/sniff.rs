//! Tells JSON from a table by the start of a file, or says what else the file is.

use anyhow::{Result, bail};

use super::cut::Cut;
use super::json::Objects;
use super::table::{Table, TableSettings};

/// A file that is still growing is not refused before it has this many bytes.
const MIN_REFUSED_BYTES: usize = 4096;
/// How many lines of title and notes may stand above the data.
const MAX_PREAMBLE_LINES: usize = 50;

const OTHER_FORMATS: &[(&[u8], &str)] = &[
    (b"version https://git-lfs", "a Git LFS pointer instead of the file; run `git lfs pull`"),
    (b"PAR1", "Parquet; export it as JSON lines or CSV"),
    (b"Obj\x01", "Avro; export it as JSON lines or CSV"),
    (b"SQLite format", "an SQLite database; export it as JSON lines or CSV"),
    (b"\xd0\xcf\x11\xe0", "an Excel workbook; save it as CSV"),
    (b"%PDF", "a PDF document"),
    (b"BZh", "a bzip2 archive; unpack it first"),
    (b"\xfd7zXZ", "an xz archive; unpack it first"),
    (b"7z\xbc\xaf", "a 7-Zip archive; unpack it first"),
    (b"Rar!\x1a", "a RAR archive; unpack it first"),
];

pub enum Format {
    Json(Objects),
    Table(Box<Table>),
}

impl Format {
    /// Says what `view` starts with, at `line` of the file. A record that is not JSON itself is `converted`.
    pub fn cut(&mut self, view: &[u8], is_last: bool, line: u64, converted: &mut Vec<u8>) -> Result<Cut> {
        match self {
            Format::Json(objects) => Ok(objects.cut(view, is_last, converted)),
            Format::Table(table) => table.cut(view, is_last, line, converted),
        }
    }
}

/// The format, and how many bytes precede its first record. `None` asks for more, unless `head` `is_enough`.
pub fn format(head: &[u8], is_enough: bool, tables: TableSettings) -> Result<Option<(Format, usize)>> {
    let json = || Ok(Some((Format::Json(Objects::default()), 0)));
    let text = head.trim_ascii_start();
    let is_utf16_brace = text.starts_with(b"{\0");
    if text.starts_with(b"{") && !is_utf16_brace {
        return json();
    }
    if let Some((_, what)) = OTHER_FORMATS.iter().find(|(mark, _)| head.starts_with(mark)) {
        bail!("found {what}");
    }
    let start = lowercase_start(text);
    if start.starts_with('<') && (start.contains("<html") || start.contains("<!doctype html")) {
        bail!("found a web page (HTML), such as a sign-in page saved in place of the download");
    }
    let mut has_objects = text.starts_with(b"[");
    let mut refusal = None;
    let mut offset = 0;
    // A line that ends in CR LF comes in two pieces.
    for line in head.split_inclusive(|&byte| matches!(byte, b'\n' | b'\r')).take(2 * MAX_PREAMBLE_LINES) {
        if !is_enough && !matches!(line.last(), Some(b'\n' | b'\r')) {
            break;
        }
        offset += line.len();
        let opening = line.trim_ascii_start();
        if opening.starts_with(b"{\"") || opening.starts_with(b"[{") || opening.trim_ascii_end() == b"{" {
            has_objects = true;
            break;
        }
        match Table::with_header(line, tables) {
            Some(Ok(table)) => return Ok(Some((Format::Table(Box::new(table)), offset))),
            Some(Err(cause)) => refusal = refusal.or(Some(cause)),
            None => {}
        }
    }
    match refusal {
        Some(cause) => Err(cause),
        None if has_objects => json(),
        None if !is_enough && head.len() < MIN_REFUSED_BYTES => Ok(None),
        None => bail!("found {}", describe(text)),
    }
}

/// Says what text is that has neither JSON nor a header.
fn describe(text: &[u8]) -> String {
    let start = lowercase_start(text);
    let separators = start.lines().next().unwrap_or_default().matches([',', '\t', ';', '|']).count();
    if matches!(text, [1..=255, 0, ..]) {
        "binary data, or UTF-16 with no byte-order mark; save it as UTF-8".into()
    } else if start.contains('\0') {
        "binary data".into()
    } else if start.starts_with('<') {
        format!("HTML or XML: {}", excerpt(text))
    } else if separators >= 3 {
        format!("a table with no header row that names `ts` or `song_id`; it starts {}", excerpt(text))
    } else {
        format!("text that is neither JSON nor a table with a header; it starts {}", excerpt(text))
    }
}

fn lowercase_start(text: &[u8]) -> String {
    String::from_utf8_lossy(&text[..text.len().min(1024)]).to_lowercase()
}

/// The first few words, in quotes.
pub fn excerpt(text: &[u8]) -> String {
    let start = String::from_utf8_lossy(&text[..text.len().min(60)]);
    let line = start.lines().next().unwrap_or_default();
    format!("`{line}{}`", if line.len() < text.trim_ascii_end().len() { "…" } else { "" })
}
