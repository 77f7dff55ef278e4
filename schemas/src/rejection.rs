//! Why a record cannot be stored.

use std::fmt;

use crate::Field;

/// How much of a record's own text a rejection quotes.
pub(crate) const MAX_SHOWN_BYTES: usize = 60;

/// The kind of fault: a small, fixed set, fit for a metric's label.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Reason {
    /// Not one JSON object in UTF-8, or not a whole row.
    Malformed,
    MissingField,
    InvalidValue,
    OutOfRange,
    TooLarge,
}

impl Reason {
    pub const ALL: [Reason; 5] =
        [Reason::Malformed, Reason::MissingField, Reason::InvalidValue, Reason::OutOfRange, Reason::TooLarge];

    pub fn name(self) -> &'static str {
        match self {
            Reason::Malformed => "malformed",
            Reason::MissingField => "missing_field",
            Reason::InvalidValue => "invalid_value",
            Reason::OutOfRange => "out_of_range",
            Reason::TooLarge => "too_large",
        }
    }
}

/// A reason, and a short sentence that names the field and the value.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rejection {
    pub reason: Reason,
    pub detail: String,
}

impl Rejection {
    pub fn new(reason: Reason, detail: impl Into<String>) -> Self {
        Rejection { reason, detail: detail.into() }
    }

    pub(crate) fn missing(field: Field) -> Self {
        Rejection::new(Reason::MissingField, format!("`{}` is missing or empty", field.name()))
    }

    pub(crate) fn of_value(reason: Reason, field: Field, value: &str, fault: &str) -> Self {
        let shown = &value[..value.floor_char_boundary(MAX_SHOWN_BYTES)];
        let more = if shown.len() < value.len() { "…" } else { "" };
        Rejection::new(reason, format!("`{}` {fault}: {shown:?}{more}", field.name()))
    }
}

impl fmt::Display for Rejection {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.detail)
    }
}

impl std::error::Error for Rejection {}
