//! Finds where each JSON object ends, whether they stand one a line, in an array, indented or run together.
//!
//! serde_json cannot do this part: it has no way to go on after a damaged record, nor to bound one's size.

use memchr::{memchr2, memchr3};
use sparkify_schemas::{Reason, Rejection};

use super::cut::{BOM, Cut, first_line};
use super::window::VIEW_BYTES;

const MAX_DEPTH: u32 = 128;
/// What stands before each record of a JSON text sequence (RFC 7464).
const RECORD_SEPARATOR: u8 = 0x1e;

#[derive(Default)]
pub struct Objects {
    pub in_array: bool,
    /// Among JSON lines, an array is a bad line rather than a list of records.
    has_lines: bool,
    /// Whether the present line was found to be longer than a view.
    in_endless_line: bool,
}

impl Objects {
    pub fn cut(&mut self, view: &[u8], is_last: bool, converted: &mut Vec<u8>) -> Cut {
        match view[0] {
            b'\n' | b'\r' => {
                self.in_endless_line = false;
                Cut::Gap(1)
            }
            b' ' | b'\t' | b',' | RECORD_SEPARATOR => Cut::Gap(1),
            b'{' => {
                self.has_lines |= !self.in_array;
                self.object(view, is_last, converted)
            }
            b']' if self.in_array => {
                self.in_array = false;
                Cut::Gap(1)
            }
            _ if self.in_array => other_element(view, is_last),
            b'[' if !self.has_lines && may_list_records(&view[1..]) => {
                self.in_array = true;
                Cut::Gap(1)
            }
            _ => whole_line(view, is_last),
        }
    }

    fn object(&mut self, view: &[u8], is_last: bool, converted: &mut Vec<u8>) -> Cut {
        // The usual case needs no scan: a line with one opening brace, and a closing one at its end.
        if let Some(end) = memchr3(b'\n', b'\r', b'{', &view[1..]).map(|end| end + 1)
            && view[end] != b'{'
            && let line @ [.., b'}'] = view[..end].trim_ascii_end()
        {
            return Cut::Verbatim(if self.in_array { line.len() } else { end });
        }
        let (end, ending) = match Scanner::default().feed(view) {
            Some(scanned) => scanned,
            None if is_last => (view.len(), Ending::Broken),
            None => return Cut::Incomplete,
        };
        if ending == Ending::Closed && (self.in_array || may_follow_record(&view[end..])) {
            return on_one_line(&view[..end], converted);
        }
        let Some(length) = self.damaged_length(view, is_last, end) else { return Cut::Incomplete };
        if ending == Ending::TooDeep {
            let detail = format!("nested past the limit of {MAX_DEPTH} levels");
            return Cut::Bad(length, Rejection::new(Reason::TooLarge, detail));
        }
        // Validation will say what is wrong with it.
        Cut::Verbatim(length)
    }

    /// How much is lost with a record in which the scanner stopped at `fault`.
    fn damaged_length(&mut self, view: &[u8], is_last: bool, fault: usize) -> Option<usize> {
        // Searching such a line for its end again at each damaged record would take quadratic time.
        if self.in_endless_line {
            return Some(fault);
        }
        let length = damaged_lines(view, is_last);
        self.in_endless_line = length.is_none() && view.len() == VIEW_BYTES;
        if self.in_endless_line { Some(fault) } else { length }
    }
}

/// Joins the lines of an indented object.
fn on_one_line(object: &[u8], converted: &mut Vec<u8>) -> Cut {
    if memchr2(b'\n', b'\r', object).is_none() {
        return Cut::Verbatim(object.len());
    }
    converted.clear();
    for line in object.split(|&byte| matches!(byte, b'\n' | b'\r')) {
        converted.extend(line.trim_ascii());
        converted.push(b' ');
    }
    converted.pop();
    Cut::Converted(object.len())
}

/// Takes an element of an array that is no object, up to the next object, the array's end or the line's.
fn other_element(view: &[u8], is_last: bool) -> Cut {
    match memchr3(b'{', b']', b'\n', view) {
        Some(end) if view[0] == b'[' && view[end] == b']' => Cut::Verbatim(end + 1),
        Some(end) => Cut::Verbatim(without_separators(&view[..end]).len().max(1)),
        None => whole_line(view, is_last),
    }
}

fn whole_line(view: &[u8], is_last: bool) -> Cut {
    first_line(view, is_last).map_or(Cut::Incomplete, Cut::Verbatim)
}

/// Whether what follows a `[` is an object, a `null`, the closing bracket or nothing yet.
fn may_list_records(rest: &[u8]) -> bool {
    matches!(rest.trim_ascii_start(), [] | [b'{' | b']' | b'n', ..])
}

/// Whether `rest` starts with the line's end or with the next record.
fn may_follow_record(rest: &[u8]) -> bool {
    let next = rest.iter().find(|byte| !b" \t,".contains(byte));
    next.is_none_or(|&byte| matches!(byte, b'\n' | b'\r' | b'{') || byte == BOM[0])
}

fn without_separators(text: &[u8]) -> &[u8] {
    let text = text.trim_ascii_end();
    text.strip_suffix(b",").unwrap_or(text)
}

/// The length of a damaged record: its line or, if it is an indented one, all up to the next record.
fn damaged_lines(view: &[u8], is_last: bool) -> Option<usize> {
    let mut end = first_line(view, is_last)?;
    if view[..end].trim_ascii_end() != b"{" {
        return Some(end);
    }
    loop {
        let rest = view[end..].trim_ascii_start();
        match rest {
            [] if !is_last => return None,
            [] | [b'{' | b']', ..] => return Some(end),
            _ => end = view.len() - rest.len() + first_line(rest, is_last)?,
        }
    }
}

#[derive(PartialEq)]
pub enum Ending {
    Closed,
    Broken,
    TooDeep,
}

/// Follows strings and brackets from an object's opening brace, over any number of slices.
#[derive(Default)]
pub struct Scanner {
    depth: u32,
    in_string: bool,
    escaped: bool,
    after_value: bool,
}

impl Scanner {
    /// Where in `bytes` the object ends, and how.
    pub fn feed(&mut self, bytes: &[u8]) -> Option<(usize, Ending)> {
        for (index, &byte) in bytes.iter().enumerate() {
            if self.in_string {
                match byte {
                    b'\n' | b'\r' => return Some((index, Ending::Broken)),
                    _ if self.escaped => self.escaped = false,
                    b'\\' => self.escaped = true,
                    b'"' => self.in_string = false,
                    _ => {}
                }
                continue;
            }
            match byte {
                b' ' | b'\t' | b'\n' | b'\r' => continue,
                b'"' => self.in_string = true,
                // The next record has begun, so this one was cut short.
                b'{' | b'[' if self.after_value => return Some((index, Ending::Broken)),
                b'{' | b'[' if self.depth == MAX_DEPTH => return Some((index, Ending::TooDeep)),
                b'{' | b'[' => self.depth += 1,
                b'}' | b']' if self.depth == 1 => return Some((index + 1, Ending::Closed)),
                b'}' | b']' => self.depth -= 1,
                _ => {}
            }
            self.after_value = !matches!(byte, b':' | b',' | b'[');
        }
        None
    }
}
