//! Turns the rows of a CSV or TSV file into JSON in the log's own field names.

mod dialect;
mod evidence;
mod header;

use anyhow::Result;
use memchr::{memchr, memchr_iter, memchr2, memmem};
use sparkify_schemas::{Field, Reason, Rejection};

pub use self::dialect::Dialect;
use self::dialect::{Flaw, Row, Separator};
use self::evidence::{Evidence, Reading};
use self::header::{Header, Numbers, is_keyword};
use super::cut::{Cut, first_line};
use super::window::VIEW_BYTES;

const SEPARATORS: [u8; 4] = *b",\t;|";
/// How many bytes may be searched past the end of a row's first line, for each byte of the table.
const SEARCH_PER_BYTE: i64 = 8;

/// How tables are to be read.
#[derive(Clone, Copy)]
pub struct TableSettings {
    /// What `--dialect` says, if it was given.
    pub dialect: Option<Dialect>,
    /// Whether rows are sent as they are read, so that an ambiguous one cannot wait for later rows to settle it.
    pub is_live: bool,
}

pub struct Table {
    settings: TableSettings,
    separator: Separator,
    header: Header,
    evidence: Evidence,
    /// The present row as each dialect splits it, in the order of [`Dialect::ALL`].
    rows: [Row; Dialect::ALL.len()],
    /// How many more bytes may be searched for the ends of rows of several lines. With none left, a row is one line.
    ///
    /// A bad row costs only its first line, and the search starts again at the next. Without this allowance, a file in
    /// which every line opens a quote would take quadratic time.
    search_allowance: i64,
}

impl Table {
    /// `None` if `line` is no header of ours, and an error if it is one that lacks a column we need.
    pub fn with_header(line: &[u8], settings: TableSettings) -> Option<Result<Table>> {
        let separator = separator_of(line)?;
        let mut row = Row::default();
        row.split(line, true, separator, settings.dialect.unwrap_or(Dialect::Standard)).ok()?;
        let header = Header::of(&row)?;
        // Commas and semicolons are too common in text for a table to do without quotes.
        let has_quoting = matches!(separator.byte, b',' | b';') || line.contains(&b'"');
        let evidence = match settings.dialect {
            Some(dialect) => Evidence::new(&[dialect]),
            None if has_quoting => Evidence::new(&[Dialect::Standard, Dialect::Backslash]),
            None => Evidence::new(&Dialect::ALL),
        };
        let search_allowance = SEARCH_PER_BYTE * VIEW_BYTES as i64;
        Some(header.check().map(|()| Table {
            settings,
            separator,
            header,
            evidence,
            rows: Default::default(),
            search_allowance,
        }))
    }

    /// Cuts the row that starts `view`, at `line` of the file. Fails if the table proves to be ambiguous.
    pub fn cut(&mut self, view: &[u8], is_last: bool, line: u64, json: &mut Vec<u8>) -> Result<Cut> {
        let Some(first_line) = first_line(view, is_last).map(|end| &view[..end]) else { return Ok(Cut::Incomplete) };
        if first_line.is_empty() {
            return Ok(Cut::Gap(1));
        }
        let ahead = match self.search_allowance {
            1.. => Ahead { view, is_last, first_line },
            _ => Ahead::one_line(first_line),
        };
        let cut = self.cut_row(ahead, line, json)?;
        self.search_allowance += SEARCH_PER_BYTE * cut.length() as i64;
        Ok(cut)
    }

    /// Fails if the rows have left the dialect in doubt.
    pub fn finish(&self) -> Result<()> {
        self.evidence.expect_no_doubt()
    }

    fn cut_row(&mut self, ahead: Ahead, line: u64, json: &mut Vec<u8>) -> Result<Cut> {
        let favourite = self.evidence.favourite();
        let flaw = self.split(ahead, favourite).err();
        let row = self.row(favourite);
        match flaw {
            Some(Flaw::Unfinished) => return Ok(Cut::Incomplete),
            None if row.filled_width() == 0 => return Ok(Cut::Gap(row.length)),
            None if self.is_plausible(favourite) && self.all_read_alike(&ahead.view[..row.length]) => {
                return Ok(self.take(favourite, json));
            }
            None if self.adopt_header(favourite) => return Ok(Cut::Gap(self.row(favourite).length)),
            _ => {}
        }
        let mut fitting = Vec::new();
        for dialect in self.evidence.candidates().collect::<Vec<_>>() {
            match self.split(ahead, dialect) {
                Err(Flaw::Unfinished) => return Ok(Cut::Incomplete),
                Ok(()) if self.is_plausible(dialect) => fitting.push(dialect),
                _ => {}
            }
        }
        let Some(chosen) = self.evidence.choose(line, |dialect| fitting.contains(&dialect))? else {
            return Ok(self.reject(ahead.first_line, flaw));
        };
        let evidence = self.evidence.with_row(line, |dialect| match fitting.contains(&dialect) {
            true => self.compare(chosen, dialect, ahead.view),
            false => Reading::Misfit,
        });
        if self.settings.is_live {
            evidence.expect_no_doubt()?;
        }
        self.evidence = evidence;
        Ok(self.take(chosen, json))
    }

    fn row(&self, dialect: Dialect) -> &Row {
        &self.rows[dialect as usize]
    }

    fn split(&mut self, ahead: Ahead, dialect: Dialect) -> Result<(), Flaw> {
        let row = &mut self.rows[dialect as usize];
        let outcome = match row.split(ahead.view, ahead.is_last, self.separator, dialect) {
            Err(Flaw::Unfinished) if ahead.view.len() < VIEW_BYTES => return Err(Flaw::Unfinished),
            Err(Flaw::Unfinished) => Err(Flaw::UnclosedQuote),
            outcome => outcome,
        };
        if row.length <= ahead.first_line.len() {
            return outcome;
        }
        self.search_allowance -= (row.length - ahead.first_line.len()) as i64;
        // A stray quote draws in the following rows, up to the next quote.
        let is_whole_row = |line: &&[u8]| memchr_iter(self.separator.byte, line).count() + 1 >= self.header.width;
        let whole_rows = ahead.view[..row.length].split(|&byte| byte == b'\n').filter(is_whole_row).count();
        if outcome.is_err() || whole_rows > 1 { Err(Flaw::UnclosedQuote) } else { Ok(()) }
    }

    /// Whether a writer of `dialect` could have written the row, as that dialect splits it.
    fn is_plausible(&self, dialect: Dialect) -> bool {
        let row = self.row(dialect);
        if !self.header.fits(row) {
            return false;
        }
        if dialect.has_quoting() || self.settings.dialect.is_some() {
            return true;
        }
        let mut cells = self.header.fields.iter().zip(row.cells());
        !row.has_needless_escape && !cells.any(|(field, cell)| was_quoted_by_its_writer(*field, cell))
    }

    /// Whether the row has nothing that the candidates could disagree on, which spares splitting it for each.
    fn all_read_alike(&self, row: &[u8]) -> bool {
        if self.evidence.candidates().count() == 1 || memchr2(b'"', b'\\', row).is_none() {
            return true;
        }
        self.evidence.candidates().all(Dialect::has_quoting)
            && memchr(b'\\', row).is_none()
            && memmem::find(row, b"\"\"").is_none()
    }

    /// How `other` reads the row that is taken in the `chosen` dialect.
    fn compare(&self, chosen: Dialect, other: Dialect, view: &[u8]) -> Reading {
        let (taken, alternative) = (self.row(chosen), self.row(other));
        if alternative.length < taken.length {
            // It would leave the row's other lines as scraps.
            return Reading::Misfit;
        }
        if alternative.length == taken.length && self.header.known_cells(taken).eq(self.header.known_cells(alternative))
        {
            return Reading::Same;
        }
        // A path such as `"\\host\share"` is no reason to doubt a standard file, but an escaped separator is.
        let escapes_separator = memmem::find(&view[..taken.length], &[b'\\', self.separator.byte]).is_some();
        if other == Dialect::Backslash && !escapes_separator { Reading::FarFetched } else { Reading::Different }
    }

    /// Takes a row that fits, as a record or as a new header.
    fn take(&mut self, dialect: Dialect, json: &mut Vec<u8>) -> Cut {
        let length = self.row(dialect).length;
        match self.header.convert(self.row(dialect), self.separator.byte, json) {
            Some(Numbers::Seen) => Cut::Converted(length),
            _ if self.adopt_header(dialect) => Cut::Gap(length),
            Some(Numbers::Absent) => Cut::Converted(length),
            None => Cut::Bad(length, Rejection::new(Reason::Malformed, "not UTF-8: save the file as \"CSV UTF-8\"")),
        }
    }

    /// Files that were joined repeat their header, not always with the same columns. Returns whether the row is one.
    fn adopt_header(&mut self, dialect: Dialect) -> bool {
        let Some(header) = Header::of(self.row(dialect)) else { return false };
        let is_usable = header.fields.contains(&Some(Field::Ts)) || header.fields.contains(&Some(Field::SongId));
        if is_usable {
            self.header = header;
        }
        is_usable
    }

    /// Rejects only the row's first line, since a stray quote may have drawn good rows into it.
    fn reject(&mut self, first_line: &[u8], flaw: Option<Flaw>) -> Cut {
        let favourite = self.evidence.favourite();
        let row = self.row(favourite);
        let mut detail = match flaw {
            Some(Flaw::TextAfterQuote) => "text follows the quote that closes a cell".to_owned(),
            Some(Flaw::UnclosedQuote | Flaw::Unfinished) => "a quote is never closed".to_owned(),
            None if self.header.fits(row) => "the row's quotes or backslashes are unlike those before it".to_owned(),
            None => {
                format!(
                    "the row does not fit the header: {} cells, not {}",
                    row.cells().len(),
                    self.header.fields.len()
                )
            }
        };
        let reads_it = |&dialect: &Dialect| {
            self.split(Ahead::one_line(first_line), dialect).is_ok() && self.header.fits(self.row(dialect))
        };
        if let Some(dialect) = Dialect::ALL.into_iter().find(reads_it) {
            detail += &format!("; pass {}", dialect.advice());
        }
        Cut::Bad(first_line.len(), Rejection::new(Reason::Malformed, detail))
    }
}

/// The text in which a row is looked for.
#[derive(Clone, Copy)]
struct Ahead<'a> {
    view: &'a [u8],
    is_last: bool,
    first_line: &'a [u8],
}

impl<'a> Ahead<'a> {
    fn one_line(line: &'a [u8]) -> Self {
        Ahead { view: line, is_last: true, first_line: line }
    }
}

/// The separator that a header line has most of, if it has any.
fn separator_of(line: &[u8]) -> Option<Separator> {
    let count = |byte| memchr_iter(byte, line).count();
    // Of equals, `max_by_key` takes the last.
    let byte = SEPARATORS.into_iter().rev().max_by_key(|&byte| count(byte)).filter(|&byte| count(byte) > 0)?;
    let spaced = memmem::find_iter(line, &[byte, b' ']).count();
    Some(Separator { byte, has_space_after: 2 * spaced > count(byte) })
}

/// Whether the quotes around a cell are surely not its text. Those around a title or a name may be, but not a number's.
fn was_quoted_by_its_writer(field: Option<Field>, cell: &[u8]) -> bool {
    if !matches!(cell, [b'"', .., b'"']) {
        return false;
    }
    let has_escaped_quote = memmem::find(cell, b"\"\"").is_some() || memmem::find(cell, b"\\\"").is_some();
    let is_never_in_quotes = |field: Field| {
        let is_place_or_id = matches!(field, Field::Location | Field::ArtistLocation | Field::SongId | Field::ArtistId);
        field.is_number() || is_keyword(field) || is_place_or_id
    };
    has_escaped_quote || field.is_some_and(is_never_in_quotes)
}
