//! Brings together all the entries for each row, through temporary files, so memory does not grow with the data.

use std::fs::File;
use std::io::{BufWriter, Read, Seek, Write};

use anyhow::{Context, Result};
use sparkify_schemas::tables::{SONGPLAYS, SONGS};
use sparkify_schemas::{Table, Value};
use xxhash_rust::xxh3::xxh3_64;

use super::entry::{Claim, Entry, encode};

const RECORDS_PER_BUCKET: u64 = 60_000;
/// Two ledgers stay within the usual limit of open files.
const MOST_BUCKETS: u64 = 400;

pub struct Ledger {
    tables: &'static [&'static Table],
    /// Whether expected rows are kept whole, to be written by a repair.
    keeps_rows: bool,
    buckets: Vec<BufWriter<File>>,
    scratch: [Vec<u8>; 3],
}

/// All the entries of some rows.
pub struct Bucket(Vec<u8>);

fn no_room() -> String {
    format!("cannot write temporary files in {}; TMPDIR names another folder", std::env::temp_dir().display())
}

impl Ledger {
    pub fn new(tables: &'static [&'static Table], records: u64, keeps_rows: bool) -> Result<Ledger> {
        let count = (records / RECORDS_PER_BUCKET + 1).min(MOST_BUCKETS);
        let buckets = (0..count).map(|_| Ok(BufWriter::with_capacity(32 << 10, tempfile::tempfile()?)));
        let buckets = buckets.collect::<Result<_>>().with_context(no_room)?;
        Ok(Ledger { tables, keeps_rows, buckets, scratch: Default::default() })
    }

    pub fn add(&mut self, table: usize, values: &[Value], claim: Claim) -> Result<()> {
        let layout = self.tables[table];
        let [key, row, scratch] = &mut self.scratch;
        let mut digest = |values: &[Value]| encode(values, scratch).map(|()| xxh3_64(scratch).to_le_bytes());
        let (rest, link) = values.split_at(values.len() - if layout.name == SONGPLAYS.name { 2 } else { 0 });
        let content = digest(&rest[layout.key_len..])?;
        let link = link.iter().any(|value| *value != Value::Null).then(|| digest(link)).transpose()?;
        encode(&values[..layout.key_len], key)?;
        row.clear();
        // The songs that the store rightly holds decide what the other tables must hold.
        if layout.name == SONGS.name || self.keeps_rows && !matches!(claim, Claim::Stored | Claim::Pending) {
            encode(values, row)?;
        }
        encode(&Entry { table, key, claim, content, link, row }, scratch)?;
        let bucket = xxh3_64(key) % self.buckets.len() as u64;
        self.buckets[bucket as usize].write_all(scratch).with_context(no_room)
    }

    pub fn into_buckets(self) -> impl Iterator<Item = Result<Bucket>> {
        self.buckets.into_iter().map(|bucket| {
            let (mut file, mut bytes) = (bucket.into_inner().with_context(no_room)?, Vec::new());
            file.rewind()?;
            file.read_to_end(&mut bytes)?;
            Ok(Bucket(bytes))
        })
    }
}

impl Bucket {
    /// Sorted, so that each table's entries stand together, and within them each row's.
    pub fn entries(&self) -> Result<Vec<Entry<'_>>> {
        let (mut entries, mut rest) = (Vec::<Entry>::new(), &self.0[..]);
        while !rest.is_empty() {
            let entry;
            (entry, rest) = postcard::take_from_bytes(rest)?;
            entries.push(entry);
        }
        entries.sort_unstable_by_key(|entry| (entry.table, entry.key));
        Ok(entries)
    }
}
