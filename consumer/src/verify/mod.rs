//! Works out from the topics what a store must hold, compares, and on request mends.
//!
//! The position is read before the rows and the topics' ends after them. Whatever a running consumer wrote meanwhile
//! therefore comes from a record between the two, and a row that such a record touches is not held against the store.

mod basis;
mod entry;
mod expected;
mod ledger;
mod report;
mod verdict;

use anyhow::{Context, Result, bail};
use sparkify_runtime::Cluster;
use sparkify_schemas::Kind;
use sparkify_schemas::tables::{self, ARTISTS, SONGS, STAGING_SONGS};

pub use self::basis::Basis;
use self::entry::{Claim, decode};
use self::ledger::Ledger;
pub use self::report::Report;
use self::verdict::{Loss, Verdict, judge};
use crate::kafka;
use crate::store::catalogue::Catalogue;
use crate::store::contract::{Mend, Profile, Sink};
use crate::store::position::next_offset;

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    Compare,
    Repair,
}

struct Audit<'a> {
    cluster: &'a Cluster,
    profile: &'static Profile,
    mode: Mode,
    basis: Basis,
    as_of: i64,
    catalogue: Catalogue,
    report: Report,
}

/// The report is of the store as it was found. It names up to `samples` rows of each table.
pub async fn audit(
    cluster: &Cluster,
    profile: &'static Profile,
    sink: &mut dyn Sink,
    mode: Mode,
    samples: usize,
) -> Result<Report> {
    let as_of = jiff::Timestamp::now().as_microsecond();
    let before = kafka::extents(cluster, profile.kinds)?;
    let positions = sink.positions().await?;
    let links_lag = sink.has_deferred_work().await?;
    let new_ledger = |kind| {
        let stored = positions.iter().filter(|(source, _)| source.kind == kind).map(|(_, at)| at.next_offset);
        let held = before.iter().filter(|(source, _)| source.kind == kind).map(|(_, held)| held.end);
        Ledger::new(profile.tables, stored.sum::<i64>().max(held.sum()) as u64, mode == Mode::Repair)
    };
    let (mut songs, mut others) = (new_ledger(Kind::Song)?, new_ledger(Kind::Event)?);
    for (index, &table) in profile.tables.iter().enumerate() {
        let ledger = if [SONGS, STAGING_SONGS].contains(&table) { &mut songs } else { &mut others };
        sink.scan(table, &mut |row| ledger.add(index, row, Claim::Stored)).await?;
    }
    let quality = sink.quality().await?;
    let after = sink.positions().await?;
    let basis = Basis::new(cluster, profile.kinds, positions)?;
    if basis.positions.iter().any(|(source, at)| next_offset(&after, source) < at.next_offset)
        || before.keys().any(|source| !basis.extents.contains_key(source))
    {
        bail!("the store was rewound, or a topic made again, while it was being read; run this again");
    }

    let report = Report::new(profile, quality, links_lag, samples);
    let mut audit = Audit { cluster, profile, mode, basis, as_of, catalogue: Catalogue::default(), report };
    let mut bad_records = expected::BadRecords::read(cluster).await?;
    audit.expect(Kind::Song, &mut songs, &mut bad_records).await?;
    audit.compare(songs, Kind::Song, sink).await?;
    audit.expect_artists(&mut others)?;
    audit.expect(Kind::Event, &mut others, &mut bad_records).await?;
    audit.compare(others, Kind::Event, sink).await?;
    audit.report.conclude(&audit.basis);
    Ok(audit.report)
}

impl Audit<'_> {
    async fn compare(&mut self, ledger: Ledger, kind: Kind, sink: &mut dyn Sink) -> Result<()> {
        let songs_are_settled = self.report.pending(Kind::Song) == 0;
        // With records gone, a stored row may be newer than anything that the topics still say.
        let only_inserts = self.basis.has_loss();
        for bucket in ledger.into_buckets() {
            let bucket = bucket?;
            for entries in bucket.entries()?.chunk_by(|a, b| a.table == b.table) {
                let (index, table) = (entries[0].table, self.profile.tables[entries[0].table]);
                let (is_artists, is_songs) = (table == ARTISTS, table == SONGS);
                let loss = if is_artists { Loss::default() } else { self.basis.loss(kind) };
                let (put, delete) = (Vec::new(), Vec::new());
                let mut mend = Mend { table, put, delete, positions: &self.basis.positions, as_of: self.as_of };
                for row in entries.chunk_by(|a, b| a.key == b.key) {
                    let verdict = match judge(row, &loss, songs_are_settled && !self.report.links_lag) {
                        _ if is_artists && !songs_are_settled => {
                            Verdict::InFlight(row.iter().find(|entry| entry.claim == Claim::Stored))
                        }
                        verdict => verdict,
                    };
                    self.report.count(index, row, verdict, &self.basis)?;
                    if is_songs && let Some(entry) = verdict.standing() {
                        let values = decode(entry.row)?;
                        self.catalogue.add(&tables::stored_song(&values).context("a song lacks an id or a title")?)?;
                    }
                    match verdict {
                        _ if self.mode == Mode::Compare => {}
                        Verdict::Missing(expected) => mend.put.push(decode(expected.row)?),
                        Verdict::Different(expected) if !only_inserts => mend.put.push(decode(expected.row)?),
                        Verdict::Extra if !only_inserts => mend.delete.push(decode(row[0].key)?),
                        _ => {}
                    }
                }
                if !(mend.put.is_empty() && mend.delete.is_empty()) {
                    sink.mend(&mend).await?;
                    self.report.repaired += (mend.put.len() + mend.delete.len()) as u64;
                }
            }
        }
        Ok(())
    }
}
