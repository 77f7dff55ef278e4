//! Our values in Cassandra's binary form.

use anyhow::{Result, bail};
use scylla::serialize::SerializationError;
use scylla::serialize::row::{RowSerializationContext, SerializeRow};
use scylla::serialize::writers::RowWriter;
use scylla::value::{CqlValue, Row};
use sparkify_schemas::Value;

/// A row's values and then, if the statement has a place for it, its write timestamp.
pub struct Stamped<'a> {
    pub row: &'a [Value<'a>],
    pub stamp: i64,
}

pub fn serialize(
    row: &[Value],
    stamp: i64,
    context: &RowSerializationContext,
    writer: &mut RowWriter,
) -> Result<(), SerializationError> {
    for &value in row.iter().chain(&[Value::BigInt(stamp)]).take(context.columns().len()) {
        let cell = writer.make_cell_writer();
        match value {
            // A tombstone, so that a correction wins whole.
            Value::Null => Ok(cell.set_null()),
            Value::Int(number) => cell.set_value(&number.to_be_bytes()),
            Value::BigInt(number) => cell.set_value(&number.to_be_bytes()),
            Value::Double(number) => cell.set_value(&number.to_be_bytes()),
            Value::Text(text) => cell.set_value(text.as_bytes()),
            Value::Time(micros) => cell.set_value(&(micros / 1000).to_be_bytes()),
            Value::Uuid(id) => cell.set_value(&id),
            Value::Bytes(bytes) => cell.set_value(bytes),
        }
        .map_err(SerializationError::new)?;
    }
    Ok(())
}

impl SerializeRow for Stamped<'_> {
    fn serialize(&self, context: &RowSerializationContext, writer: &mut RowWriter) -> Result<(), SerializationError> {
        serialize(self.row, self.stamp, context, writer)
    }

    fn is_empty(&self) -> bool {
        false
    }
}

pub fn of_row(row: &Row) -> Result<Vec<Value<'_>>> {
    let values = row.columns.iter().map(|cell| {
        Ok(match cell {
            None => Value::Null,
            Some(CqlValue::BigInt(number)) => Value::BigInt(*number),
            Some(CqlValue::Double(number)) => Value::Double(*number),
            Some(CqlValue::Text(text)) => Value::Text(text),
            Some(CqlValue::Timestamp(millis)) => Value::Time(millis.0.saturating_mul(1000)),
            Some(_) => bail!("a column has a type that none of ours has"),
        })
    });
    values.collect()
}
