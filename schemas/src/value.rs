//! The values of a row, in the few types that every store has.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Type {
    Int,
    BigInt,
    Double,
    Text,
    Time,
    Uuid,
    Bytes,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Value<'a> {
    Null,
    Int(i32),
    BigInt(i64),
    Double(f64),
    Text(&'a str),
    /// Epoch microseconds: finer than any event, but a row edited by hand may use them.
    Time(i64),
    Uuid([u8; 16]),
    Bytes(&'a [u8]),
}

impl<'a> Value<'a> {
    /// A time, given in epoch milliseconds.
    pub fn instant(ts: i64) -> Self {
        Value::Time(ts.saturating_mul(1000))
    }

    pub fn text_or_null(text: &'a Option<impl AsRef<str>>) -> Self {
        text.as_ref().map_or(Value::Null, |text| Value::Text(text.as_ref()))
    }

    pub fn double_or_null(number: Option<f64>) -> Self {
        number.map_or(Value::Null, Value::Double)
    }

    pub fn text(self) -> Option<&'a str> {
        if let Value::Text(text) = self { Some(text) } else { None }
    }

    pub fn bytes(self) -> Option<&'a [u8]> {
        if let Value::Bytes(bytes) = self { Some(bytes) } else { None }
    }

    pub fn double(self) -> Option<f64> {
        if let Value::Double(number) = self { Some(number) } else { None }
    }

    pub fn big_int(self) -> Option<i64> {
        if let Value::BigInt(number) = self { Some(number) } else { None }
    }

    /// A time, in epoch milliseconds.
    pub fn millis(self) -> Option<i64> {
        if let Value::Time(micros) = self { Some(micros.div_euclid(1000)) } else { None }
    }

    pub fn to_json(self) -> serde_json::Value {
        match self {
            Value::Null => serde_json::Value::Null,
            Value::Int(number) => number.into(),
            Value::BigInt(number) => number.into(),
            Value::Double(number) => number.into(),
            Value::Text(text) => text.into(),
            Value::Time(micros) => match jiff::Timestamp::from_microsecond(micros) {
                Ok(time) => time.to_string().into(),
                Err(_) => micros.into(),
            },
            Value::Uuid(id) => uuid::Uuid::from_bytes(id).to_string().into(),
            Value::Bytes(bytes) => String::from_utf8_lossy(bytes).into(),
        }
    }

    /// Bytes in a binary protocol, less any framing.
    pub fn size(self) -> usize {
        match self {
            Value::Null => 0,
            Value::Int(_) => 4,
            Value::BigInt(_) | Value::Double(_) | Value::Time(_) => 8,
            Value::Text(text) => text.len(),
            Value::Uuid(_) => 16,
            Value::Bytes(bytes) => bytes.len(),
        }
    }
}
