//! Works out from the history what a store must hold, compares, and on request mends.

mod conclusion;
mod entry;
mod expected;
mod findings;
mod ledger;
mod removals;
mod repairs;
mod snapshot;
mod songs;
mod summaries;
mod verdict;

use std::collections::BTreeMap;
use std::mem::take;

use anyhow::{Result, ensure};
use sparkify_runtime::Cluster;
use sparkify_schemas::tables::{SONGS, SUMMARIES};
use sparkify_schemas::{Kind, Period, Table, Winner};

use self::entry::{Claim, Entry, Fate, Witness, decode};
use self::expected::KnownLetters;
pub use self::findings::{Account, Difference, Findings, Proof, TableCounts};
use self::ledger::{Buckets, Ledger};
use self::removals::GRACE_MS;
pub use self::removals::finish_removals;
use self::repairs::Repairs;
use self::snapshot::Snapshot;
use self::songs::Songs;
use self::verdict::{Doubts, Verdict, judge};
use crate::clock::now_ms;
use crate::ingest::{Filter, History, Survey, Upstream};
use crate::store::contract::{Auditor, Connection, Profile, Progress};

/// How often the store is read, if removals come meanwhile.
const MOST_TRIES: u32 = 10;

#[derive(Clone, Copy, Default)]
pub struct Request {
    pub period: Period,
    pub repairs: bool,
    /// Whether a repair may put back a version that a record which is gone may have corrected.
    pub may_overwrite: bool,
    /// How many rows to name, for each table and kind of difference.
    pub samples: usize,
}

struct Audit<'a> {
    cluster: &'a Cluster,
    profile: &'static Profile,
    period: Period,
    stored: Progress,
    history: History,
    /// It lets through the expired events that may still be there. They are those before `horizon`.
    filter: Filter,
    horizon: Option<i64>,
    /// The kinds whose topics may lose records from the middle, where offsets do not show it.
    compacted: Vec<Kind>,
    read_from_kafka: BTreeMap<Kind, u64>,
    /// The kinds of which the store may have had records that are gone.
    lost: Vec<Kind>,
    letters: KnownLetters,
    ledger: Ledger,
    songs: Songs,
    may_overwrite: bool,
    repairs: Option<Repairs>,
    findings: Findings,
}

/// The findings are of the store as it was before any repair.
pub async fn audit(
    upstream: &Upstream,
    profile: &'static Profile,
    store: &mut dyn Connection,
    request: Request,
) -> Result<Findings> {
    let Request { period, repairs, may_overwrite, samples } = request;
    let (cluster, kinds) = (&*upstream.cluster, profile.kinds());
    upstream.in_kafka(kinds.clone()).await?;
    let mut compacted = upstream.compacted(kinds.clone()).await?;
    let mut tries = 1..MOST_TRIES;
    let Snapshot { stored, ledger, quality, history, began_ms } = loop {
        match Snapshot::take(upstream, profile, store, request, compacted.contains(&Kind::Event)).await? {
            Some(snapshot) => break snapshot,
            None => {
                ensure!(tries.next().is_some(), "removals kept coming while the store was being read; run this again")
            }
        }
    };
    let survey = Survey::take(cluster, &history, &stored.positions)?;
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
        filter: Filter::new(profile, history.known.removals.clone(), began_ms - GRACE_MS),
        horizon: history.known.removals.horizon(profile.name, now_ms()),
        history,
        stored,
        letters: KnownLetters::read(cluster)?,
        ledger,
        songs: Songs::default(),
        may_overwrite,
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
    let summaries = take(&mut audit.ledger.summaries);
    audit.compare(summaries)?;
    audit.repair(store).await?;
    Ok(audit.conclude())
}

impl Audit<'_> {
    fn expect_artists(&mut self) -> Result<()> {
        let Some(index) = self.profile.tables.iter().position(|table| matches!(table.winner, Winner::LowestSong))
        else {
            return Ok(());
        };
        let witness = Witness { claim: Claim::Derived, is_in_period: true, is_changing: false, fate: Fate::Kept };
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
            verdict if SUMMARIES.contains(&table) => summaries::allow_for_changes(entries, verdict),
            verdict => verdict,
        };
        if table == SONGS {
            self.songs.add(entries, verdict)?;
        }
        if table == summaries::PLAYS {
            self.expect_summaries(entries, verdict)?;
        }
        if !entries.iter().any(|entry| entry.witness.is_in_period) {
            return Ok(());
        }
        self.findings.count(entries, verdict, &self.history)?;
        if let Verdict::Different(right) = verdict
            && !self.may_overwrite
            && self.may_be_outdated(right)
        {
            self.findings.perhaps_corrected += 1;
            return Ok(());
        }
        match (&mut self.repairs, verdict) {
            (Some(repairs), Verdict::Missing(right) | Verdict::Different(right)) => repairs.put(index, right.row),
            (Some(repairs), Verdict::Extra) => repairs.delete(index, key),
            _ => Ok(()),
        }
    }

    /// Whether the store has had later records of the entry's partition that are gone, as after a hole in the archive.
    fn may_be_outdated(&self, entry: &Entry) -> bool {
        let Claim::Expected(origin) = entry.claim() else { return false };
        let Some((source, part)) = self.history.parts().nth(origin.source) else { return false };
        let furthest = self.stored.positions.get(source).map_or(0, |at| at.furthest());
        furthest > part.end || part.holes.iter().any(|hole| origin.offset < hole.start && hole.start < furthest)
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
        self.findings.repaired += repairs.make(store, self.period, &positions, &self.history.known.removals).await?;
        Ok(())
    }
}
