//! Our values in Cassandra's binary form.

use anyhow::{Result, bail};
use scylla::serialize::SerializationError;
use scylla::serialize::row::{RowSerializationContext, SerializeRow};
use scylla::serialize::writers::RowWriter;
use scylla::value::{CqlValue, Row};
use sparkify_schemas::Value;

use super::expiry::Life;

/// What an INSERT takes: a row, its write timestamp and its TTL.
pub struct Put<R> {
    pub row: R,
    pub stamp: i64,
    pub life: Life,
    /// A null is a tombstone, so that a correction wins whole. It is left out if there can be no older value.
    pub skips_nulls: bool,
}

impl<R> Put<R> {
    pub fn whole(row: R, stamp: i64, life: Life) -> Put<R> {
        Put { row, stamp, life, skips_nulls: false }
    }
}

/// What a DELETE takes: its write timestamp, and the first columns of a key.
pub struct Delete<'a> {
    pub stamp: i64,
    pub key: Vec<Value<'a>>,
}

impl<'a, R: AsRef<[Value<'a>]>> SerializeRow for Put<R> {
    fn serialize(&self, _: &RowSerializationContext, writer: &mut RowWriter) -> Result<(), SerializationError> {
        for &value in self.row.as_ref() {
            match value {
                Value::Null if self.skips_nulls => _ = writer.make_cell_writer().set_unset(),
                value => write(value, writer)?,
            }
        }
        write(Value::BigInt(self.stamp), writer)?;
        match self.life.ttl() {
            Some(seconds) => write(Value::Int(seconds), writer)?,
            None => _ = writer.make_cell_writer().set_unset(),
        }
        Ok(())
    }

    fn is_empty(&self) -> bool {
        false
    }
}

impl SerializeRow for Delete<'_> {
    fn serialize(&self, _: &RowSerializationContext, writer: &mut RowWriter) -> Result<(), SerializationError> {
        [Value::BigInt(self.stamp)].iter().chain(&self.key).try_for_each(|&value| write(value, writer))
    }

    fn is_empty(&self) -> bool {
        false
    }
}

#[inline]
fn write(value: Value, writer: &mut RowWriter) -> Result<(), SerializationError> {
    let cell = writer.make_cell_writer();
    let written = match value {
        Value::Null => Ok(cell.set_null()),
        Value::Int(number) => cell.set_value(&number.to_be_bytes()),
        Value::BigInt(number) => cell.set_value(&number.to_be_bytes()),
        Value::Double(number) => cell.set_value(&number.to_be_bytes()),
        Value::Text(text) => cell.set_value(text.as_bytes()),
        Value::Time(micros) => cell.set_value(&(micros / 1000).to_be_bytes()),
        Value::Uuid(id) => cell.set_value(&id),
        Value::Bytes(bytes) => cell.set_value(bytes),
    };
    written.map(drop).map_err(SerializationError::new)
}

pub fn of_row(row: &Row) -> Result<Vec<Value<'_>>> {
    let values = row.columns.iter().map(|cell| {
        Ok(match cell {
            None => Value::Null,
            Some(CqlValue::Int(number)) => Value::Int(*number),
            Some(CqlValue::BigInt(number)) => Value::BigInt(*number),
            Some(CqlValue::Double(number)) => Value::Double(*number),
            Some(CqlValue::Text(text)) => Value::Text(text),
            Some(CqlValue::Timestamp(millis)) => Value::Time(millis.0.saturating_mul(1000)),
            Some(_) => bail!("a column has a type that none of ours has"),
        })
    });
    values.collect()
}
