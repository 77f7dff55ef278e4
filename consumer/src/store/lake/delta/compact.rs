//! Merges small files, so that their number stays low and no row is rewritten often.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use sparkify_schemas::Table;

use super::change::{Change, ROWS_OF_A_BUSY_DATE, day};
use super::file::{DataFile, FULL_BYTES, full_rows};
use super::table::DeltaTable;

/// Fewer files than this are merged only if they make a full one.
const LEAST_FILES: usize = 8;
/// This bounds the time of one merge.
const MOST_FILES: usize = 200;

/// Which files are worth merging now.
#[derive(Clone, Copy)]
pub enum Effort {
    /// Records are waiting.
    Least,
    /// The process is about to exit.
    Some,
    Most,
}

/// The change that makes some of the merges that are due, if any is.
pub fn compact(table: &DeltaTable, effort: Effort) -> Result<Option<Change>> {
    let (mut change, mut bytes) = (table.change(), 0);
    change.only_rearranges = true;
    for files in choose(table.layout, &table.files, effort) {
        for (file, rows) in files.iter().zip(table.read(&files, &table.layout.names())) {
            change.add(rows?)?;
            change.remove(file);
            bytes += file.decoded_bytes;
        }
        change.write_files()?;
        if bytes >= FULL_BYTES / 2 {
            break;
        }
    }
    Ok((!change.removed.is_empty()).then_some(change))
}

/// The files that may be merged with each other.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Family<'a> {
    /// Of the archive.
    Partition(&'a (String, i32)),
    BusyDate(i64),
    Others,
}

fn family<'a>(table: &Table, file: &'a DataFile) -> Option<Family<'a>> {
    let (first_day, last_day) = (day(*file.range.start()), day(*file.range.end()));
    match &file.partition {
        Some(partition) => Some(Family::Partition(partition)),
        None if table.event_time_column().is_none() || file.rows < ROWS_OF_A_BUSY_DATE => Some(Family::Others),
        // Merging a file of many sparse dates would only cut it again.
        None => (first_day == last_day).then_some(Family::BusyDate(first_day)),
    }
}

/// A merge for each family that is due one.
///
/// Only neighbours are merged, which keeps the files' ranges narrow, and apart in the archive.
fn choose(table: &Table, files: &[Arc<DataFile>], effort: Effort) -> Vec<Vec<Arc<DataFile>>> {
    let most_rows = match effort {
        Effort::Least => 512,
        Effort::Some => ROWS_OF_A_BUSY_DATE,
        Effort::Most => usize::MAX,
    };
    let fullness = |file: &DataFile| {
        f64::max(file.rows as f64 / full_rows(table) as f64, file.decoded_bytes as f64 / FULL_BYTES as f64)
    };
    let is_small = |file: &DataFile| fullness(file) < 0.5 && file.rows < most_rows;

    let mut families = BTreeMap::<_, Vec<_>>::new();
    for file in files.iter().filter(|file| is_small(file) || file.partition.is_some()) {
        if let Some(family) = family(table, file) {
            families.entry(family).or_default().push(file.clone());
        }
    }
    let merges = families.into_values().filter_map(|mut files| {
        files.sort_by_key(|file| *file.range.start());
        (0..files.len()).find_map(|start| {
            let small = files[start..].iter().take(MOST_FILES).take_while(|file| is_small(file));
            let count = worth_merging(small.map(|file| fullness(file)))?;
            Some(files[start..start + count].to_vec())
        })
    });
    merges.collect()
}

/// How many of the leading files to merge, given how full each is.
///
/// A merge must make a full file, or at least double the largest, so each row is rewritten only a few times.
fn worth_merging(files: impl Iterator<Item = f64>) -> Option<usize> {
    let (mut total, mut largest, mut best) = (0.0, 0.0_f64, None);
    for (count, fullness) in (1..).zip(files) {
        (total, largest) = (total + fullness, largest.max(fullness));
        if total > 1.0 {
            break;
        }
        if total >= 0.5 || count >= LEAST_FILES && total >= 2.0 * largest {
            best = Some(count);
        }
    }
    best
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;
    use serde_json::json;
    use sparkify_schemas::tables::ARCHIVE;

    use super::*;

    fn file(offsets: std::ops::RangeInclusive<i64>) -> Arc<DataFile> {
        let bound = |offset| json!({ "topic_id": "t", "partition": 0, "offset": offset });
        let rows = offsets.clone().count();
        let (least, greatest) = (bound(offsets.start()), bound(offsets.end()));
        let stats = json!({"numRecords": rows, "minValues": least, "maxValues": greatest, "nullCount": {"offset": 0}});
        Arc::new(DataFile::new(ARCHIVE, offsets.start().to_string(), 0, &stats, Some(rows * 500)))
    }

    #[test]
    fn ten_thousand_flushes_leave_few_files_whose_offsets_stay_apart_and_rewrite_each_row_a_few_times() {
        let mut rng = StdRng::seed_from_u64(3);
        let (mut files, mut end, mut rewritten) = (Vec::new(), 0, 0);
        for _ in 0..10_000 {
            let rows = if rng.random_bool(0.001) { 20_000 } else { rng.random_range(1..20) };
            files.push(file(end..=end + rows - 1));
            end += rows;
            while let Some(chosen) = choose(ARCHIVE, &files, Effort::Most).pop() {
                let merged = file(*chosen[0].range.start()..=*chosen[chosen.len() - 1].range.end());
                assert_eq!(merged.rows, chosen.iter().map(|file| file.rows).sum::<usize>());
                files.retain(|file| !merged.range.contains(file.range.start()));
                rewritten += merged.rows as i64;
                files.push(merged);
            }
        }
        assert!(files.len() < 120, "{} files", files.len());
        assert!(rewritten < 3 * end, "{rewritten} rows rewritten of {end}");
    }
}
