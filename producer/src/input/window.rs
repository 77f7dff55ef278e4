//! A view of a stream that always reaches further ahead than the longest record.

use std::io::{self, Read};

use sparkify_runtime::DeadLetter;

/// The longest line or record. With its key it fits the 1 MB that Kafka allows by default.
pub const MAX_RECORD_BYTES: usize = DeadLetter::MAX_BYTES;
/// The longest record and its line end.
pub const VIEW_BYTES: usize = MAX_RECORD_BYTES + 2;
const REFILL_BYTES: u64 = 3 << 20;

pub struct Window<'a> {
    reader: &'a mut dyn Read,
    buffer: Vec<u8>,
    start: usize,
    has_ended: bool,
}

impl<'a> Window<'a> {
    pub fn new(reader: &'a mut dyn Read) -> Self {
        Window { reader, buffer: Vec::with_capacity(8192), start: 0, has_ended: false }
    }

    /// The bytes ahead. There are [`VIEW_BYTES`] of them, unless the stream ends sooner.
    pub fn view(&mut self) -> io::Result<&[u8]> {
        if !self.has_ended && self.buffer.len() - self.start < VIEW_BYTES {
            self.buffer.drain(..self.start);
            self.start = 0;
            let added = self.reader.take(REFILL_BYTES).read_to_end(&mut self.buffer)?;
            self.has_ended = (added as u64) < REFILL_BYTES;
        }
        Ok(&self.buffer[self.start..self.buffer.len().min(self.start + VIEW_BYTES)])
    }

    /// Moves on, and returns what was passed.
    pub fn advance(&mut self, bytes: usize) -> &[u8] {
        self.start += bytes;
        &self.buffer[self.start - bytes..self.start]
    }
}
