//! The ways in which tables protect a separator, a quote or a line end within a cell, and how each splits a row.

use std::ops::Range;

use memchr::{memchr, memchr2, memchr3};

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Dialect {
    /// Cells may be quoted, and "" is a quote within one (Excel, pandas)
    Standard,
    /// Cells may be quoted, and \" is a quote within one (Spark)
    Backslash,
    /// Quotes and backslashes are text (plain TSV, Hive)
    Unquoted,
    /// Quotes are text, and a backslash escapes what follows (Postgres's COPY, MySQL, Redshift's ESCAPE)
    Escaped,
}

impl Dialect {
    pub const ALL: [Dialect; 4] = [Dialect::Standard, Dialect::Backslash, Dialect::Unquoted, Dialect::Escaped];

    /// The flag that chooses it, and when to.
    pub fn advice(self) -> &'static str {
        match self {
            Dialect::Standard => "--dialect standard if quotes enclose cells and backslashes are text",
            Dialect::Backslash => "--dialect backslash if quotes enclose cells and a backslash escapes within them",
            Dialect::Unquoted => "--dialect unquoted if quotes and backslashes are text",
            Dialect::Escaped => "--dialect escaped if quotes are text and a backslash escapes",
        }
    }

    pub fn has_quoting(self) -> bool {
        matches!(self, Dialect::Standard | Dialect::Backslash)
    }
}

/// What stands between two cells.
#[derive(Clone, Copy)]
pub struct Separator {
    pub byte: u8,
    pub has_space_after: bool,
}

/// Why some text is no row.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Flaw {
    /// The text ends before the row does, and more may follow.
    Unfinished,
    UnclosedQuote,
    TextAfterQuote,
}

/// One row's cells. It is filled again for each row, to keep its buffers.
#[derive(Default)]
pub struct Row {
    text: Vec<u8>,
    cells: Vec<Range<usize>>,
    /// How many bytes were read: the row without its line end, or all up to its flaw.
    pub length: usize,
    /// Whether a backslash stood before a character that no writer escapes, as in `AC\DC`.
    pub has_needless_escape: bool,
}

impl Row {
    pub fn cells(&self) -> impl ExactSizeIterator<Item = &[u8]> + DoubleEndedIterator {
        self.cells.iter().map(|cell| &self.text[cell.clone()])
    }

    /// How many cells there are up to the last that is not blank.
    pub fn filled_width(&self) -> usize {
        self.cells().rposition(|cell| !cell.trim_ascii().is_empty()).map_or(0, |last| last + 1)
    }

    /// Splits the first row of `view`. If the view `is_last`, its end also ends a row.
    pub fn split(&mut self, view: &[u8], is_last: bool, separator: Separator, dialect: Dialect) -> Result<(), Flaw> {
        self.text.clear();
        self.cells.clear();
        self.length = 0;
        self.has_needless_escape = false;
        let outcome = self.take_cells(view, separator, dialect);
        if self.length == view.len() && !is_last { Err(Flaw::Unfinished) } else { outcome }
    }

    fn take_cells(&mut self, view: &[u8], separator: Separator, dialect: Dialect) -> Result<(), Flaw> {
        loop {
            let start = self.text.len();
            if dialect.has_quoting() && self.skip(view, b'"') {
                self.take_quoted(view, separator.byte, dialect)?;
            } else if dialect == Dialect::Escaped {
                self.take_escaped(view, separator.byte);
            } else {
                self.take_until(view, memchr3(separator.byte, b'\n', b'\r', &view[self.length..]));
            }
            self.cells.push(start..self.text.len());
            if !self.skip(view, separator.byte) {
                let is_line_end = matches!(view.get(self.length), None | Some(b'\n' | b'\r'));
                return if is_line_end { Ok(()) } else { Err(Flaw::TextAfterQuote) };
            }
            if separator.has_space_after {
                self.skip(view, b' ');
            }
        }
    }

    /// Takes what follows an opening quote.
    fn take_quoted(&mut self, view: &[u8], separator: u8, dialect: Dialect) -> Result<(), Flaw> {
        loop {
            let rest = &view[self.length..];
            let mark = if dialect == Dialect::Backslash { memchr2(b'"', b'\\', rest) } else { memchr(b'"', rest) };
            self.take_until(view, mark);
            match view[self.length..] {
                [] => return Err(Flaw::UnclosedQuote),
                [b'\\', next, ..] if next == separator || b"\"\\\n\r".contains(&next) => self.take_as(2, next),
                [b'\\', ..] => self.take_as(1, b'\\'),
                [b'"', b'"', ..] if dialect == Dialect::Standard => self.take_as(2, b'"'),
                _ => break,
            }
        }
        self.skip(view, b'"');
        while self.skip(view, b' ') {}
        Ok(())
    }

    fn take_escaped(&mut self, view: &[u8], separator: u8) {
        let ends_cell = |byte: u8| byte == separator || byte == b'\n' || byte == b'\r';
        // `\N` is the mark of null, which is read later as in every dialect.
        if let [b'\\', b'N', rest @ ..] = &view[self.length..]
            && rest.first().is_none_or(|&next| ends_cell(next))
        {
            return self.take_until(view, Some(2));
        }
        loop {
            match view[self.length..] {
                [b'\\', next, ..] => {
                    let control = control_character(next);
                    self.has_needless_escape |= control.is_none() && next != b'\\' && !ends_cell(next);
                    self.take_as(2, control.unwrap_or(next));
                }
                [byte, ..] if !ends_cell(byte) => self.take_as(1, byte),
                _ => return,
            }
        }
    }

    /// Takes the next `count` bytes as they are, or all the rest.
    fn take_until(&mut self, view: &[u8], count: Option<usize>) {
        let end = count.map_or(view.len(), |count| self.length + count);
        self.text.extend_from_slice(&view[self.length..end]);
        self.length = end;
    }

    /// Takes the next `count` bytes as one `byte`.
    fn take_as(&mut self, count: usize, byte: u8) {
        self.text.push(byte);
        self.length += count;
    }

    /// Passes over `byte` if it comes next, and returns whether it did.
    fn skip(&mut self, view: &[u8], byte: u8) -> bool {
        let is_next = view.get(self.length) == Some(&byte);
        self.length += usize::from(is_next);
        is_next
    }
}

/// What a backslash and `letter` stand for in the exports of Postgres and MySQL.
fn control_character(letter: u8) -> Option<u8> {
    match letter {
        b'0' => Some(0),
        b'b' => Some(0x08),
        b't' => Some(b'\t'),
        b'n' => Some(b'\n'),
        b'v' => Some(0x0b),
        b'f' => Some(0x0c),
        b'r' => Some(b'\r'),
        _ => None,
    }
}
