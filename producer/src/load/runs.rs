//! Sorted runs of records, in memory while they are few and then in one temporary file, and their merge.

use std::cmp::Reverse;
use std::collections::binary_heap::PeekMut;
use std::collections::{BTreeMap, BinaryHeap};
use std::fs::File;
use std::io::{self, BufRead, BufReader, Cursor, Read};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::{Arc, Mutex, MutexGuard};

use anyhow::{Context, Result};

use super::outgoing::{Outgoing, Rank, read_rank, read_rest};

const IN_MEMORY_BYTES: usize = 24 << 20;
/// Shared among the runs during a merge.
const BUFFER_BYTES: usize = 32 << 20;

#[derive(Default)]
pub struct Runs(Mutex<Shelf>);

#[derive(Default)]
struct Shelf {
    /// By the number of the chunk that each was made from.
    runs: BTreeMap<usize, Run>,
    bytes_in_memory: usize,
    file: Option<Arc<File>>,
    file_length: u64,
}

#[derive(Clone)]
struct Run {
    first_rank: Rank,
    storage: Storage,
}

/// Where a run's bytes are. Reading a clone goes through them from the start.
#[derive(Clone)]
enum Storage {
    Memory(Cursor<Arc<[u8]>>),
    Disk { file: Arc<File>, unread: Range<u64> },
}

impl Runs {
    pub(super) fn add(&self, number: usize, first_rank: Rank, bytes: &[u8]) -> Result<()> {
        let storage = self.store(bytes).with_context(|| {
            format!("cannot sort in {}; set TMPDIR to a folder with room for the input", std::env::temp_dir().display())
        })?;
        self.shelf().runs.insert(number, Run { first_rank, storage });
        Ok(())
    }

    fn store(&self, bytes: &[u8]) -> io::Result<Storage> {
        let storage = self.shelf().make_room(bytes)?;
        // The lock is free by now, so workers write side by side.
        if let Storage::Disk { file, unread } = &storage {
            file.write_all_at(bytes, unread.start)?;
        }
        Ok(storage)
    }

    /// Starts a pass over all records, in order.
    pub fn merge(&self) -> Merge {
        let runs: Vec<_> = self.shelf().runs.values().cloned().collect();
        let head = |(index, run): (usize, &Run)| Reverse(Head { rank: run.first_rank, run: index });
        Merge {
            heads: runs.iter().enumerate().map(head).collect(),
            readers: runs.iter().map(|_| None).collect(),
            buffer_bytes: (BUFFER_BYTES / runs.len().max(1)).clamp(2 << 10, 128 << 10),
            runs,
            record: Vec::new(),
        }
    }

    fn shelf(&self) -> MutexGuard<'_, Shelf> {
        self.0.lock().expect("no holder panics")
    }
}

impl Shelf {
    /// Copies `bytes` into memory if they fit, or else sets aside a part of the file for the caller to write.
    fn make_room(&mut self, bytes: &[u8]) -> io::Result<Storage> {
        if self.bytes_in_memory + bytes.len() <= IN_MEMORY_BYTES {
            self.bytes_in_memory += bytes.len();
            return Ok(Storage::Memory(Cursor::new(bytes.into())));
        }
        let file = match &self.file {
            Some(file) => file,
            None => self.file.insert(Arc::new(tempfile::tempfile()?)),
        };
        let start = self.file_length;
        self.file_length += bytes.len() as u64;
        Ok(Storage::Disk { file: file.clone(), unread: start..self.file_length })
    }
}

impl Read for Storage {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self {
            Storage::Memory(bytes) => bytes.read(buffer),
            Storage::Disk { file, unread } => {
                let wanted = buffer.len().min((unread.end - unread.start) as usize);
                let length = file.read_at(&mut buffer[..wanted], unread.start)?;
                unread.start += length as u64;
                Ok(length)
            }
        }
    }
}

pub struct Merge {
    runs: Vec<Run>,
    /// A run has a reader only from its first record to its last, so input that is nearly in order needs few buffers.
    readers: Vec<Option<BufReader<Storage>>>,
    heads: BinaryHeap<Reverse<Head>>,
    buffer_bytes: usize,
    record: Vec<u8>,
}

/// The next record of a run. Of two with the same rank, that of the earlier run comes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Head {
    rank: Rank,
    run: usize,
}

impl Merge {
    pub fn next_record(&mut self) -> Result<Option<Outgoing<'_>>> {
        self.read().context("cannot read back the sorted input")
    }

    fn read(&mut self) -> io::Result<Option<Outgoing<'_>>> {
        let Some(mut head) = self.heads.peek_mut() else { return Ok(None) };
        let Reverse(Head { rank, run }) = *head;
        let reader = match &mut self.readers[run] {
            Some(reader) => reader,
            unopened => {
                let mut reader = BufReader::with_capacity(self.buffer_bytes, self.runs[run].storage.clone());
                // The head has this rank already.
                read_rank(&mut reader)?;
                unopened.insert(reader)
            }
        };
        let record = read_rest(rank, reader, &mut self.record)?;
        if reader.fill_buf()?.is_empty() {
            self.readers[run] = None;
            PeekMut::pop(head);
        } else {
            *head = Reverse(Head { rank: read_rank(reader)?, run });
        }
        Ok(Some(record))
    }
}
