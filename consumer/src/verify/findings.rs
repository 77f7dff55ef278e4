//! What a comparison found. It serializes as the JSON that `consumer verify` prints.

use std::collections::BTreeMap;
use std::fmt;

use anyhow::Result;
use serde::Serialize;
use serde_json::Value as Json;
use sparkify_runtime::grouped;
use sparkify_schemas::tables::SONGS;
use sparkify_schemas::{Kind, Table};

use super::entry::{Claim, Entry, decode};
use super::verdict::{Verdict, is_removed};
use crate::ingest::History;
use crate::store::contract::Profile;
use crate::store::position::{SourceGap, topic_label};
use crate::store::quality::Quality;

/// From the best outcome to the worst.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Proof {
    Proved,
    /// Nothing differs, but records are gone or a gap was accepted.
    Unproved,
    #[default]
    Differs,
}

#[derive(Default, Serialize)]
pub struct Findings {
    ok: bool,
    pub result: Proof,
    /// Rows written or deleted by a repair.
    pub repaired: u64,
    pub topics: BTreeMap<&'static str, Account>,
    pub tables: Vec<TableCounts>,
    pub coverage: Coverage,
    pub differences: Vec<Difference>,
    /// The differences that a repair found, if these findings are of the store after it.
    pub before_repair: Vec<Difference>,
    /// Faults that are not about one row.
    pub faults: Vec<String>,
    pub accepted_gaps: Vec<String>,
    pub not_checked: Vec<String>,
    /// The extra rows that a removal covers.
    pub rows_not_removed: u64,
    /// The ids of the removals that the store has yet to finish.
    pub unfinished_removals: Vec<String>,
    pub quality: Option<Quality>,
    /// Different rows that a record which is gone may have corrected.
    pub perhaps_corrected: u64,
    /// Those at which the store has stopped.
    #[serde(skip)]
    pub gaps: Vec<SourceGap>,
    #[serde(skip)]
    pub(super) expired_dead_letters: u64,
    #[serde(skip)]
    samples: usize,
}

/// What became of a topic's records. Without a period, `records` is the sum of the rest.
#[derive(Default, Serialize)]
pub struct Account {
    pub records: u64,
    pub stored: u64,
    /// Repeats, and versions that a correction replaced.
    pub duplicate: u64,
    pub not_a_play: u64,
    pub dead_letter: u64,
    /// Forgotten, retracted or expired.
    pub removed: u64,
    pub pending: u64,
    pub missing: u64,
}

#[derive(Serialize)]
pub struct TableCounts {
    #[serde(serialize_with = "name_of")]
    pub table: &'static Table,
    pub right: u64,
    pub missing: u64,
    pub extra: u64,
    pub different: u64,
    /// Stored rows that a record in flight or a record that is gone explains.
    pub unchecked: u64,
    /// Those of them whose records are gone.
    pub unproved: u64,
}

/// What share of the history and of the store could not be proved.
#[derive(Clone, Copy, Default, Serialize)]
pub struct Coverage {
    pub records: u64,
    pub records_gone: u64,
    pub rows: u64,
    pub rows_unproved: u64,
}

#[derive(Serialize)]
pub struct Difference {
    pub table: &'static str,
    pub problem: &'static str,
    pub key: BTreeMap<&'static str, Json>,
    /// The record that calls for the row, as `TOPIC/PARTITION/OFFSET`.
    pub record: Option<String>,
}

fn name_of<S: serde::Serializer>(table: &&Table, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(table.name)
}

impl Findings {
    pub(super) fn new(profile: &Profile, quality: Option<Quality>, gaps: Vec<SourceGap>, samples: usize) -> Findings {
        let counts =
            |&table| TableCounts { table, right: 0, missing: 0, extra: 0, different: 0, unchecked: 0, unproved: 0 };
        Findings {
            topics: profile.kinds().into_iter().map(|kind| (topic_label(kind), Account::default())).collect(),
            tables: profile.tables.iter().map(counts).collect(),
            quality,
            gaps,
            samples,
            ..Findings::default()
        }
    }

    pub(super) fn account(&mut self, kind: Kind) -> &mut Account {
        self.topics.entry(topic_label(kind)).or_default()
    }

    pub(super) fn set_proof(&mut self, proof: Proof) {
        (self.result, self.ok) = (proof, proof == Proof::Proved);
    }

    /// Those that no removal accounts for.
    pub fn unexplained_extra_rows(&self) -> u64 {
        self.tables.iter().map(|counts| counts.extra).sum::<u64>() - self.rows_not_removed
    }

    pub(super) fn has_differences(&self) -> bool {
        !self.faults.is_empty()
            || self.topics.values().any(|account| account.missing > 0)
            || self.tables.iter().any(|counts| counts.missing + counts.extra + counts.different > 0)
    }

    /// Takes all the entries of one row.
    pub(super) fn count(&mut self, entries: &[Entry], verdict: Verdict, history: &History) -> Result<()> {
        let Entry { table: index, key, .. } = entries[0];
        let table = self.tables[index].table;
        // A store's first table has a row for each play.
        if index == 0 || table == SONGS {
            self.account_for_row(if index == 0 { Kind::Event } else { Kind::Song }, entries, verdict);
        }
        self.rows_not_removed += u64::from(verdict == Verdict::Extra && is_removed(entries));
        let counts = &mut self.tables[index];
        counts.unproved += u64::from(matches!(verdict, Verdict::Unproved(_)));
        let (count, problem, right) = match verdict {
            Verdict::Absent => return Ok(()),
            Verdict::Right(_) => (&mut counts.right, None, None),
            Verdict::InFlight | Verdict::Unproved(_) => (&mut counts.unchecked, None, None),
            Verdict::Missing(right) => (&mut counts.missing, Some("missing"), Some(right)),
            Verdict::Different(right) => (&mut counts.different, Some("different"), Some(right)),
            Verdict::Extra => (&mut counts.extra, Some("extra"), None),
        };
        *count += 1;
        if let Some(problem) = problem
            && *count <= self.samples as u64
        {
            let key = table.names().into_iter().zip(decode(key)?.into_iter().map(|value| value.to_json())).collect();
            let record = right.and_then(|right| place(right, history));
            self.differences.push(Difference { table: table.name, problem, key, record });
        }
        Ok(())
    }

    fn account_for_row(&mut self, kind: Kind, entries: &[Entry], verdict: Verdict) {
        let records = entries.iter().filter(|entry| matches!(entry.claim(), Claim::Expected(_))).count() as u64;
        let account = self.account(kind);
        account.duplicate += records.saturating_sub(1);
        match verdict {
            Verdict::Missing(_) => account.missing += 1,
            _ => account.stored += records.min(1),
        }
    }

    pub(super) fn lacks_dead_letter(&mut self, kind: Kind, record: &str) {
        self.account(kind).missing += 1;
        if self.account(kind).missing <= self.samples as u64 {
            let (key, record) = (BTreeMap::new(), Some(record.into()));
            self.differences.push(Difference { table: "dead-letters", problem: "missing", key, record });
        }
    }
}

fn place(entry: &Entry, history: &History) -> Option<String> {
    let Claim::Expected(origin) = entry.claim() else { return None };
    let (source, _) = history.parts().nth(origin.source)?;
    Some(format!("{}/{}/{}", source.topic(), source.partition, origin.offset))
}

impl fmt::Display for Coverage {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let share = |part: u64, whole: u64| {
            format!("{} of {} ({:.2}%)", grouped(part), grouped(whole), 100.0 * part as f64 / whole.max(1) as f64)
        };
        let (records, rows) = (share(self.records_gone, self.records), share(self.rows_unproved, self.rows));
        write!(formatter, "records that are gone: {records}; stored rows with no record left to prove them: {rows}")
    }
}
