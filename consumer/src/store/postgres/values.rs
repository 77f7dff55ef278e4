//! Our values in Postgres's binary form.

use std::error::Error;

use anyhow::Result;
use bytes::{BufMut, BytesMut};
use sparkify_schemas::Value;
use tokio_postgres::Row;
use tokio_postgres::types::{FromSql, IsNull, ToSql, Type, to_sql_checked};

/// Postgres counts microseconds from the year 2000.
const EPOCH: i64 = 946_684_800_000_000;

pub const HOUR_MS: i64 = 3_600_000;
pub const DAY_MS: i64 = 24 * HOUR_MS;

#[derive(Debug)]
pub struct Sql<'a>(pub Value<'a>);

impl Sql<'_> {
    /// An end of a period, which is null if it is open.
    pub fn bound(ts: Option<i64>) -> Sql<'static> {
        Sql(ts.map_or(Value::Null, Value::instant))
    }
}

pub fn array_type(column: sparkify_schemas::Type) -> Type {
    match column {
        sparkify_schemas::Type::Int => Type::INT4_ARRAY,
        sparkify_schemas::Type::BigInt => Type::INT8_ARRAY,
        sparkify_schemas::Type::Double => Type::FLOAT8_ARRAY,
        sparkify_schemas::Type::Text => Type::TEXT_ARRAY,
        sparkify_schemas::Type::Time => Type::TIMESTAMPTZ_ARRAY,
        sparkify_schemas::Type::Uuid => Type::UUID_ARRAY,
        sparkify_schemas::Type::Bytes => Type::BYTEA_ARRAY,
    }
}

pub fn encode(value: Value, out: &mut BytesMut) {
    match value {
        Value::Null => {}
        Value::Int(number) => out.put_i32(number),
        Value::BigInt(number) => out.put_i64(number),
        Value::Double(number) => out.put_f64(number),
        Value::Text(text) => out.extend_from_slice(text.as_bytes()),
        // Wrapping, so that an `infinity` entered by hand can be read and then deleted.
        Value::Time(micros) => out.put_i64(micros.wrapping_sub(EPOCH)),
        Value::Uuid(id) => out.extend_from_slice(&id),
        Value::Bytes(bytes) => out.extend_from_slice(bytes),
    }
}

pub fn of_row(row: &Row) -> Result<Vec<Value<'_>>> {
    (0..row.len()).map(|column| Ok(row.try_get::<_, Sql>(column)?.0)).collect()
}

impl ToSql for Sql<'_> {
    fn to_sql(&self, _: &Type, out: &mut BytesMut) -> Result<IsNull, Box<dyn Error + Sync + Send>> {
        encode(self.0, out);
        Ok(if matches!(self.0, Value::Null) { IsNull::Yes } else { IsNull::No })
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    to_sql_checked!();
}

impl<'a> FromSql<'a> for Sql<'a> {
    fn from_sql(column: &Type, raw: &'a [u8]) -> Result<Self, Box<dyn Error + Sync + Send>> {
        Ok(Sql(match *column {
            Type::INT4 => Value::Int(FromSql::from_sql(column, raw)?),
            Type::INT8 => Value::BigInt(FromSql::from_sql(column, raw)?),
            Type::FLOAT8 => Value::Double(FromSql::from_sql(column, raw)?),
            Type::TEXT => Value::Text(FromSql::from_sql(column, raw)?),
            Type::TIMESTAMPTZ => Value::Time(i64::from_sql(column, raw)?.wrapping_add(EPOCH)),
            Type::UUID => Value::Uuid(raw.try_into()?),
            _ => return Err(format!("no column of ours has type {column}").into()),
        }))
    }

    fn from_sql_null(_: &Type) -> Result<Self, Box<dyn Error + Sync + Send>> {
        Ok(Sql(Value::Null))
    }

    fn accepts(_: &Type) -> bool {
        true
    }
}
