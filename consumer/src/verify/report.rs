//! What a comparison found, for people and as JSON.

use std::collections::BTreeMap;
use std::fmt;

use anyhow::Result;
use serde::Serialize;
use serde_json::Value as Json;
use sparkify_runtime::{grouped, printable};
use sparkify_schemas::tables::SONGS;
use sparkify_schemas::{Kind, Table};

use super::Basis;
use super::entry::{Claim, Entry, decode};
use super::verdict::Verdict;
use crate::cli::output::{Sheet, json};
use crate::store::contract::{Profile, Quality};
use crate::store::position::{Gap, topic_label};

#[derive(Serialize)]
pub struct Report {
    pub ok: bool,
    /// Rows written or deleted by a repair.
    pub repaired: u64,
    topics: BTreeMap<&'static str, Account>,
    tables: Vec<TableCounts>,
    pub differences: Vec<Difference>,
    /// The differences that a repair found, if this report is of the store after it.
    pub before_repair: Vec<Difference>,
    /// Faults that are not about one row.
    faults: Vec<String>,
    not_checked: Vec<String>,
    quality: Option<Quality>,
    #[serde(skip)]
    pub(super) expired_dead_letters: u64,
    /// The store has yet to bring its songs to older plays.
    #[serde(skip)]
    pub(super) links_lag: bool,
    #[serde(skip)]
    samples: usize,
}

/// `records` is the sum of the rest.
#[derive(Default, Serialize)]
pub(super) struct Account {
    pub records: u64,
    stored: u64,
    /// Repeats, and versions that a correction replaced.
    duplicate: u64,
    pub not_a_play: u64,
    pub dead_letter: u64,
    pub pending: u64,
    missing: u64,
}

#[derive(Serialize)]
struct TableCounts {
    table: &'static str,
    #[serde(skip)]
    layout: &'static Table,
    right: u64,
    missing: u64,
    extra: u64,
    different: u64,
    /// Stored rows that a record in flight or a record that is gone may explain.
    unchecked: u64,
}

#[derive(Serialize)]
pub struct Difference {
    table: &'static str,
    problem: &'static str,
    key: BTreeMap<&'static str, Json>,
    /// The record that calls for the row, as `TOPIC/PARTITION/OFFSET`.
    record: Option<String>,
}

impl Report {
    pub(super) fn new(profile: &Profile, quality: Option<Quality>, links_lag: bool, samples: usize) -> Report {
        let counts = |&layout: &&'static Table| TableCounts {
            table: layout.name,
            layout,
            right: 0,
            missing: 0,
            extra: 0,
            different: 0,
            unchecked: 0,
        };
        Report {
            ok: false,
            repaired: 0,
            topics: profile.kinds.iter().map(|&kind| (topic_label(kind), Account::default())).collect(),
            tables: profile.tables.iter().map(counts).collect(),
            differences: Vec::new(),
            before_repair: Vec::new(),
            faults: Vec::new(),
            not_checked: Vec::new(),
            quality,
            expired_dead_letters: 0,
            links_lag,
            samples,
        }
    }

    pub(super) fn account(&mut self, kind: Kind) -> &mut Account {
        self.topics.entry(topic_label(kind)).or_default()
    }

    pub(super) fn pending(&self, kind: Kind) -> u64 {
        self.topics.get(topic_label(kind)).map_or(0, |account| account.pending)
    }

    pub fn is_complete(&self) -> bool {
        self.not_checked.is_empty()
    }

    pub fn extra_rows(&self) -> u64 {
        self.tables.iter().map(|counts| counts.extra).sum()
    }

    pub fn unchecked_rows(&self) -> u64 {
        self.tables.iter().map(|counts| counts.unchecked).sum()
    }

    pub(super) fn count(&mut self, table: usize, entries: &[Entry], verdict: Verdict, basis: &Basis) -> Result<()> {
        let layout = self.tables[table].layout;
        // A store's first table has a row for each play.
        if table == 0 || layout.name == SONGS.name {
            let records = entries.iter().filter(|entry| matches!(entry.claim, Claim::Expected { .. })).count() as u64;
            let account = self.account(if table == 0 { Kind::Event } else { Kind::Song });
            account.duplicate += records.saturating_sub(1);
            match verdict {
                Verdict::Missing(_) => account.missing += 1,
                _ => account.stored += records.min(1),
            }
        }
        let counts = &mut self.tables[table];
        let (count, problem) = match verdict {
            Verdict::Right(_) => (&mut counts.right, None),
            Verdict::InFlight(None) => return Ok(()),
            Verdict::InFlight(Some(_)) | Verdict::Unaccounted(_) => (&mut counts.unchecked, None),
            Verdict::Missing(_) => (&mut counts.missing, Some("missing")),
            Verdict::Extra => (&mut counts.extra, Some("extra")),
            Verdict::Different(_) => (&mut counts.different, Some("different")),
        };
        *count += 1;
        if let Some(problem) = problem.filter(|_| *count <= self.samples as u64) {
            let record = verdict.standing().and_then(|entry| match entry.claim {
                Claim::Expected { origin, .. } => Some((basis.extents.keys().nth(origin.source)?, origin.offset)),
                _ => None,
            });
            self.differences.push(Difference {
                table: layout.name,
                problem,
                key: layout.names().into_iter().zip(decode(entries[0].key)?.into_iter().map(json)).collect(),
                record: record.map(|(source, offset)| format!("{}/{}/{offset}", source.topic(), source.partition)),
            });
        }
        Ok(())
    }

    pub(super) fn lacks_dead_letter(&mut self, kind: Kind, record: &str) {
        self.account(kind).missing += 1;
        if self.account(kind).missing <= self.samples as u64 {
            let (key, record) = (BTreeMap::new(), Some(record.into()));
            self.differences.push(Difference { table: "dead-letters", problem: "missing", key, record });
        }
    }

    pub(super) fn conclude(&mut self, basis: &Basis) {
        let mut note = |applies: bool, text: String| self.not_checked.extend(applies.then_some(text));
        for kind in [Kind::Event, Kind::Song] {
            let (topic, loss) = (topic_label(kind), basis.loss(kind));
            let pending = self.topics.get(topic).map_or(0, |account| account.pending);
            let and = if kind == Kind::Song { ", and so `artists` and the ids in `songplays`" } else { "" };
            note(pending > 0, format!("{} records on {topic} that are not stored yet{and}", grouped(pending)));
            note(!loss.sources.is_empty(), format!("rows that may come from records which {topic} no longer has"));
            note(loss.earlier_topic, format!("rows that may come from an earlier {topic} topic, since deleted"));
        }
        note(self.links_lag, "the ids in `songplays`, which late songs have yet to reach".into());
        let expired = self.expired_dead_letters;
        note(expired > 0, format!("{} dead letters that their topic no longer has", grouped(expired)));

        let gaps = Gap::find(&basis.extents, &basis.positions);
        self.faults.extend(gaps.iter().map(|gap| format!("{gap}; see `consumer accept-gap`")));
        // A store that is filling a dropped table again has loose references until it has caught up.
        let is_settled = !self.links_lag && self.topics.values().all(|account| account.pending == 0);
        for check in self.quality.iter().flat_map(|quality| &quality.checks).filter(|check| check.violations > 0) {
            let list = if is_settled { &mut self.faults } else { &mut self.not_checked };
            list.push(format!("{} rows break the rule that {}", grouped(check.violations), check.rule));
        }
        self.ok = self.faults.is_empty()
            && self.topics.values().all(|account| account.missing == 0)
            && self.tables.iter().all(|counts| counts.missing + counts.extra + counts.different == 0);
        self.differences.sort_by_key(|difference| (difference.table, difference.problem));
    }
}

impl fmt::Display for Report {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let row = |name: &str, counts: &[u64]| {
            [name.into()].into_iter().chain(counts.iter().map(|&count| grouped(count).into())).collect::<Vec<Json>>()
        };
        let mut topics =
            Sheet::new(&["topic", "records", "stored", "duplicate", "not a play", "dead letter", "pending", "missing"]);
        for (topic, &Account { records, stored, duplicate, not_a_play, dead_letter, pending, missing }) in &self.topics
        {
            topics.rows.push(row(topic, &[records, stored, duplicate, not_a_play, dead_letter, pending, missing]));
        }
        let mut tables = Sheet::new(&["table", "right", "missing", "extra", "different", "unchecked"]);
        for &TableCounts { table, right, missing, extra, different, unchecked, .. } in &self.tables {
            tables.rows.push(row(table, &[right, missing, extra, different, unchecked]));
        }
        writeln!(formatter, "{}\n\n{}\n", topics.table(), tables.table())?;
        if let Some(Quality { plays, matched_plays, checks }) = &self.quality {
            let share = 100.0 * *matched_plays as f64 / (*plays).max(1) as f64;
            writeln!(formatter, "{} of {} plays match a song ({share:.2}%)", grouped(*matched_plays), grouped(*plays))?;
            let held = checks.iter().filter(|check| check.violations == 0).count();
            writeln!(formatter, "{held} of {} checks of keys and references hold", checks.len())?;
        }
        self.before_repair.iter().try_for_each(|difference| writeln!(formatter, "was {difference}"))?;
        self.differences.iter().try_for_each(|difference| writeln!(formatter, "{difference}"))?;
        self.faults.iter().try_for_each(|fault| writeln!(formatter, "{fault}"))?;
        self.not_checked.iter().try_for_each(|what| writeln!(formatter, "not checked: {what}"))?;
        if self.repaired > 0 {
            writeln!(formatter, "repaired {} rows", grouped(self.repaired))?;
        }
        Ok(())
    }
}

impl fmt::Display for Difference {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{} in {}:", self.problem, self.table)?;
        for (column, value) in &self.key {
            write!(formatter, " {column}={}", printable(&value.to_string()))?;
        }
        self.record.iter().try_for_each(|record| write!(formatter, " (record {record})"))
    }
}
