//! Works out from the history what a store must hold, compares, and on request mends.
//!
//! The position is read before the rows, and the history after them. Whatever a running consumer wrote meanwhile
//! therefore comes from a record between the two, so a row may be as such a record makes it, and no other way.

mod conclusion;
mod entry;
mod expected;
mod findings;
mod ledger;
mod repairs;
mod songs;
mod verdict;

use std::collections::BTreeMap;
use std::mem::take;

use anyhow::{Result, ensure};
use sparkify_runtime::Cluster;
use sparkify_schemas::tables::SONGS;
use sparkify_schemas::{Kind, Period, Table, Winner};

use self::entry::{Claim, Entry, Witness, decode};
use self::expected::KnownLetters;
pub use self::findings::{Account, Difference, Findings, Proof, TableCounts};
use self::ledger::{Buckets, Ledger, Size};
use self::repairs::Repairs;
use self::songs::Songs;
use self::verdict::{Doubts, Verdict, judge};
use crate::ingest::{History, Survey, Upstream};
use crate::store::contract::{Auditor, Profile, Progress};
use crate::store::position::next_offset;

#[derive(Clone, Copy, Default)]
pub struct Request {
    pub period: Period,
    pub repairs: bool,
    /// How many rows to name, for each table and kind of difference.
    pub samples: usize,
}

struct Audit<'a> {
    cluster: &'a Cluster,
    profile: &'static Profile,
    period: Period,
    stored: Progress,
    history: History,
    /// The kinds whose topics may lose records from the middle, where offsets do not show it.
    compacted: Vec<Kind>,
    read_from_kafka: BTreeMap<Kind, u64>,
    /// The kinds of which the store may have had records that are gone.
    lost: Vec<Kind>,
    letters: KnownLetters,
    ledger: Ledger,
    songs: Songs,
    oldest_event: Option<i64>,
    repairs: Option<Repairs>,
    findings: Findings,
}

/// The findings are of the store as it was before any repair.
pub async fn audit(
    upstream: &Upstream,
    profile: &'static Profile,
    store: &mut dyn Auditor,
    request: Request,
) -> Result<Findings> {
    let Request { period, repairs, samples } = request;
    let (cluster, kinds) = (&*upstream.cluster, profile.kinds());
    let before = upstream.history(kinds.clone()).await?;
    let stored = store.progress().await?;
    let mut ledger = Ledger::new(profile.tables, period, repairs, size(&before, &stored))?;
    for (index, &table) in profile.tables.iter().enumerate() {
        store.scan(table, &mut |row| ledger.add_stored(index, row)).await?;
    }
    // These checks cannot be held to a period.
    let quality = if period == Period::default() { store.quality().await? } else { None };

    let now = store.progress().await?.positions;
    let history = upstream.history(kinds.clone()).await?;
    ensure!(
        stored.positions.iter().all(|(source, at)| next_offset(&now, source) >= at.next_offset)
            && before.in_kafka.keys().all(|source| history.in_kafka.contains_key(source)),
        "the store was rewound, or a topic made again, while it was being read; run this again"
    );
    let survey = Survey::take(cluster, &history, &stored.positions)?;
    let mut compacted = upstream.compacted(kinds.clone()).await?;
    compacted.retain(|&kind| history.offsets_in_kafka(kind) > 0);
    let is_lost = |kind: &Kind| {
        history.lost_records(*kind, &stored.positions) > 0
            || compacted.contains(kind)
            || survey.gaps.iter().any(|gap| gap.source.kind == *kind)
    };
    let mut audit = Audit {
        cluster,
        profile,
        period,
        lost: kinds.iter().copied().filter(is_lost).collect(),
        compacted,
        read_from_kafka: BTreeMap::new(),
        history,
        stored,
        letters: KnownLetters::read(cluster)?,
        ledger,
        songs: Songs::default(),
        oldest_event: None,
        repairs: repairs.then(|| Repairs::new(profile.tables)).transpose()?,
        findings: Findings::new(profile, quality, survey.gaps, samples),
    };

    audit.expect(Kind::Song).await?;
    let songs = take(&mut audit.ledger.songs);
    audit.compare(songs)?;
    audit.expect_artists()?;
    audit.expect(Kind::Event).await?;
    let others = take(&mut audit.ledger.others);
    audit.compare(others)?;
    audit.repair(store).await?;
    Ok(audit.conclude())
}

fn size(history: &History, stored: &Progress) -> Size {
    let records = |kind| {
        let held = history.parts().filter(|(source, _)| source.kind == kind).map(|(_, part)| part.end);
        let passed = stored.positions.iter().filter(|(source, _)| source.kind == kind).map(|(_, at)| at.furthest());
        held.sum::<i64>().max(passed.sum()) as u64
    };
    Size { songs: records(Kind::Song), events: records(Kind::Event) }
}

impl Audit<'_> {
    fn expect_artists(&mut self) -> Result<()> {
        let Some(index) = self.profile.tables.iter().position(|table| matches!(table.winner, Winner::LowestSong))
        else {
            return Ok(());
        };
        let witness = Witness { claim: Claim::Derived, is_in_period: true, is_changing: false };
        self.songs.artists.values().try_for_each(|row| self.ledger.add(index, &entry::decode(row)?, witness))
    }

    fn compare(&mut self, buckets: Buckets) -> Result<()> {
        for bucket in buckets.read() {
            for entries in bucket?.entries()?.chunk_by(|a, b| (a.table, a.key) == (b.table, b.key)) {
                self.compare_row(entries)?;
            }
        }
        Ok(())
    }

    fn compare_row(&mut self, entries: &[Entry]) -> Result<()> {
        let Entry { table: index, key, .. } = entries[0];
        let table = self.profile.tables[index];
        let verdict = match judge(entries, self.doubts(table)) {
            Verdict::Missing(_) | Verdict::Different(_) | Verdict::Extra if self.is_changing_artist(table, key)? => {
                Verdict::InFlight
            }
            verdict => verdict,
        };
        if table == SONGS {
            self.songs.add(entries, verdict)?;
        }
        if !entries.iter().any(|entry| entry.witness.is_in_period) {
            return Ok(());
        }
        self.findings.count(entries, verdict, &self.history)?;
        match (&mut self.repairs, verdict) {
            (Some(repairs), Verdict::Missing(right) | Verdict::Different(right)) => repairs.put(index, right.row),
            (Some(repairs), Verdict::Extra) => repairs.delete(index, key),
            _ => Ok(()),
        }
    }

    fn doubts(&self, table: &Table) -> Doubts {
        Doubts {
            has_lost_records: table.kinds().iter().any(|kind| self.lost.contains(kind)),
            may_have_old_links: self.songs.are_changing() && self.lost.contains(&Kind::Song),
        }
    }

    fn is_changing_artist(&self, table: &Table, key: &[u8]) -> Result<bool> {
        let is_changing = |id: &sparkify_schemas::Value| id.text().is_some_and(|id| self.songs.is_artist_changing(id));
        Ok(matches!(table.winner, Winner::LowestSong) && decode(key)?.iter().any(is_changing))
    }

    async fn repair(&mut self, store: &mut dyn Auditor) -> Result<()> {
        let Some(repairs) = self.repairs.take() else { return Ok(()) };
        // A partition that the store has not begun must be among them, for its records to win over the repair too.
        let mut positions = self.stored.positions.clone();
        for source in self.history.in_kafka.keys() {
            positions.entry(source.clone()).or_default();
        }
        self.findings.repaired += repairs.make(store, &positions).await?;
        Ok(())
    }
}
