//! Gathers rows of one table into Arrow's columns.

use std::sync::Arc;

use delta_kernel::arrow::array::{
    ArrayRef, BinaryBuilder, Float64Builder, Int32Builder, Int64Builder, StringBuilder, TimestampMicrosecondBuilder,
};
use sparkify_schemas::{Table, Type, Value};
use uuid::Uuid;

pub struct Columns {
    pub layout: &'static Table,
    builders: Vec<Builder>,
}

enum Builder {
    Int(Int32Builder),
    BigInt(Int64Builder),
    Double(Float64Builder),
    Time(TimestampMicrosecondBuilder),
    /// A UUID is held as its text too, which every reader takes.
    Text(StringBuilder),
    Bytes(BinaryBuilder),
}

impl Columns {
    pub fn new(layout: &'static Table) -> Columns {
        Columns { layout, builders: layout.columns.iter().map(|&(_, kind)| Builder::new(kind)).collect() }
    }

    pub fn of<'v>(layout: &'static Table, rows: impl IntoIterator<Item: AsRef<[Value<'v>]>>) -> Columns {
        let mut columns = Columns::new(layout);
        rows.into_iter().for_each(|row| columns.push(row.as_ref()));
        columns
    }

    /// A short row, such as a key, is filled up with nulls.
    pub fn push(&mut self, row: &[Value]) {
        for (index, builder) in self.builders.iter_mut().enumerate() {
            builder.push(row.get(index).copied().unwrap_or(Value::Null));
        }
    }

    pub fn finish(self) -> Vec<ArrayRef> {
        self.builders.into_iter().map(Builder::finish).collect()
    }
}

impl Builder {
    fn new(kind: Type) -> Builder {
        match kind {
            Type::Int => Builder::Int(Int32Builder::new()),
            Type::BigInt => Builder::BigInt(Int64Builder::new()),
            Type::Double => Builder::Double(Float64Builder::new()),
            Type::Time => Builder::Time(TimestampMicrosecondBuilder::new().with_timezone("UTC")),
            Type::Text | Type::Uuid => Builder::Text(StringBuilder::new()),
            Type::Bytes => Builder::Bytes(BinaryBuilder::new()),
        }
    }

    #[inline]
    fn push(&mut self, value: Value) {
        match (self, value) {
            (Builder::Int(column), Value::Int(number)) => column.append_value(number),
            (Builder::Int(column), _) => column.append_null(),
            (Builder::BigInt(column), _) => column.append_option(value.big_int()),
            (Builder::Double(column), _) => column.append_option(value.double()),
            (Builder::Time(column), Value::Time(micros)) => column.append_value(micros),
            (Builder::Time(column), _) => column.append_null(),
            (Builder::Text(column), Value::Uuid(id)) => {
                column.append_value(Uuid::from_bytes(id).hyphenated().encode_lower(&mut Uuid::encode_buffer()));
            }
            (Builder::Text(column), _) => column.append_option(value.text()),
            (Builder::Bytes(column), _) => column.append_option(value.bytes()),
        }
    }

    fn finish(self) -> ArrayRef {
        match self {
            Builder::Int(mut column) => Arc::new(column.finish()),
            Builder::BigInt(mut column) => Arc::new(column.finish()),
            Builder::Double(mut column) => Arc::new(column.finish()),
            Builder::Time(mut column) => Arc::new(column.finish()),
            Builder::Text(mut column) => Arc::new(column.finish()),
            Builder::Bytes(mut column) => Arc::new(column.finish()),
        }
    }
}
