//! Reads a store's rows, and the history that they are to be held against.
//!
//! The position is read before the rows, and the history after them. Whatever a running consumer wrote meanwhile
//! therefore comes from a record between the two, so a row may be as such a record makes it, and no other way.

use anyhow::{Result, ensure};
use sparkify_schemas::{Kind, Period, Subject, Subjects, Value};

use super::Request;
use super::ledger::{Ledger, Size};
use super::removals::{Fates, await_removals};
use crate::clock::now_ms;
use crate::ingest::{History, Upstream};
use crate::store::contract::{Connection, Profile, Progress};
use crate::store::position::next_offset;
use crate::store::quality::Quality;

/// The store's rows, and the history as it was just after they were read.
pub struct Snapshot {
    pub stored: Progress,
    pub ledger: Ledger,
    pub quality: Option<Quality>,
    pub history: History,
    pub began_ms: i64,
}

impl Snapshot {
    /// `None` if a removal came or was finished meanwhile, so that the rows may be of before it or of after.
    pub async fn take(
        upstream: &Upstream,
        profile: &'static Profile,
        store: &mut dyn Connection,
        Request { period, repairs, .. }: Request,
        is_compacted: bool,
    ) -> Result<Option<Snapshot>> {
        let awaited = await_removals(upstream, profile, store).await?;
        let (began_ms, before) = (now_ms(), upstream.history(profile).await?);
        let stored = store.progress().await?;
        let fates = Fates::new(profile, &before, &stored, is_compacted, began_ms);
        let mut ledger = Ledger::new(profile.tables, period, repairs, size(&before, &stored))?;
        for (index, &table) in profile.tables.iter().enumerate() {
            let subjects = Some(Subjects::of(table)).filter(|_| !fates.are_all_kept());
            let mut add = |row: &[Value]| {
                let subject = subjects.map_or_else(Subject::default, |subjects| subjects.read(row));
                ledger.add_stored(index, row, subject, fates.of(subject))
            };
            store.scan(table, &mut add).await?;
        }
        // These checks cannot be held to a period.
        let quality = if period == Period::default() { store.quality().await? } else { None };

        let now = upstream.meet(store).await?;
        let history = upstream.history(profile).await?;
        ensure!(
            stored.positions.iter().all(|(source, at)| next_offset(&now.positions, source) >= at.next_offset)
                && before.in_kafka.keys().all(|source| history.in_kafka.contains_key(source)),
            "the store was rewound, or a topic made again, while it was being read; run this again"
        );
        let removals = &history.known.removals;
        let is_still = removals.list().len() == awaited
            && stored.unfinished(removals) == now.unfinished(removals)
            && fates.agree_with(&Fates::new(profile, &history, &stored, is_compacted, began_ms));
        Ok(is_still.then_some(Snapshot { stored, ledger, quality, history, began_ms }))
    }
}

fn size(history: &History, stored: &Progress) -> Size {
    let records = |kind| {
        let held = history.parts().filter(|(source, _)| source.kind == kind).map(|(_, part)| part.end);
        let passed = stored.positions.iter().filter(|(source, _)| source.kind == kind).map(|(_, at)| at.furthest());
        held.sum::<i64>().max(passed.sum()) as u64
    };
    Size { songs: records(Kind::Song), events: records(Kind::Event) }
}
