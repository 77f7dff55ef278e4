//! Rows of one table in memory, as Arrow's columns, read as our values.

use std::cmp::Ordering;
use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;
use delta_kernel::arrow::array::{
    Array, ArrayRef, AsArray, BinaryArray, Float64Array, Int32Array, Int64Array, RecordBatch, StringArray,
    TimestampMicrosecondArray, UInt32Array, new_null_array,
};
use delta_kernel::arrow::compute::{cast, concat_batches, take_record_batch};
use delta_kernel::arrow::datatypes::{DataType, Field, Schema, SchemaRef, TimeUnit};
use sparkify_schemas::{Table, Type, Value};
use uuid::Uuid;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::store::batch::columns::Columns;

/// A clone shares the rows.
#[derive(Clone)]
pub struct Frame {
    pub layout: &'static Table,
    pub batch: RecordBatch,
    columns: Vec<Column>,
}

#[derive(Clone)]
enum Column {
    Int(Int32Array),
    BigInt(Int64Array),
    Double(Float64Array),
    Time(TimestampMicrosecondArray),
    Text(StringArray),
    Uuid(StringArray),
    Bytes(BinaryArray),
}

pub fn schema(layout: &Table) -> SchemaRef {
    let field = |&(name, kind)| {
        let stored = match kind {
            Type::Int => DataType::Int32,
            Type::BigInt => DataType::Int64,
            Type::Double => DataType::Float64,
            Type::Time => DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
            Type::Text | Type::Uuid => DataType::Utf8,
            Type::Bytes => DataType::Binary,
        };
        Field::new(name, stored, true)
    };
    Arc::new(Schema::new(layout.columns.iter().map(field).collect::<Vec<_>>()))
}

impl From<Columns> for Frame {
    fn from(columns: Columns) -> Frame {
        let layout = columns.layout;
        Frame::new(layout, RecordBatch::try_new(schema(layout), columns.finish()).expect("both follow the layout"))
    }
}

impl Frame {
    fn new(layout: &'static Table, batch: RecordBatch) -> Frame {
        let column = |(&(_, kind), array): (_, &ArrayRef)| match kind {
            Type::Int => Column::Int(array.as_primitive().clone()),
            Type::BigInt => Column::BigInt(array.as_primitive().clone()),
            Type::Double => Column::Double(array.as_primitive().clone()),
            Type::Time => Column::Time(array.as_primitive().clone()),
            Type::Text => Column::Text(array.as_string().clone()),
            Type::Uuid => Column::Uuid(array.as_string().clone()),
            Type::Bytes => Column::Bytes(array.as_binary().clone()),
        };
        Frame { layout, columns: layout.columns.iter().zip(batch.columns()).map(column).collect(), batch }
    }

    pub fn of<'v>(layout: &'static Table, rows: impl IntoIterator<Item: AsRef<[Value<'v>]>>) -> Frame {
        Columns::of(layout, rows).into()
    }

    pub fn empty(layout: &'static Table) -> Frame {
        Frame::new(layout, RecordBatch::new_empty(schema(layout)))
    }

    /// Finds the table's columns by name. Those that are absent are null, and other writers' types become ours.
    pub fn conform(layout: &'static Table, stored: &RecordBatch) -> Result<Frame> {
        let schema = schema(layout);
        let columns = schema.fields().iter().map(|field| match stored.column_by_name(field.name()) {
            Some(column) => cast(column, field.data_type()),
            None => Ok(new_null_array(field.data_type(), stored.num_rows())),
        });
        Ok(Frame::new(layout, RecordBatch::try_new(schema.clone(), columns.collect::<Result<_, _>>()?)?))
    }

    pub fn concat(layout: &'static Table, frames: Vec<Frame>) -> Result<Frame> {
        Ok(Frame::new(layout, concat_batches(&schema(layout), frames.iter().map(|frame| &frame.batch))?))
    }

    pub fn len(&self) -> usize {
        self.batch.num_rows()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn rows(&self) -> Range<usize> {
        0..self.len()
    }

    /// Roughly the memory that the rows take. It is the sum of what each takes, however they are sliced or joined.
    pub fn bytes(&self) -> usize {
        let span = |offsets: &[i32]| (offsets[self.len()] - offsets[0]) as usize;
        let variable = self.columns.iter().map(|column| match column {
            Column::Text(array) | Column::Uuid(array) => span(array.value_offsets()),
            Column::Bytes(array) => span(array.value_offsets()),
            _ => 0,
        });
        variable.sum::<usize>() + 6 * self.columns.len() * self.len()
    }

    #[inline]
    pub fn get(&self, row: usize, column: usize) -> Value<'_> {
        match &self.columns[column] {
            Column::Int(array) if array.is_valid(row) => Value::Int(array.value(row)),
            Column::BigInt(array) if array.is_valid(row) => Value::BigInt(array.value(row)),
            Column::Double(array) if array.is_valid(row) => Value::Double(array.value(row)),
            Column::Time(array) if array.is_valid(row) => Value::Time(array.value(row)),
            Column::Text(array) if array.is_valid(row) => Value::Text(array.value(row)),
            Column::Bytes(array) if array.is_valid(row) => Value::Bytes(array.value(row)),
            Column::Uuid(array) if array.is_valid(row) => match Uuid::try_parse(array.value(row)) {
                Ok(id) => Value::Uuid(id.into_bytes()),
                Err(_) => Value::Text(array.value(row)),
            },
            _ => Value::Null,
        }
    }

    /// A whole number, or a time in microseconds.
    #[inline]
    pub fn number(&self, row: usize, column: usize) -> Option<i64> {
        match self.get(row, column) {
            Value::Int(number) => Some(number.into()),
            Value::BigInt(number) | Value::Time(number) => Some(number),
            _ => None,
        }
    }

    pub fn row(&self, row: usize) -> impl Iterator<Item = Value<'_>> {
        (0..self.columns.len()).map(move |column| self.get(row, column))
    }

    pub fn visit(&self, mut visit: impl FnMut(&[Value]) -> Result<()>) -> Result<()> {
        let mut values = Vec::new();
        self.rows().try_for_each(|row| {
            values.clear();
            values.extend(self.row(row));
            visit(&values)
        })
    }

    /// The archive stores sums of these, so the recipe may never change.
    pub fn digest(&self, row: usize, columns: Range<usize>) -> u64 {
        columns.fold(0, |seed, column| match self.get(row, column) {
            Value::Null => !seed,
            Value::Int(number) => xxh3_64_with_seed(&number.to_le_bytes(), seed),
            Value::BigInt(number) | Value::Time(number) => xxh3_64_with_seed(&number.to_le_bytes(), seed),
            Value::Double(number) => xxh3_64_with_seed(&number.to_le_bytes(), seed),
            Value::Text(text) => xxh3_64_with_seed(text.as_bytes(), seed),
            Value::Uuid(id) => xxh3_64_with_seed(&id, seed),
            Value::Bytes(bytes) => xxh3_64_with_seed(bytes, seed),
        })
    }

    pub fn key_digests(&self) -> Vec<u64> {
        self.rows().map(|row| self.digest(row, 0..self.layout.key_len)).collect()
    }

    /// Keys hold only whole numbers, times and texts.
    #[inline]
    pub fn compare_keys(&self, row: usize, other: &Frame, other_row: usize) -> Ordering {
        let compare = |column: usize| match self.columns[column] {
            Column::Text(_) => self.get(row, column).text().cmp(&other.get(other_row, column).text()),
            _ => self.number(row, column).cmp(&other.number(other_row, column)),
        };
        (0..self.layout.key_len).map(compare).find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
    }

    /// The rows' numbers, in order of their keys.
    pub fn key_order(&self) -> Vec<usize> {
        let mut rows: Vec<_> = self.rows().collect();
        rows.sort_by(|&a, &b| self.compare_keys(a, self, b));
        rows
    }

    /// The first row of each key, in order of the keys.
    pub fn distinct(&self) -> Frame {
        let mut rows = self.key_order();
        rows.dedup_by(|a, b| self.compare_keys(*a, self, *b).is_eq());
        self.take(&rows)
    }

    pub fn take(&self, rows: &[usize]) -> Frame {
        let first = rows.first().copied().unwrap_or(0);
        if rows.iter().copied().eq(first..first + rows.len()) {
            return Frame::new(self.layout, self.batch.slice(first, rows.len()));
        }
        let rows = UInt32Array::from_iter_values(rows.iter().map(|&row| row as u32));
        Frame::new(self.layout, take_record_batch(&self.batch, &rows).expect("the rows are the frame's own"))
    }

    pub fn filter(&self, mut keep: impl FnMut(usize) -> bool) -> Frame {
        self.take(&self.rows().filter(|&row| keep(row)).collect::<Vec<_>>())
    }

    pub fn with_column(&self, column: usize, values: impl Array + 'static) -> Result<Frame> {
        let mut columns = self.batch.columns().to_vec();
        columns[column] = Arc::new(values);
        Ok(Frame::new(self.layout, RecordBatch::try_new(self.batch.schema(), columns)?))
    }
}
