//! What the removals say of a stored row, even one whose record is gone; and a store that has yet to finish some.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use hashbrown::HashSet;
use sparkify_schemas::{Removal, Removals, Subject};

use super::entry::Fate;
use crate::clock::now_ms;
use crate::ingest::{Filter, History, NewestPlays, Upstream};
use crate::store::contract::{Profile, Progress, Writer};
use crate::store::removing::Next;

/// An event may stay for a day after it has expired. The minute allows for the servers' clocks.
pub const GRACE_MS: i64 = 86_400_000 + 60_000;
/// A stored row may expire, and its record with it, while the store is being read.
const READING_MS: i64 = 3_600_000;
/// How long a removal that a running consumer has in hand may show no progress before it is judged as it stands.
const LONGEST_WAIT: Duration = Duration::from_secs(60);

pub struct Fates {
    removals: Arc<Removals>,
    /// The removals after whose cut no record is gone. No lost record can then call for a row that they concern.
    is_whole_since: HashSet<String>,
    overdue_before: Option<i64>,
    expiring_before: Option<i64>,
}

impl Fates {
    pub fn new(profile: &Profile, history: &History, stored: &Progress, is_compacted: bool, now_ms: i64) -> Fates {
        let removals = history.known.removals.clone();
        let whole = removals.list().iter().filter(|it| !is_compacted && history.is_whole_since(it, &stored.positions));
        Fates {
            is_whole_since: whole.map(|removal| removal.id.clone()).collect(),
            overdue_before: removals.horizon(profile.name, now_ms - GRACE_MS),
            expiring_before: removals.horizon(profile.name, now_ms + READING_MS),
            removals,
        }
    }

    pub fn are_all_kept(&self) -> bool {
        self.removals.list().is_empty()
    }

    /// Whether the loss of records since has changed no row's fate.
    pub fn agree_with(&self, later: &Fates) -> bool {
        self.is_whole_since == later.is_whole_since
    }

    pub fn of(&self, Subject { user, ts }: Subject) -> Fate {
        let is_whole = |removal: &Removal| self.is_whole_since.contains(&removal.id);
        let is_before = |limit: Option<i64>| ts.zip(limit).is_some_and(|(ts, limit)| ts < limit);
        if user.is_some_and(|user| self.removals.is_forgotten(user)) {
            Fate::Forgotten
        } else if user.is_some_and(|user| self.removals.forgets(user, is_whole))
            || ts.is_some_and(|ts| self.removals.retracts(ts, is_whole))
            || is_before(self.overdue_before)
        {
            Fate::Removed
        } else if is_before(self.expiring_before) {
            Fate::Expiring
        } else {
            Fate::Kept
        }
    }
}

/// Waits while a running consumer gets on with a removal, since the rows that it has yet to reach are no fault.
///
/// Returns how many removals there were by then.
pub async fn await_removals(upstream: &Upstream, profile: &Profile, store: &mut dyn Writer) -> Result<usize> {
    let group = upstream.cluster.settings().namespace.group(profile.name);
    let (mut seen, mut moved_at) = (None, Instant::now());
    loop {
        let stored = upstream.meet(store).await?;
        let removals = upstream.removals(Vec::new()).await?.removals;
        if stored.unfinished(&removals).is_empty()
            || upstream.cluster.members(&group).unwrap_or_default().is_empty()
            || moved_at.elapsed() > LONGEST_WAIT
        {
            return Ok(removals.list().len());
        }
        if seen.is_none() {
            tracing::info!("waiting for {} to finish a removal", profile.name);
        }
        if seen.as_ref() != Some(&stored.removals) {
            (seen, moved_at) = (Some(stored.removals), Instant::now());
        }
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
}

/// Does what a worker would, for a repair: a removal that went on after it would take out rows that it had put.
pub async fn finish_removals(upstream: &Upstream, profile: &'static Profile, store: &mut dyn Writer) -> Result<()> {
    let stored = upstream.meet(store).await?;
    let removals = upstream.removals(Vec::new()).await?.removals;
    if stored.unfinished(&removals).is_empty() {
        return Ok(());
    }
    store.prepare(&upstream.in_kafka(profile.kinds()).await?).await?;
    store.record(&stored.unrecorded(&removals)).await?;
    loop {
        match store.remove(&removals, now_ms()).await? {
            Next::Nothing => return Ok(()),
            Next::AnotherStep => {}
            Next::NewestPlays { removal, users } => {
                let newest = NewestPlays::of(&users, Filter::new(profile, removals.clone(), now_ms()));
                store.restore_users(&removal, newest.search(upstream, profile, &stored.positions).await?).await?;
            }
        }
    }
}
