//! What the store or a record says about one row, in a form that is small enough to keep for every row.

use anyhow::Result;
use serde::{Deserialize, Serialize};
use sparkify_schemas::{Recency, Value};

/// A record of the history.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Origin {
    /// A later topic's records win over those of one that was deleted. See [`crate::ingest::Part`].
    pub generation: u32,
    /// The partition's index among those being verified.
    pub source: usize,
    pub offset: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Claim {
    /// The store has this row.
    Stored,
    /// A record before the store's position calls for it.
    Expected(Origin),
    /// The catalogue as a whole calls for it.
    Derived,
    /// A record at or past the store's position calls for it, and may or may not have been written yet.
    Pending,
    /// A version of a play that does not stand would call for it. That is no call, but it is a reason to judge the row.
    Replaced,
}

/// Who says that the row should be so, and how far that goes.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Witness {
    pub claim: Claim,
    /// A row is judged if any of its entries belongs to the period being verified.
    pub is_in_period: bool,
    /// Songs that are on their way may change what the row takes from the catalogue.
    pub is_changing: bool,
    pub fate: Fate,
}

/// What the removals say of a row or a record.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Fate {
    Kept,
    /// It is about at the store's horizon, and so may be there or not.
    Expiring,
    /// Only a record that the history still has could call for it.
    Removed,
    /// Nothing can call for it.
    Forgotten,
}

impl Fate {
    pub fn is_removed(self) -> bool {
        matches!(self, Fate::Removed | Fate::Forgotten)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry<'a> {
    /// The table's index among the store's.
    pub table: usize,
    pub key: &'a [u8],
    pub witness: Witness,
    /// Where the newest play wins, this version's. A greater rank wins over a later record.
    pub rank: Option<Recency>,
    /// A digest of the other columns, less a play's song and artist ids.
    pub content: [u8; 8],
    /// A digest of those ids.
    pub link: Option<[u8; 8]>,
    /// The whole row where it will be needed again, else empty.
    pub row: &'a [u8],
}

impl Entry<'_> {
    pub fn claim(&self) -> Claim {
        self.witness.claim
    }
}

/// Replaces the content of `out`.
pub fn encode<T: Serialize + ?Sized>(value: &T, out: &mut Vec<u8>) -> Result<()> {
    out.clear();
    *out = postcard::to_extend(value, std::mem::take(out))?;
    Ok(())
}

pub fn decode(bytes: &[u8]) -> Result<Vec<Value<'_>>> {
    Ok(postcard::from_bytes(bytes)?)
}
