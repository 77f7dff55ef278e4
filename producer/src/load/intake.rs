//! Gathers records into chunks for the workers, and counts the files they come from.

use std::ops::Range;
use std::sync::Arc;
use std::sync::mpsc::SyncSender;

use sparkify_runtime::{Shutdown, printable};
use sparkify_schemas::{Kind, Rejection};

use super::files::Files;
use super::origin::Origin;

const CHUNK_BYTES: usize = 4 << 20;
/// Bounds a chunk of tiny bad lines, each of which grows into a dead letter.
const CHUNK_ITEMS: usize = 20_000;

#[derive(Default)]
pub struct Chunk {
    pub number: usize,
    pub bytes: Vec<u8>,
    pub item_count: usize,
    pub stretches: Vec<Stretch>,
}

/// The items in a row that come from one file.
pub struct Stretch {
    pub origin: Arc<Origin>,
    pub items: Vec<Item>,
}

/// A record, by its places in the chunk's bytes.
pub struct Item {
    pub line: u64,
    pub original: Range<usize>,
    /// Where the JSON is, or why there is none.
    pub json: Result<Range<usize>, Box<Unusable>>,
}

/// A record that could not be made JSON.
pub struct Unusable {
    pub rejection: Rejection,
    /// Its whole size, of which only the start may have been kept.
    pub size: u64,
}

pub struct Intake {
    chunk: Chunk,
    workers: SyncSender<Chunk>,
    stops: [Shutdown; 2],
    is_stopped: bool,
    files: Files,
}

impl Intake {
    pub(super) fn new(workers: SyncSender<Chunk>, stops: [Shutdown; 2]) -> Intake {
        Intake { chunk: Chunk::default(), workers, stops, is_stopped: false, files: Files::default() }
    }

    /// Whether reading on is pointless, after a signal or a worker's failure.
    pub fn is_stopped(&self) -> bool {
        self.is_stopped
    }

    /// Notes that a file holds records, which makes it count as read.
    pub fn recognize(&mut self, origin: &Origin, kind: Kind) {
        if origin.kind.set(kind).is_ok() {
            self.files.read += 1;
        }
    }

    pub fn skip(&mut self, name: &str) {
        tracing::debug!("skipped {}", printable(name));
        self.files.skipped.push(name.into());
    }

    pub fn refuse(&mut self, name: &str, cause: &anyhow::Error) {
        // After a stop the reading was cut short, which is no fault of the file.
        if !self.is_stopped {
            let refusal = format!("{name}: {cause:#}");
            tracing::debug!("refused {}", printable(&refusal));
            self.files.refused.push(refusal);
        }
    }

    /// Adds a record that is JSON itself, or was `converted` to it.
    pub fn record(&mut self, origin: &Arc<Origin>, line: u64, original: &[u8], converted: Option<&[u8]>) {
        let original = self.keep(original);
        let json = converted.map_or(original.clone(), |json| self.keep(json));
        self.add(origin, Item { line, original, json: Ok(json) });
    }

    /// Adds a record that could not be made JSON, of which `prefix` is all or the start.
    pub fn reject(&mut self, origin: &Arc<Origin>, line: u64, prefix: &[u8], size: u64, rejection: Rejection) {
        let original = self.keep(prefix);
        self.add(origin, Item { line, original, json: Err(Box::new(Unusable { rejection, size })) });
    }

    fn keep(&mut self, bytes: &[u8]) -> Range<usize> {
        self.chunk.bytes.extend(bytes);
        self.chunk.bytes.len() - bytes.len()..self.chunk.bytes.len()
    }

    fn add(&mut self, origin: &Arc<Origin>, item: Item) {
        match self.chunk.stretches.last_mut() {
            Some(last) if Arc::ptr_eq(&last.origin, origin) => last.items.push(item),
            _ => self.chunk.stretches.push(Stretch { origin: origin.clone(), items: vec![item] }),
        }
        self.chunk.item_count += 1;
        if self.chunk.bytes.len() >= CHUNK_BYTES || self.chunk.item_count >= CHUNK_ITEMS {
            let bytes = Vec::with_capacity(CHUNK_BYTES + (64 << 10));
            let next = Chunk { number: self.chunk.number + 1, bytes, ..Chunk::default() };
            let full = std::mem::replace(&mut self.chunk, next);
            self.is_stopped = self.workers.send(full).is_err() || self.stops.iter().any(Shutdown::is_requested);
        }
    }

    pub(super) fn finish(self) -> Files {
        if self.chunk.item_count > 0 {
            self.workers.send(self.chunk).expect("the receiver outlives the intake");
        }
        self.files
    }
}
