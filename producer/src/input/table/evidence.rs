//! Works out a table's one dialect from its rows, or finds that they leave it open.
//!
//! Each row is taken in the first dialect that agrees with all rows taken before it. So the whole table is read in one
//! dialect, though which one may be known only at its end. A dialect that cannot have written a row is ruled out. If one
//! is left that would have read some row differently, the table is ambiguous and is refused.

use anyhow::{Result, anyhow};

use super::dialect::Dialect;

/// One damaged row can look like another dialect's, so it takes this many rows to rule out the standard.
const MISFITS_AGAINST_STANDARD: u32 = 2;

/// How another dialect reads a row that has been taken.
#[derive(Clone, Copy, PartialEq)]
pub enum Reading {
    Same,
    Different,
    /// It reads the row differently, but that matters only if a later row speaks for this dialect.
    FarFetched,
    /// It cannot have written the row.
    Misfit,
}

#[derive(Clone)]
pub struct Evidence {
    /// The dialects that are not ruled out, in order of preference.
    candidates: Vec<Candidate>,
}

#[derive(Clone)]
struct Candidate {
    dialect: Dialect,
    misfits: u32,
    /// The first line that it reads differently, and the first where that is not far-fetched.
    first_difference: Option<u64>,
    first_doubt: Option<u64>,
}

impl Candidate {
    fn agrees_so_far(&self) -> bool {
        self.misfits == 0 && self.first_difference.is_none()
    }

    fn is_ruled_out(&self) -> bool {
        self.misfits >= if self.dialect == Dialect::Standard { MISFITS_AGAINST_STANDARD } else { 1 }
    }
}

impl Evidence {
    pub fn new(dialects: &[Dialect]) -> Evidence {
        let candidate = |&dialect| Candidate { dialect, misfits: 0, first_difference: None, first_doubt: None };
        Evidence { candidates: dialects.iter().map(candidate).collect() }
    }

    pub fn candidates(&self) -> impl Iterator<Item = Dialect> {
        self.candidates.iter().map(|candidate| candidate.dialect)
    }

    /// The dialect in which the rows so far were taken.
    pub fn favourite(&self) -> Dialect {
        let favourite = self.candidates.iter().find(|candidate| candidate.agrees_so_far());
        favourite.expect("the dialect that takes a row agrees with it").dialect
    }

    /// The dialect in which to take the row at `line`, or `None` if no candidate `fits` it and so it is a bad row.
    ///
    /// Fails if it fits only a dialect that disagrees with the rows taken before.
    pub fn choose(&self, line: u64, fits: impl Fn(Dialect) -> bool) -> Result<Option<Dialect>> {
        let mut fitting = self.candidates.iter().filter(|candidate| fits(candidate.dialect));
        if let Some(chosen) = fitting.clone().find(|candidate| candidate.agrees_so_far()) {
            return Ok(Some(chosen.dialect));
        }
        match fitting.next() {
            Some(rival) => Err(ambiguity(rival.first_difference.unwrap_or(line))),
            None => Ok(None),
        }
    }

    /// The evidence once the row at `line` has been taken.
    pub fn with_row(&self, line: u64, reading: impl Fn(Dialect) -> Reading) -> Evidence {
        let mut candidates = self.candidates.clone();
        for candidate in &mut candidates {
            match reading(candidate.dialect) {
                Reading::Same => {}
                Reading::Misfit => candidate.misfits += 1,
                Reading::FarFetched => _ = candidate.first_difference.get_or_insert(line),
                Reading::Different => {
                    candidate.first_difference.get_or_insert(line);
                    candidate.first_doubt.get_or_insert(line);
                }
            }
        }
        candidates.retain(|candidate| !candidate.is_ruled_out());
        Evidence { candidates }
    }

    /// Fails if a dialect that is not ruled out would have given other records.
    pub fn expect_no_doubt(&self) -> Result<()> {
        match self.candidates.iter().filter_map(|candidate| candidate.first_doubt).min() {
            Some(line) => Err(ambiguity(line)),
            None => Ok(()),
        }
    }
}

fn ambiguity(line: u64) -> anyhow::Error {
    let advice = Dialect::ALL.map(Dialect::advice).join("; ");
    anyhow!("line {line}: the table's quotes or backslashes are ambiguous. Pass {advice}")
}
