//! Cuts one file's text into records, and can go on from where it stopped when the file grows.

use std::io::Read;
use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use memchr::{memchr, memchr_iter};
use sparkify_runtime::grouped;
use sparkify_schemas::{Reason, Rejection};

use super::cut::{BOM, Cut};
use super::json::Scanner;
use super::litter::may_be_litter;
use super::recognize;
use super::sniff::{self, Format};
use super::table::TableSettings;
use super::window::{MAX_RECORD_BYTES, VIEW_BYTES, Window};
use crate::load::{Intake, Origin};

/// A place in a file, with what has been learned of the file so far.
pub struct Text {
    origin: Arc<Origin>,
    tables: TableSettings,
    format: Option<Format>,
    pub offset: u64,
    line: u64,
    line_end: u8,
    /// Why the first record is no event or song, in case none turns out to be.
    first_doubt: Option<String>,
    is_reported_as_skipped: bool,
}

impl Text {
    pub fn new(origin: Origin, tables: TableSettings) -> Text {
        Text {
            origin: Arc::new(origin),
            tables,
            format: None,
            offset: 0,
            line: 1,
            line_end: b'\n',
            first_doubt: None,
            is_reported_as_skipped: false,
        }
    }

    /// Reads what follows `self.offset`. If the file `may_grow`, an unfinished record is left for the next call.
    pub fn read(&mut self, reader: &mut dyn Read, may_grow: bool, intake: &mut Intake) -> Result<()> {
        let mut window = Window::new(reader);
        let mut converted = Vec::new();
        loop {
            ensure!(!intake.is_stopped(), "stopped");
            let view = window.view()?;
            let is_full = view.len() == VIEW_BYTES;
            let is_last = !is_full && !may_grow;
            let cut = if view.is_empty() {
                break;
            } else if view.starts_with(BOM) {
                Cut::Gap(BOM.len())
            } else if let Some(format) = &mut self.format {
                format.cut(view, is_last, self.line, &mut converted)?
            } else if let blank @ 1.. = blank_lines(view) {
                Cut::Gap(blank)
            } else if self.is_litter(view, is_last) {
                self.skip(intake);
                break;
            } else {
                self.identify(view, is_last || is_full)?
            };
            let original = &view[..cut.length()];
            let length = original.len();
            match cut {
                Cut::Gap(_) => {}
                Cut::Verbatim(_) => self.take(original, None, intake),
                Cut::Converted(_) => self.take(original, Some(&converted), intake),
                Cut::Bad(_, rejection) => self.reject(self.line, original, length as u64, rejection, intake),
                Cut::Incomplete if is_full => self.pass_oversized(&mut window, intake)?,
                Cut::Incomplete => break,
            }
            self.advance(&mut window, length);
        }
        if !may_grow {
            self.check_end(intake)?;
        }
        let has_records = self.origin.kind.get().is_some();
        match self.first_doubt.take() {
            Some(doubt) if !has_records => bail!("found no events or songs; {doubt}"),
            None if !has_records && !may_grow => self.skip(intake),
            _ => {}
        }
        Ok(())
    }

    fn check_end(&mut self, intake: &mut Intake) -> Result<()> {
        match &self.format {
            Some(Format::Table(table)) => table.finish()?,
            Some(Format::Json(objects)) if objects.in_array => {
                let cut_short =
                    Rejection::new(Reason::Malformed, "the array has no closing `]`: the file is cut short");
                self.reject(self.line, b"", 0, cut_short, intake);
            }
            _ => {}
        }
        Ok(())
    }

    fn is_litter(&self, head: &[u8], is_last: bool) -> bool {
        may_be_litter(&self.origin.name) && !recognize::holds_records(head, is_last, &self.origin, self.tables)
    }

    fn skip(&mut self, intake: &mut Intake) {
        if !self.is_reported_as_skipped {
            intake.skip(&self.origin.name);
            self.is_reported_as_skipped = true;
        }
    }

    /// Learns the file's format and line end from its `head`, and cuts what precedes the first record.
    fn identify(&mut self, head: &[u8], is_enough: bool) -> Result<Cut> {
        // A CR at the very end may yet be followed by its LF.
        if memchr(b'\n', head).is_none() && memchr(b'\r', &head[..head.len() - 1]).is_some() {
            self.line_end = b'\r';
        }
        let Some((format, preamble)) = sniff::format(head, is_enough, self.tables)? else { return Ok(Cut::Incomplete) };
        self.format = Some(format);
        Ok(Cut::Gap(preamble))
    }

    fn advance(&mut self, window: &mut Window, bytes: usize) {
        self.offset += bytes as u64;
        self.line += memchr_iter(self.line_end, window.advance(bytes)).count() as u64;
    }

    fn take(&mut self, original: &[u8], converted: Option<&[u8]>, intake: &mut Intake) {
        let json = converted.unwrap_or(original);
        if json.len() > MAX_RECORD_BYTES {
            return self.reject(self.line, original, original.len() as u64, too_large(json.len() as u64), intake);
        }
        if self.origin.kind.get().is_none() {
            match recognize::record(json, &self.origin) {
                Ok(kind) => intake.recognize(&self.origin, kind),
                Err(doubt) => self.doubt(self.line, &doubt),
            }
        }
        intake.record(&self.origin, self.line, original, converted);
    }

    fn reject(&mut self, line: u64, prefix: &[u8], size: u64, rejection: Rejection, intake: &mut Intake) {
        self.doubt(line, &rejection.detail);
        intake.reject(&self.origin, line, prefix, size, rejection);
    }

    fn doubt(&mut self, line: u64, doubt: &str) {
        self.first_doubt.get_or_insert_with(|| format!("line {line}: {doubt}"));
    }

    /// Rejects a record that is longer than the view, keeping only its start in memory.
    fn pass_oversized(&mut self, window: &mut Window, intake: &mut Intake) -> Result<()> {
        let (line, start, prefix) = (self.line, self.offset, window.view()?.to_vec());
        let is_object = matches!(self.format, Some(Format::Json(_))) && prefix[0] == b'{';
        let mut scanner = is_object.then(Scanner::default);
        loop {
            let view = window.view()?;
            let end = match &mut scanner {
                Some(scanner) => scanner.feed(view).map(|(end, _)| end),
                None => memchr(self.line_end, view),
            };
            let length = end.unwrap_or(view.len());
            self.advance(window, length);
            if end.is_some() || length == 0 || intake.is_stopped() {
                let size = self.offset - start;
                self.reject(line, &prefix[..prefix.len().min(size as usize)], size, too_large(size), intake);
                return Ok(());
            }
        }
    }
}

fn too_large(size: u64) -> Rejection {
    let limit = grouped(MAX_RECORD_BYTES as u64);
    Rejection::new(Reason::TooLarge, format!("the record is past the limit of {limit} bytes: it has {}", grouped(size)))
}

/// The length of the empty lines that `view` starts with, or of all of it if it is blank.
fn blank_lines(view: &[u8]) -> usize {
    let blank = view.len() - view.trim_ascii_start().len();
    let ends_a_line = matches!(view[..blank].last(), Some(b'\n' | b'\r'));
    if ends_a_line || blank == view.len() { blank } else { 0 }
}
