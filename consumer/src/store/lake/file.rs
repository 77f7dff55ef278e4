//! Rows to and from the bytes of a Parquet file.

use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use parquet::basic::{Compression, LogicalType, Repetition, TimeUnit, Type as Physical};
use parquet::column::reader::{ColumnReader, ColumnReaderImpl};
use parquet::column::writer::{ColumnCloseResult, ColumnWriter, ColumnWriterImpl};
use parquet::data_type::{ByteArray, ByteArrayType, DataType};
use parquet::file::metadata::{KeyValue, ParquetMetaDataReader};
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::Type as Schema;
use sparkify_schemas::{Table, Type, Value};

use super::footer::{BYTES_KEY, PUT_KEY};
use super::state::unique;
use crate::store::batch::columns::{Column, Columns, Row};

/// Values handed to the library at a time.
const RUN: usize = 1024;

/// Nearly all their values differ, so a dictionary would only cost time.
const DISTINCT: [&str; 6] = ["ts", "start_time", "last_start_time", "songplay_id", "match_key", "kafka_offset"];

pub fn encode(layout: &Table, rows: &[Row]) -> Result<Bytes> {
    finish(begin(layout)?, layout, rows, 0)
}

/// Only what every reader knows: Snappy, version 1 pages, microseconds, and UUIDs as text.
fn begin(layout: &Table) -> Result<SerializedFileWriter<Vec<u8>>> {
    let mut properties = WriterProperties::builder()
        .set_compression(Compression::SNAPPY)
        .set_statistics_enabled(EnabledStatistics::Chunk)
        .set_offset_index_disabled(true)
        // S3's version of a file is a digest of its bytes, and must change with each put.
        .set_key_value_metadata(Some(vec![KeyValue::new(PUT_KEY.into(), unique())]));
    let mut fields = Vec::new();
    for (index, &(name, kind)) in layout.columns.iter().enumerate() {
        let (physical, logical) = match kind {
            Type::Int => (Physical::INT32, None),
            Type::BigInt => (Physical::INT64, None),
            Type::Double => (Physical::DOUBLE, None),
            Type::Time => (Physical::INT64, Some(LogicalType::timestamp(true, TimeUnit::MICROS))),
            Type::Text | Type::Uuid => (Physical::BYTE_ARRAY, Some(LogicalType::String)),
        };
        let field = Schema::primitive_type_builder(name, physical).with_repetition(Repetition::OPTIONAL);
        fields.push(Arc::new(field.with_logical_type(logical).build()?));
        if DISTINCT.contains(&name) || index == 0 {
            properties = properties.set_column_dictionary_enabled(name.into(), false);
        }
        // The bounds of text that is not sorted let no reader skip a file.
        if physical == Physical::BYTE_ARRAY && index > 0 {
            properties = properties.set_column_statistics_enabled(name.into(), EnabledStatistics::None);
        }
    }
    let schema = Schema::group_type_builder(layout.name).with_fields(fields).build()?;
    Ok(SerializedFileWriter::new(Vec::new(), schema.into(), properties.build().into())?)
}

/// Adds `rows` as the last row group, after others whose decoded size is `bytes`.
fn finish(mut file: SerializedFileWriter<Vec<u8>>, layout: &Table, rows: &[Row], bytes: usize) -> Result<Bytes> {
    let bytes = bytes + rows.iter().map(|row| row.bytes()).sum::<usize>();
    file.append_key_value_metadata(KeyValue::new(BYTES_KEY.into(), bytes.to_string()));
    if !rows.is_empty() {
        let mut group = file.next_row_group()?;
        for index in 0..layout.columns.len() {
            let mut column = group.next_column()?.context("the schema has each column")?;
            match column.untyped() {
                ColumnWriter::Int32ColumnWriter(writer) => write_numbers(writer, rows, index, |bits| bits as i32)?,
                ColumnWriter::Int64ColumnWriter(writer) => write_numbers(writer, rows, index, |bits| bits)?,
                ColumnWriter::DoubleColumnWriter(writer) => {
                    write_numbers(writer, rows, index, |bits| f64::from_bits(bits.cast_unsigned()))?;
                }
                ColumnWriter::ByteArrayColumnWriter(writer) => write_texts(writer, rows, index)?,
                _ => unreachable!("the schema has no other type"),
            }
            column.close()?;
        }
        group.close()?;
    }
    Ok(file.into_inner()?.into())
}

fn write_numbers<T: DataType>(
    writer: &mut ColumnWriterImpl<T>,
    rows: &[Row],
    column: usize,
    from_bits: impl Fn(i64) -> T::T,
) -> Result<()> {
    for run in rows.chunks(RUN) {
        let (mut levels, mut values) = (Vec::with_capacity(RUN), Vec::with_capacity(RUN));
        for number in run.iter().map(|row| row.number(column)) {
            levels.push(number.is_some().into());
            values.extend(number.map(&from_bits));
        }
        writer.write_batch(&values, Some(&levels), None)?;
    }
    Ok(())
}

fn write_texts(writer: &mut ColumnWriterImpl<ByteArrayType>, rows: &[Row], column: usize) -> Result<()> {
    for run in rows.chunks(RUN) {
        let texts: Vec<_> = run.iter().map(|row| row.text(column)).collect();
        let levels: Vec<i16> = texts.iter().map(|text| text.is_some().into()).collect();
        // The library wants to own each value, so a run's values share one allocation.
        let mut joined = Bytes::from(texts.iter().flatten().copied().collect::<String>());
        let values: Vec<ByteArray> = texts.iter().flatten().map(|text| joined.split_to(text.len()).into()).collect();
        writer.write_batch(&values, Some(&levels), None)?;
    }
    Ok(())
}

/// A file with its name, for errors. Someone may have rewritten it, so columns are found by name.
pub struct File<'a> {
    pub name: &'a str,
    pub content: Bytes,
}

impl File<'_> {
    pub fn rows(&self, layout: &'static Table) -> Result<Columns> {
        self.columns(layout, &layout.names())
    }

    /// The file with one more row group. Those that it has are copied as they are, which spares decoding them.
    pub fn append(&self, layout: &Table, rows: &[Row], stored_bytes: usize) -> Result<Bytes> {
        let mut file = begin(layout)?;
        for stored in ParquetMetaDataReader::new().parse_and_finish(&self.content)?.row_groups() {
            let mut group = file.next_row_group()?;
            for chunk in stored.columns() {
                let (bytes_written, rows_written) = (chunk.compressed_size() as u64, stored.num_rows() as u64);
                let (metadata, bloom_filter, column_index, offset_index) = (chunk.clone(), None, None, None);
                let chunk = ColumnCloseResult {
                    bytes_written,
                    rows_written,
                    metadata,
                    bloom_filter,
                    column_index,
                    offset_index,
                };
                group.append_column(&self.content, chunk)?;
            }
            group.close()?;
        }
        finish(file, layout, rows, stored_bytes)
    }

    pub fn keys(&self, layout: &'static Table) -> Result<Columns> {
        self.columns(layout, &layout.names()[..layout.key_len])
    }

    /// Only the named columns, in that order.
    pub fn columns(&self, layout: &'static Table, names: &[&str]) -> Result<Columns> {
        let read = || {
            let file = SerializedFileReader::new(self.content.clone())?;
            names.iter().map(|name| read_column(&file, layout.columns[layout.index(name)])).collect::<Result<_>>()
        };
        let remedy = || format!("cannot read {}; delete it and run `consumer verify --repair`", self.name);
        Ok(Columns { layout, columns: read().with_context(remedy)? })
    }
}

fn read_column(file: &SerializedFileReader<Bytes>, (name, kind): (&str, Type)) -> Result<Column> {
    let fields = file.metadata().file_metadata().schema_descr().columns();
    let mut column = Column::new(kind);
    let Some(index) = fields.iter().position(|field| field.name() == name) else {
        // Format 1 lacks this column.
        ensure!(name == "last_received_time", "it has no `{name}`");
        (0..file.metadata().file_metadata().num_rows()).for_each(|_| column.push(Value::Null));
        return Ok(column);
    };
    for group in 0..file.num_row_groups() {
        let into = &mut column;
        match (file.get_row_group(group)?.get_column_reader(index)?, kind) {
            (ColumnReader::Int32ColumnReader(reader), Type::Int) => read(reader, into, |&it| Ok(Value::Int(it)))?,
            (ColumnReader::Int64ColumnReader(reader), Type::BigInt | Type::Time) => {
                read(reader, into, |&it| Ok(Value::BigInt(it)))?;
            }
            (ColumnReader::DoubleColumnReader(reader), Type::Double) => {
                read(reader, into, |&it| Ok(Value::Double(it)))?
            }
            (ColumnReader::ByteArrayColumnReader(reader), Type::Text | Type::Uuid) => {
                read(reader, into, |it| Ok(Value::Text(it.as_utf8()?)))?;
            }
            _ => bail!("`{name}` has another type"),
        }
    }
    ensure!(column.len() as i64 == file.metadata().file_metadata().num_rows(), "`{name}` lacks values");
    Ok(column)
}

fn read<T: DataType>(
    mut reader: ColumnReaderImpl<T>,
    column: &mut Column,
    as_value: impl Fn(&T::T) -> Result<Value>,
) -> Result<()> {
    let (mut levels, mut values) = (Vec::new(), Vec::new());
    while reader.read_records(RUN, Some(&mut levels), None, &mut values)?.0 > 0 {
        // A column that may not be null has no levels.
        levels.resize(levels.len().max(values.len()), 1);
        let mut present = values.iter();
        for level in levels.drain(..) {
            column.push(if level == 0 {
                Value::Null
            } else {
                as_value(present.next().context("a value is missing")?)?
            });
        }
        values.clear();
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;
    use sparkify_schemas::tables::STAGING_EVENTS;

    use super::super::footer;
    use super::*;

    #[test]
    fn rows_of_every_type_come_back_from_a_file_unchanged() {
        let mut rng = StdRng::seed_from_u64(6);
        let texts = ["", "a", "é\"\n", &"long".repeat(20_000)].map(String::from);
        for layout in super::super::PROFILE.tables {
            for count in [0, 1, RUN, 2 * RUN + 1] {
                let mut value = |&(_, kind): &(&str, Type)| match kind {
                    _ if rng.random_bool(0.2) => Value::Null,
                    Type::Int => Value::Int(rng.random()),
                    Type::BigInt => Value::BigInt(rng.random()),
                    Type::Time => Value::Time(rng.random()),
                    Type::Double => Value::Double(rng.random()),
                    Type::Uuid => Value::Uuid(rng.random()),
                    Type::Text => Value::Text(&texts[if rng.random_bool(0.001) { 3 } else { rng.random_range(0..3) }]),
                };
                let rows: Vec<Vec<_>> = (0..count).map(|_| layout.columns.iter().map(&mut value).collect()).collect();
                let content = encode(layout, &Columns::of(layout, &rows).rows().collect::<Vec<_>>()).unwrap();
                let read = File { name: "", content }.rows(layout).unwrap();
                assert_eq!(read.rows().map(|row| row.values().collect()).collect::<Vec<Vec<_>>>(), rows);
            }
        }
    }

    #[test]
    fn the_end_of_the_widest_file_with_the_most_row_groups_gives_its_range() {
        let row = |time| [&[Value::Time(time)][..], &[Value::BigInt(time); 2], &[Value::Null; 18]].concat();
        let (mut content, mut end) = (encode(STAGING_EVENTS, &[]).unwrap(), 5);
        while let Some(bytes) = footer::appendable_bytes(&content) {
            let rows = Columns::of(STAGING_EVENTS, (end..end + 2000).map(row));
            content = File { name: "", content }.append(STAGING_EVENTS, &rows.sorted(), bytes).unwrap();
            end += 2000;
        }
        let tail = content.slice(content.len() - footer::MOST_BYTES as usize..);
        assert_eq!(footer::bounds(&tail, "ts"), 5..=end - 1);
        assert_eq!(footer::bounds(&content.slice(..100), "ts"), i64::MIN..=i64::MAX);
        let rows = File { name: "", content }.rows(STAGING_EVENTS).unwrap();
        assert!(end > 5 && rows.rows().map(|row| row.number(1).unwrap()).eq(5..end));
    }
}
