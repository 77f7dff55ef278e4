//! What one commit will do. Its files are written as it is built, and no reader knows of them until it is made.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use anyhow::Result;
use bytes::Bytes;
use jiff::Timestamp;
use object_store::PutMode;
use serde_json::{Value as Json, json};
use sparkify_schemas::Table;
use sparkify_schemas::tables::ARCHIVE;
use uuid::Uuid;

use super::file::{self, DataFile, FULL_BYTES, FileName};
use super::log::{BYTES_TAG, folder};
use super::state::State;
use crate::store::lake::frame::Frame;
use crate::store::lake::objects::{Objects, Pending};

/// A date with this many rows has files of its own, so that a query can skip them. Sparser dates share theirs.
pub const ROWS_OF_A_BUSY_DATE: usize = 4 << 10;
const MICROS_A_DAY: i64 = 86_400_000_000;
const PUTS_AT_ONCE: usize = 8;

pub struct Change {
    objects: Objects,
    pub layout: &'static Table,
    /// The version that the commit must get.
    pub(super) version: u64,
    /// What the table's state becomes.
    pub state: State,
    /// The same rows are only put in other files, which readers that follow the log may ignore.
    pub only_rearranges: bool,
    /// The new files' keys are kept in memory, for the merges that follow.
    pub remembers_keys: bool,
    /// Paths.
    pub removed: BTreeSet<String>,
    /// Each with its statistics.
    pub(super) added: Vec<(Arc<DataFile>, Json)>,
    unwritten: Vec<Frame>,
    puts: VecDeque<Pending<bool>>,
}

impl Change {
    pub(super) fn new(objects: Objects, layout: &'static Table, version: u64, state: State) -> Change {
        let (removed, added, unwritten, puts) = Default::default();
        Change {
            objects,
            layout,
            version,
            state,
            only_rearranges: false,
            remembers_keys: false,
            removed,
            added,
            unwritten,
            puts,
        }
    }

    pub fn remove(&mut self, file: &DataFile) {
        self.removed.insert(file.path.clone());
    }

    /// Small sets of rows are pooled, so that they share files.
    pub fn add(&mut self, rows: Frame) -> Result<()> {
        if self.unwritten.iter().map(Frame::bytes).sum::<usize>() + rows.bytes() > FULL_BYTES {
            self.write_files()?;
        }
        self.unwritten.extend(Some(rows).filter(|rows| !rows.is_empty()));
        Ok(())
    }

    /// Starts to write the pooled rows. Those that are added later go to other files.
    pub fn write_files(&mut self) -> Result<()> {
        let rows = Frame::concat(self.layout, std::mem::take(&mut self.unwritten))?;
        for piece in cut(&rows, &rows.key_order()) {
            self.write_file(&rows.take(piece))?;
        }
        Ok(())
    }

    fn write_file(&mut self, rows: &Frame) -> Result<()> {
        let (content, stats) = (file::encode(rows)?, file::stats(rows));
        let name = FileName::make(self.version, &content);
        let file = DataFile::new(self.layout, name, content.len() as u64, &stats, Some(rows.bytes()));
        file.remember_keys(self.remembers_keys.then(|| rows.key_digests().into()));
        self.wait_for_puts(PUTS_AT_ONCE - 1)?;
        let name = format!("{}/{}", folder(self.layout), file.path);
        self.puts.push_back(self.objects.put(&name, content, PutMode::Overwrite));
        self.added.push((Arc::new(file), stats));
        Ok(())
    }

    /// Makes every added row durable in a file.
    pub fn finish(&mut self) -> Result<()> {
        self.write_files()?;
        self.wait_for_puts(0)
    }

    fn wait_for_puts(&mut self, leaving: usize) -> Result<()> {
        let due = self.puts.len().saturating_sub(leaving);
        self.puts.drain(..due).try_for_each(|put| put.wait().map(drop))
    }

    /// The content of the commit's file.
    pub(super) fn actions(&self, metadata: &Json) -> Bytes {
        let (now, changes_data) = (Timestamp::now().as_millisecond(), !self.only_rearranges);
        let about = json!({
            "timestamp": now,
            "operation": if changes_data { "WRITE" } else { "OPTIMIZE" },
            "operationParameters": {},
            "engineInfo": "sparkify-streams",
            "txnId": Uuid::new_v4().to_string(),
        });
        let mut actions = vec![json!({ "commitInfo": about }), json!({ "metaData": metadata })];
        if self.version == 0 {
            actions.push(json!({ "protocol": { "minReaderVersion": 1, "minWriterVersion": 2 } }));
        }
        for path in &self.removed {
            actions.push(json!({ "remove": { "path": path, "deletionTimestamp": now, "dataChange": changes_data } }));
        }
        for (file, stats) in &self.added {
            actions.push(json!({ "add": {
            "path": file.path,
            "partitionValues": {},
            "size": file.size,
            "modificationTime": now,
            "dataChange": changes_data,
            "stats": stats.to_string(),
            "tags": { BYTES_TAG: file.decoded_bytes.to_string() },
        } }));
        }
        actions.iter().map(|action| format!("{action}\n")).collect::<String>().into()
    }

    pub fn added_files(&self) -> impl Iterator<Item = &Arc<DataFile>> {
        self.added.iter().map(|(file, _)| file)
    }
}

pub fn day(micros: i64) -> i64 {
    micros.div_euclid(MICROS_A_DAY)
}

/// Divides the rows, whose numbers are given in key order, among files.
fn cut<'o>(rows: &Frame, order: &'o [usize]) -> Vec<&'o [usize]> {
    let runs = match rows.layout.event_time_column() {
        Some(time) => by_date(order, |row| rows.number(row, time).map(day)),
        None if rows.layout == ARCHIVE => {
            let partition = |row| (rows.get(row, 0), rows.get(row, 1));
            order.chunk_by(|&a, &b| partition(a) == partition(b)).collect()
        }
        None => vec![order],
    };
    let fitting = rows.len() * FULL_BYTES / rows.bytes().max(1);
    let most = fitting.clamp(1, file::full_rows(rows.layout));
    let runs = runs.into_iter().filter(|run| !run.is_empty());
    runs.flat_map(|run| run.chunks(run.len().div_ceil(run.len().div_ceil(most)))).collect()
}

/// Each busy date by itself, and the others together until they have as many rows.
fn by_date(order: &[usize], date: impl Fn(usize) -> Option<i64>) -> Vec<&[usize]> {
    let (mut runs, mut start, mut end) = (Vec::new(), 0, 0);
    for of_date in order.chunk_by(|&a, &b| date(a) == date(b)) {
        if of_date.len() >= ROWS_OF_A_BUSY_DATE || end - start >= ROWS_OF_A_BUSY_DATE {
            runs.push(&order[start..end]);
            start = end;
        }
        end += of_date.len();
    }
    runs.push(&order[start..]);
    runs
}

#[cfg(test)]
mod tests {
    use sparkify_schemas::tables::{self, TIME};

    use super::*;

    fn sizes(rows_of_each_date: &[usize]) -> Vec<usize> {
        let dates = rows_of_each_date.iter().zip(0..);
        let times = dates.flat_map(|(&rows, date)| (0..rows as i64).map(move |ms| date * 86_400_000 + ms));
        let rows = Frame::of(TIME, times.map(tables::time));
        cut(&rows, &rows.key_order()).iter().map(|piece| piece.len()).collect()
    }

    #[test]
    fn busy_dates_get_files_of_their_own_and_sparse_ones_share() {
        assert_eq!(sizes(&[3, 5000, 6000, 2, 2]), [3, 5000, 6000, 4]);
        assert_eq!(sizes(&[3; 3650]), [4098, 4098, 2754]);
        assert_eq!(sizes(&[140_000]), [70_000, 70_000]);
        assert!(sizes(&[]).is_empty());
    }
}
