//! A table's Parquet file: its name, what the log says of it, and its bytes.

use std::fmt;
use std::ops::RangeInclusive;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use bytes::Bytes;
use delta_kernel::arrow::array::RecordBatchReader;
use delta_kernel::arrow::compute::concat_batches;
use jiff::Timestamp;
use parquet::arrow::arrow_reader::{ArrowReaderOptions, ParquetRecordBatchReaderBuilder};
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::arrow::{ArrowWriter, ProjectionMask};
use parquet::basic::{Compression, ZstdLevel};
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use serde_json::{Map, Value as Json, json};
use sparkify_schemas::tables::ARCHIVE;
use sparkify_schemas::{Table, Type};
use uuid::Uuid;
use xxhash_rust::xxh3::xxh3_64;

use crate::store::lake::frame::Frame;

/// A file holds at most this much once decoded, which bounds the memory of every task.
pub const FULL_BYTES: usize = 16 << 20;

/// Nearly all their values differ, so a dictionary would only cost time.
const DISTINCT: [&str; 10] = [
    "ts",
    "start_time",
    "last_start_time",
    "songplay_id",
    "match_key",
    "kafka_offset",
    "offset",
    "kafka_time",
    "value",
    "title",
];

pub struct DataFile {
    /// As the log has it: relative to the table, and escaped as in a URL.
    pub path: String,
    pub size: u64,
    pub rows: usize,
    /// See [`Frame::bytes`].
    pub decoded_bytes: usize,
    /// That of the table's [`range_column`]. It is unbounded if the log does not say.
    pub range: RangeInclusive<i64>,
    /// In the archive: the topic id and partition of all its records.
    pub partition: Option<(String, i32)>,
    /// In the archive: the earliest Kafka time of its records.
    pub first_arrival: Option<i64>,
    key_digests: Mutex<Option<Arc<[u64]>>>,
}

/// The column by which a table's files are told apart, if it has one: the event's time, or the archive's offset.
pub fn range_column(table: &Table) -> Option<usize> {
    if table == ARCHIVE { Some(ARCHIVE.index("offset")) } else { table.event_time_column() }
}

/// The most rows in a file. Changes to a table with no range are scattered over its files, so those are small.
pub fn full_rows(table: &Table) -> usize {
    if range_column(table).is_some() { 128 << 10 } else { 4 << 10 }
}

/// The columns whose least and greatest values the log has. None of them says anything of a user.
pub fn columns_with_stats(table: &Table) -> Vec<&'static str> {
    if table == ARCHIVE {
        return vec!["topic_id", "partition", "offset", "kafka_time"];
    }
    table.event_time_column().map(|column| table.columns[column].0).into_iter().collect()
}

/// The statistics of the rows, as the log has them.
pub fn stats(rows: &Frame) -> Json {
    let (mut least, mut greatest, mut nulls) = (Map::new(), Map::new(), Map::new());
    for name in columns_with_stats(rows.layout) {
        let column = rows.layout.index(name);
        let numbers = || rows.rows().filter_map(|row| rows.number(row, column));
        let texts = || rows.rows().filter_map(|row| rows.get(row, column).text());
        let time = |micros| Some(Json::from(format!("{:.3}", Timestamp::from_microsecond(micros).ok()?)));
        let (min, max) = match rows.layout.columns[column].1 {
            Type::Text => (texts().min().map(Json::from), texts().max().map(Json::from)),
            Type::Time => (numbers().min().and_then(time), numbers().max().and_then(time)),
            _ => (numbers().min().map(Json::from), numbers().max().map(Json::from)),
        };
        least.extend(min.map(|min| (name.into(), min)));
        greatest.extend(max.map(|max| (name.into(), max)));
        nulls.insert(name.into(), rows.batch.column(column).null_count().into());
    }
    json!({ "numRecords": rows.len(), "minValues": least, "maxValues": greatest, "nullCount": nulls })
}

impl DataFile {
    /// Another writer's file may lack any of the statistics, and has no `decoded_bytes`.
    pub fn new(table: &Table, path: String, size: u64, stats: &Json, decoded_bytes: Option<usize>) -> DataFile {
        let (least, greatest) = (&stats["minValues"], &stats["maxValues"]);
        let micros = |time: &Json| Some(time.as_str()?.parse::<Timestamp>().ok()?.as_microsecond());
        let range = || match table.columns[range_column(table)?] {
            (name, _) if stats["nullCount"][name] != 0 => None,
            // The log cuts times to milliseconds.
            (name, Type::Time) => Some(micros(&least[name])?..=micros(&greatest[name])? + 999),
            (name, _) => Some(least[name].as_i64()?..=greatest[name].as_i64()?),
        };
        let only = |name: &str| Some(&least[name]).filter(|&value| *value == greatest[name]);
        let partition = || Some((only("topic_id")?.as_str()?.into(), only("partition")?.as_i64()? as i32));
        DataFile {
            path,
            size,
            rows: stats["numRecords"].as_u64().map_or(full_rows(table), |rows| rows as usize),
            decoded_bytes: decoded_bytes.unwrap_or(FULL_BYTES),
            range: range().unwrap_or(i64::MIN..=i64::MAX),
            partition: partition(),
            first_arrival: micros(&least["kafka_time"]),
            key_digests: Mutex::default(),
        }
    }

    /// The digests of its keys, by which a merge can rule it out without reading it.
    pub fn remembered_keys(&self) -> Option<Arc<[u64]>> {
        self.key_digests.lock().expect("no holder panics").clone()
    }

    pub fn remember_keys(&self, digests: Option<Arc<[u64]>>) {
        *self.key_digests.lock().expect("no holder panics") = digests;
    }

    /// Its name in the table's folder.
    pub fn name(&self) -> String {
        percent_encoding::percent_decode_str(&self.path).decode_utf8_lossy().into()
    }
}

/// What the name of a file of ours says.
pub struct FileName {
    /// That of the commit that it was written for.
    pub version: u64,
    /// That of its bytes.
    pub digest: u64,
}

impl FileName {
    /// A name that no other file has had.
    pub fn make(version: u64, content: &[u8]) -> String {
        format!("part-{version}-{}-{:016x}.parquet", Uuid::new_v4().simple(), xxh3_64(content))
    }

    pub fn parse(name: &str) -> Option<FileName> {
        let parts: Vec<_> = name.strip_prefix("part-")?.strip_suffix(".parquet")?.split('-').collect();
        let [version, random, digest] = parts[..] else { return None };
        Uuid::try_parse(random).ok()?;
        Some(FileName { version: version.parse().ok()?, digest: u64::from_str_radix(digest, 16).ok()? })
    }
}

/// A live file is missing, altered or not Parquet.
#[derive(Debug)]
pub struct Damaged {
    pub name: String,
    pub problem: String,
}

impl fmt::Display for Damaged {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{} {}; restore it, or run `consumer verify --repair`", self.name, self.problem)
    }
}

impl std::error::Error for Damaged {}

pub fn encode(rows: &Frame) -> Result<Bytes> {
    // JSON takes less than half the room with zstd. Snappy is faster, and the other tables have dictionaries.
    let compression =
        if rows.layout == ARCHIVE { Compression::ZSTD(ZstdLevel::default()) } else { Compression::SNAPPY };
    let mut properties = WriterProperties::builder()
        .set_compression(compression)
        .set_statistics_enabled(EnabledStatistics::Chunk)
        .set_offset_index_disabled(true);
    for (index, &(name, kind)) in rows.layout.columns.iter().enumerate() {
        if DISTINCT.contains(&name) {
            properties = properties.set_column_dictionary_enabled(name.into(), false);
        }
        // The bounds of text that is not sorted let no reader skip a file.
        if matches!(kind, Type::Text | Type::Uuid | Type::Bytes) && index > 0 {
            properties = properties.set_column_statistics_enabled(name.into(), EnabledStatistics::None);
        }
    }
    let options = ArrowWriterOptions::new().with_properties(properties.build()).with_skip_arrow_metadata(true);
    let mut writer = ArrowWriter::try_new_with_options(Vec::new(), rows.batch.schema(), options)?;
    writer.write(&rows.batch)?;
    Ok(writer.into_inner()?.into())
}

/// Only the named columns are decoded, and the others are null.
pub fn decode(table: &'static Table, content: Bytes, columns: &[&str]) -> Result<Frame> {
    let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
    let file = ParquetRecordBatchReaderBuilder::try_new_with_options(content, options)?;
    let rows = usize::try_from(file.metadata().file_metadata().num_rows()).context("it has no count of rows")?;
    let wanted = ProjectionMask::columns(file.parquet_schema(), columns.iter().copied());
    let reader = file.with_projection(wanted).with_batch_size(rows.max(1)).build()?;
    let schema = reader.schema();
    Frame::conform(table, &concat_batches(&schema, &reader.collect::<Result<Vec<_>, _>>()?)?)
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;
    use sparkify_schemas::Value;
    use sparkify_schemas::tables::{SONGPLAYS, STAGING_EVENTS};

    use super::*;

    #[test]
    fn rows_of_every_type_come_back_unchanged_and_within_the_files_range() {
        let mut rng = StdRng::seed_from_u64(6);
        let texts = ["", "a", "é\"\n"];
        for table in [ARCHIVE, SONGPLAYS, STAGING_EVENTS] {
            for count in [0, 1, 3000] {
                let mut value = |(index, &(_, kind)): (usize, &(&str, Type))| match kind {
                    _ if index >= table.key_len && rng.random_bool(0.2) => Value::Null,
                    Type::Int => Value::Int(rng.random()),
                    Type::BigInt => Value::BigInt(rng.random()),
                    Type::Time => Value::Time(rng.random_range(0..1 << 52)),
                    Type::Double => Value::Double(rng.random()),
                    Type::Uuid => Value::Uuid(rng.random()),
                    Type::Text => Value::Text(texts[rng.random_range(0..3)]),
                    Type::Bytes => Value::Bytes(&b"\xff\0{}"[rng.random_range(0..5)..]),
                };
                let row = |_| table.columns.iter().enumerate().map(&mut value).collect();
                let rows: Vec<Vec<_>> = (0..count).map(row).collect();
                let read = decode(table, encode(&Frame::of(table, &rows)).unwrap(), &table.names()).unwrap();
                assert_eq!(read.rows().map(|row| read.row(row).collect()).collect::<Vec<Vec<_>>>(), rows);

                let file = DataFile::new(table, String::new(), 0, &stats(&read), None);
                let column = range_column(table).unwrap();
                assert!(read.rows().all(|row| file.range.contains(&read.number(row, column).unwrap())));
                assert_eq!(*file.range.start() == i64::MIN, count == 0);
            }
        }
    }
}
