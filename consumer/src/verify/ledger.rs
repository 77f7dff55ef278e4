//! Brings together all the entries for each row, through temporary files, so memory does not grow with the data.

use std::fs::File;
use std::io::{BufWriter, Read, Seek, Write};

use anyhow::{Context, Result};
use sparkify_schemas::tables::{SONGS, SUMMARIES};
use sparkify_schemas::{Link, Needs, Period, Subject, Table, Value, Winner};
use xxhash_rust::xxh3::xxh3_64;

use super::entry::{Claim, Entry, Fate, Witness, encode};
use super::summaries::PLAYS;

const RECORDS_PER_BUCKET: u64 = 60_000;
/// No store fills more than two sets of buckets, which together stay within the usual limit of open files.
const MOST_BUCKETS: u64 = 400;

pub struct Ledger {
    tables: &'static [&'static Table],
    period: Period,
    /// Whether expected rows are kept whole, to be written by a repair.
    keeps_rows: bool,
    /// The rows of `songs` are judged first, since they decide what the other tables must hold.
    pub songs: Buckets,
    pub others: Buckets,
    /// These are judged last: see [`super::summaries`].
    pub summaries: Buckets,
    key: Vec<u8>,
    row: Vec<u8>,
    scratch: Vec<u8>,
}

/// All the entries of one row go to one bucket, which is chosen by its key.
#[derive(Default)]
pub struct Buckets(Vec<BufWriter<File>>);

pub struct Bucket(Vec<u8>);

pub fn no_room() -> String {
    format!("cannot write temporary files in {}; TMPDIR names another folder", std::env::temp_dir().display())
}

impl Ledger {
    pub fn new(tables: &'static [&'static Table], period: Period, keeps_rows: bool, size: Size) -> Result<Ledger> {
        let (songs, others) = (Buckets::new(size.songs)?, Buckets::new(size.songs + size.events)?);
        let summaries = Buckets::new(if tables.contains(&PLAYS) { size.events } else { 0 })?;
        let (key, row, scratch) = Default::default();
        Ok(Ledger { tables, period, keeps_rows, songs, others, summaries, key, row, scratch })
    }

    pub fn add_stored(&mut self, table: usize, values: &[Value], subject: Subject, fate: Fate) -> Result<()> {
        // A row with no time of its own, such as a user's, belongs to a period only through a record that calls for it.
        let time = self.tables[table].event_time_column().and_then(|column| values[column].millis());
        let time = if fate.is_removed() { subject.ts } else { time };
        let is_in_period = self.period == Period::default()
            || fate == Fate::Forgotten
            || time.is_some_and(|time| self.period.contains(time));
        self.add(table, values, Witness { claim: Claim::Stored, is_in_period, is_changing: false, fate })
    }

    pub fn add(&mut self, index: usize, values: &[Value], witness: Witness) -> Result<()> {
        let table = self.tables[index];
        if !witness.is_in_period && table.event_time_column().is_some() && table != PLAYS {
            return Ok(());
        }
        let link_columns = if table.needs() == Needs::Link { Link::COLUMNS } else { 0 };
        let (own, link) = values.split_at(values.len() - link_columns);
        let mut digest =
            |values: &[Value]| encode(values, &mut self.scratch).map(|()| xxh3_64(&self.scratch).to_le_bytes());
        let content = digest(&own[table.key_len..])?;
        let link = if link.iter().all(|value| *value == Value::Null) { None } else { Some(digest(link)?) };
        let rank = match table.winner {
            Winner::NewestPlay(recency) => recency(values),
            Winner::LatestRecord | Winner::LowestSong => None,
        };
        encode(&values[..table.key_len], &mut self.key)?;
        self.row.clear();
        let may_be_put = self.keeps_rows && matches!(witness.claim, Claim::Expected(_) | Claim::Derived);
        if table == SONGS || table == PLAYS || may_be_put {
            encode(values, &mut self.row)?;
        }
        let entry = Entry { table: index, key: &self.key, witness, rank, content, link, row: &self.row };
        encode(&entry, &mut self.scratch)?;
        let Buckets(buckets) = match table {
            _ if table == SONGS => &mut self.songs,
            _ if SUMMARIES.contains(&table) => &mut self.summaries,
            _ => &mut self.others,
        };
        let bucket = xxh3_64(&self.key) % buckets.len() as u64;
        buckets[bucket as usize].write_all(&self.scratch).with_context(no_room)
    }
}

/// About how many records there are of each kind.
#[derive(Clone, Copy)]
pub struct Size {
    pub songs: u64,
    pub events: u64,
}

impl Buckets {
    fn new(records: u64) -> Result<Buckets> {
        let count = (records / RECORDS_PER_BUCKET + 1).min(MOST_BUCKETS);
        let buckets = (0..count).map(|_| Ok(BufWriter::with_capacity(32 << 10, tempfile::tempfile()?)));
        buckets.collect::<Result<_>>().with_context(no_room).map(Buckets)
    }

    pub fn read(self) -> impl Iterator<Item = Result<Bucket>> {
        self.0.into_iter().map(|bucket| {
            let (mut file, mut bytes) = (bucket.into_inner().with_context(no_room)?, Vec::new());
            file.rewind()?;
            file.read_to_end(&mut bytes)?;
            Ok(Bucket(bytes))
        })
    }
}

impl Bucket {
    /// Sorted, so that each row's entries stand together.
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
