//! What the end of a Parquet file says of the whole.

use std::ops::RangeInclusive;

use bytes::Bytes;
use parquet::file::metadata::{ParquetMetaData, ParquetMetaDataReader};
use parquet::file::statistics::Statistics;

/// Holds the footer of any file that we write.
pub const MOST_BYTES: u64 = 64 << 10;
const MOST_ROW_GROUPS: usize = 16;

/// Our notes: one that differs with each put, and the size of the rows once decoded.
pub const PUT_KEY: &str = "sparkify.put";
pub const BYTES_KEY: &str = "sparkify.bytes";

fn read(tail: &Bytes) -> Option<ParquetMetaData> {
    ParquetMetaDataReader::new().parse_and_finish(tail).ok()
}

fn note<'a>(footer: &'a ParquetMetaData, key: &str) -> Option<&'a str> {
    footer.file_metadata().key_value_metadata()?.iter().find(|entry| entry.key == key)?.value.as_deref()
}

/// Whether the file that ends so was written here.
pub fn is_ours(tail: &Bytes) -> bool {
    read(tail).is_some_and(|footer| note(&footer, PUT_KEY).is_some())
}

/// The decoded size of a file of ours that has room for another row group.
pub fn appendable_bytes(tail: &Bytes) -> Option<usize> {
    let footer = read(tail).filter(|footer| footer.num_row_groups() < MOST_ROW_GROUPS)?;
    note(&footer, BYTES_KEY)?.parse().ok()
}

/// The range of a column of 64-bit numbers. It is unbounded where the footer does not say.
pub fn bounds(tail: &Bytes, column: &str) -> RangeInclusive<i64> {
    let known = || {
        let (mut least, mut greatest) = (i64::MAX, i64::MIN);
        for group in read(tail)?.row_groups() {
            let chunk = group.columns().iter().find(|chunk| chunk.column_descr().name() == column)?;
            let Statistics::Int64(values) = chunk.statistics()? else { return None };
            values.null_count_opt().filter(|&nulls| nulls == 0)?;
            (least, greatest) = (least.min(*values.min_opt()?), greatest.max(*values.max_opt()?));
        }
        Some(least..=greatest)
    };
    known().unwrap_or(i64::MIN..=i64::MAX)
}
