//! What the readers of JSON and of tables say about the text ahead of them.

use memchr::memchr2;
use sparkify_schemas::Rejection;

pub const BOM: &[u8] = "\u{feff}".as_bytes();

/// What the bytes at the start of a view are, and how many.
pub enum Cut {
    /// Nothing that matters, such as a line end or a header.
    Gap(usize),
    /// A record to be taken as it stands.
    Verbatim(usize),
    /// A record, whose JSON has been written out.
    Converted(usize),
    Bad(usize, Rejection),
    /// The view ends before the record does.
    Incomplete,
}

impl Cut {
    pub fn length(&self) -> usize {
        match *self {
            Cut::Gap(length) | Cut::Verbatim(length) | Cut::Converted(length) | Cut::Bad(length, _) => length,
            Cut::Incomplete => 0,
        }
    }
}

/// The length of the view's first line, without its line end. `None` if the line may go on past the view.
pub fn first_line(view: &[u8], is_last: bool) -> Option<usize> {
    memchr2(b'\n', b'\r', view).or(is_last.then_some(view.len()))
}
