//! Sorts any number of the archive's rows in little memory, through a temporary file.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result};
use sparkify_schemas::tables::ARCHIVE;

use super::places::Places;
use crate::store::lake::delta::{decode, encode};
use crate::store::lake::frame::Frame;

/// This much is sorted at a time, and stored in chunks of the smaller size. About one chunk of each run is in memory.
const RUN_BYTES: usize = 8 << 20;
const CHUNK_BYTES: usize = 128 << 10;

pub struct Sorter {
    file: File,
    length: u64,
    chunks: Vec<Chunk>,
    unsorted: Vec<Frame>,
}

struct Chunk {
    /// The place of its first row.
    first: (String, i32, i64),
    start: u64,
    length: usize,
}

impl Sorter {
    pub fn new() -> Result<Sorter> {
        let file = tempfile::tempfile().context("cannot make a temporary file; set TMPDIR")?;
        Ok(Sorter { file, length: 0, chunks: Vec::new(), unsorted: Vec::new() })
    }

    pub fn add(&mut self, rows: Frame) -> Result<()> {
        self.unsorted.push(rows);
        if self.unsorted.iter().map(Frame::bytes).sum::<usize>() >= RUN_BYTES { self.store_run() } else { Ok(()) }
    }

    fn store_run(&mut self) -> Result<()> {
        let rows = Frame::concat(ARCHIVE, std::mem::take(&mut self.unsorted))?;
        let rows_a_chunk = (rows.len() * CHUNK_BYTES / rows.bytes().max(1)).max(1);
        for chunk in rows.key_order().chunks(rows_a_chunk) {
            let (topic_id, partition, offset) = Places::of(&rows).place(chunk[0]);
            let content = encode(&rows.take(chunk))?;
            self.file.write_all(&content).context("cannot write a temporary file; set TMPDIR")?;
            self.chunks.push(Chunk {
                first: (topic_id.into(), partition, offset),
                start: self.length,
                length: content.len(),
            });
            self.length += content.len() as u64;
        }
        Ok(())
    }

    /// Visits all the rows in order, some at a time. Of rows with one place, only the first is kept.
    pub fn finish(mut self, mut visit: impl FnMut(Frame) -> Result<()>) -> Result<()> {
        self.store_run()?;
        self.chunks.sort_by(|a, b| a.first.cmp(&b.first));
        let (mut loaded, mut fresh_bytes) = (Vec::new(), 0);
        for (index, chunk) in self.chunks.iter().enumerate() {
            let mut content = vec![0; chunk.length];
            self.file.read_exact_at(&mut content, chunk.start)?;
            let rows = decode(ARCHIVE, content.into(), &ARCHIVE.names())?;
            fresh_bytes += rows.bytes();
            loaded.push(rows);

            let next = self.chunks.get(index + 1).map(|next| (next.first.0.as_str(), next.first.1, next.first.2));
            if fresh_bytes >= RUN_BYTES || next.is_none() {
                // No chunk that is still to come has a row before the next one's first.
                let rows = Frame::concat(ARCHIVE, std::mem::take(&mut loaded))?.distinct();
                let places = Places::of(&rows);
                let is_ready = |row| next.is_none_or(|next| places.place(row) < next);
                visit(rows.filter(is_ready))?;
                (loaded, fresh_bytes) = (vec![rows.filter(|row| !is_ready(row))], 0);
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;
    use sparkify_schemas::Value;

    use super::*;

    #[test]
    fn shuffled_rows_of_several_runs_come_out_in_order_and_once() {
        let (mut sorter, value) = (Sorter::new().unwrap(), [b'x'; 4000]);
        let sorted: Vec<_> = (0..3).flat_map(|partition| (0..2000).map(move |offset| (partition, offset))).collect();
        let mut places = [&sorted[..], &sorted[..100]].concat();
        places.shuffle(&mut StdRng::seed_from_u64(4));
        for some in places.chunks(500) {
            let row = |&(partition, offset): &(i32, i64)| {
                let [id, null] = [Value::Text("t"), Value::Null];
                [id, Value::Int(partition), Value::BigInt(offset), null, null, null, Value::Bytes(&value)]
            };
            sorter.add(Frame::of(ARCHIVE, some.iter().map(row))).unwrap();
        }
        let (mut seen, mut visits) = (Vec::new(), 0);
        let collect = |rows: Frame| {
            let places = Places::of(&rows);
            seen.extend(rows.rows().map(|row| (places.place(row).1, places.offset(row))));
            visits += 1;
            Ok(())
        };
        sorter.finish(collect).unwrap();
        assert!(seen == sorted && visits > 1);
    }
}
