//! The `removals` table, and the order of a removal's steps.
//!
//! A step reads the rows of some users, makes sure that its removal is still unfinished, and only then deletes what it
//! read, at those rows' own stamps. So a step that comes late spares whatever was stored after the removal.
//!
//! A write that comes late cannot be refused. But it fails to move the position, so another member reads its records,
//! finds them removed, and [outranks](Cassandra::outrank) them.

use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use hashbrown::HashSet;
use serde::{Deserialize, Serialize};
use sparkify_schemas::{Order, Period, Removal, Removals};
use tokio::time::{Duration, Instant};

use super::expiry::{Expiry, year_of};
use super::revise::USERS_AT_ONCE;
use super::rules::Version;
use super::{Cassandra, PROFILE, plays};
use crate::clock::now_ms;
use crate::store::batch::Batch;
use crate::store::contract::Moved;
use crate::store::removing::{Carried, Next, Remover};

/// A step takes on no more users after this long.
const STEP: Duration = Duration::from_millis(400);
/// Only a record that was sent before a removal was recorded can be in a batch that was filtered without it. This
/// allows for clocks that differ.
const CLOCK_MARGIN_MS: i64 = 120_000;
/// By default the server drops tombstones after this long, so nothing would stop a member that was frozen for longer.
const LONGEST_FREEZE_MS: i64 = 10 * 86_400_000;

/// What the removals mean for one write or one step.
pub struct Terms {
    pub expiry: Expiry,
    /// Added to each record's stamp. It grows with each change of retention, so that a row with the new TTL outranks the
    /// same row with the old one.
    pub shift: i64,
    /// The ids of the removals that these terms follow from.
    known: HashSet<String>,
    /// The removal of which this is a step.
    step_of: Option<String>,
}

impl Terms {
    pub fn new(removals: &Removals, now_ms: i64) -> Terms {
        Terms {
            expiry: Expiry { retention: removals.keep(PROFILE.name).and_then(|keep| keep.parse().ok()), now_ms },
            shift: removals.list().iter().filter(|removal| is_our_retention(removal)).count() as i64,
            known: removals.list().iter().map(|removal| removal.id.clone()).collect(),
            step_of: None,
        }
    }

    pub fn has_retention(&self) -> bool {
        self.expiry.retention.is_some()
    }
}

fn is_our_retention(removal: &Removal) -> bool {
    matches!(&removal.order, Order::Retain { store, .. } if store == PROFILE.name)
}

pub struct Recorded {
    id: String,
    walk: Walk,
    recorded_ms: i64,
    /// It is never unset, so a late step cannot reopen a removal.
    finished_ms: Option<i64>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Walk {
    /// It is the write timestamp too, so a late step does not move the walk back.
    steps: i64,
    /// How many of the listed users are done, or the token of the last user who is.
    cursor: Option<i64>,
    plays: u64,
}

/// A step found that another member has finished its removal.
#[derive(Debug)]
struct Overtaken;

impl std::fmt::Display for Overtaken {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str("another member has finished the removal")
    }
}

#[async_trait(?Send)]
impl Remover for Cassandra {
    async fn removals(&mut self) -> Result<Vec<Removal>> {
        if !self.find().await?.has("removals") {
            return Ok(Vec::new());
        }
        Ok(self.read_removals().await?.list().to_vec())
    }

    async fn record(&mut self, removals: &[Removal]) -> Result<()> {
        let (table, recorded) = (self.qualified("removals"), self.read_recorded().await?);
        for removal in removals.iter().filter(|removal| recorded.iter().all(|it| it.id != removal.id)) {
            let cql = format!("INSERT INTO {table} (part, id, body) VALUES ('order', ?, ?)");
            self.execute(cql, (&removal.id, serde_json::to_string(removal)?)).await?;
            let cql = format!("INSERT INTO {table} (part, id, recorded_ms) VALUES ('progress', ?, ?)");
            self.execute(cql, (&removal.id, now_ms())).await?;
        }
        Ok(())
    }

    async fn remove(&mut self, removals: &Removals, now_ms: i64) -> Result<Next> {
        let recorded = self.read_recorded().await?;
        let state = |removal: &Removal| recorded.iter().find(|it| it.id == removal.id);
        let listed = removals.list().iter().filter_map(|removal| Some((removal, state(removal)?)));
        // Once a year the retention is applied again, for the rows that ended too far ahead to be given a TTL.
        let yearly = listed.clone().rfind(|(removal, _)| is_our_retention(removal)).filter(|(_, state)| {
            removals.keep(PROFILE.name).is_some() && state.finished_ms.map(year_of) < Some(year_of(now_ms))
        });
        let Some((removal, state)) = listed.clone().find(|(_, state)| state.finished_ms.is_none()).or(yearly) else {
            let has_renamed = self.rename(&Terms::new(removals, now_ms)).await?;
            return Ok(if has_renamed { Next::AnotherStep } else { Next::Nothing });
        };
        let step_of = state.finished_ms.is_none().then(|| removal.id.clone());
        match self.step(removal, state.walk.clone(), &Terms { step_of, ..Terms::new(removals, now_ms) }).await {
            Err(error) if !error.is::<Overtaken>() => Err(error),
            _ => Ok(Next::AnotherStep),
        }
    }

    async fn restore_users(&mut self, _: &str, _: Batch) -> Result<()> {
        unreachable!("Cassandra has no table of users, so it never asks for their newest plays")
    }
}

impl Cassandra {
    pub(super) async fn read_removals(&self) -> Result<Removals> {
        let recorded = self.read_recorded().await?;
        let cql = format!("SELECT id, body FROM {} WHERE part = 'order'", self.qualified("removals"));
        let mut list = Vec::new();
        for (id, body) in self.select::<(String, String)>(cql, ()).await? {
            if recorded.iter().any(|it| it.id == id) {
                list.push(serde_json::from_str(&body).context("`removals.body` is damaged")?);
            }
        }
        Ok(Removals::new(list))
    }

    async fn read_recorded(&self) -> Result<Vec<Recorded>> {
        let table = self.qualified("removals");
        let cql = format!("SELECT id, body, recorded_ms, finished_ms FROM {table} WHERE part = 'progress'");
        let rows = self.select::<(String, Option<String>, Option<i64>, Option<i64>)>(cql, ()).await?;
        let recorded = rows.into_iter().map(|(id, body, recorded_ms, finished_ms)| {
            let walk = body.as_deref().map(serde_json::from_str).transpose().context("`removals.body` is damaged")?;
            Ok(Recorded { id, walk: walk.unwrap_or_default(), recorded_ms: recorded_ms.unwrap_or(0), finished_ms })
        });
        recorded.collect()
    }

    pub(super) async fn carried(&self) -> Result<Vec<Carried>> {
        let carried = |it: Recorded| Carried { id: it.id, is_finished: it.finished_ms.is_some(), plays: it.walk.plays };
        Ok(self.read_recorded().await?.into_iter().map(carried).collect())
    }

    /// Fails if the store has recorded other removals than the terms know, or has finished the one that they serve.
    pub(super) async fn require_current(&self, terms: &Terms) -> Result<Vec<Recorded>> {
        let recorded = self.read_recorded().await?;
        ensure!(recorded.len() == terms.known.len() && recorded.iter().all(|it| terms.known.contains(&it.id)), Moved);
        let is_overtaken = |it: &Recorded| it.finished_ms.is_some() && terms.step_of.as_ref() == Some(&it.id);
        ensure!(!recorded.iter().any(is_overtaken), Overtaken);
        Ok(recorded)
    }

    async fn step(&self, removal: &Removal, mut walk: Walk, terms: &Terms) -> Result<()> {
        let began = Instant::now();
        loop {
            let (users, cursor) = match &removal.order {
                Order::Forget { users } => {
                    let done = walk.cursor.unwrap_or(0);
                    (
                        users.iter().skip(done as usize).take(USERS_AT_ONCE).copied().collect(),
                        done + USERS_AT_ONCE as i64,
                    )
                }
                Order::Retract { .. } => self.users_after(walk.cursor).await?,
                Order::Retain { .. } if is_our_retention(removal) => self.users_after(walk.cursor).await?,
                Order::Retain { .. } | Order::Lift { .. } => (Vec::new(), 0),
            };
            walk.plays += match &removal.order {
                _ if users.is_empty() => 0,
                Order::Forget { .. } => self.forget(&users, &[], terms).await?,
                Order::Retract { period } => self.retract(&users, *period, terms).await?,
                Order::Retain { .. } | Order::Lift { .. } => self.retain(&users, terms).await?,
            };
            walk.cursor = (!users.is_empty()).then_some(cursor);
            if walk.cursor.is_none() || began.elapsed() > STEP {
                return self.save(removal, walk, terms).await;
            }
        }
    }

    /// The next users in the order of their tokens, and the token of the last.
    async fn users_after(&self, token: Option<i64>) -> Result<(Vec<i64>, i64)> {
        let cql = format!(
            "SELECT DISTINCT userid, token(userid) FROM {} WHERE token(userid) > ? LIMIT {USERS_AT_ONCE}",
            self.qualified("user_sessions")
        );
        let rows = self.select::<(i64, i64)>(cql, (token.unwrap_or(i64::MIN),)).await?;
        Ok((rows.iter().map(|&(user, _)| user).collect(), rows.last().map_or(0, |&(_, token)| token)))
    }

    /// A walk with no cursor has ended.
    async fn save(&self, removal: &Removal, mut walk: Walk, terms: &Terms) -> Result<()> {
        let (table, row) = (self.qualified("removals"), "WHERE part = 'progress' AND id = ?");
        walk.steps += 1;
        let (body, finished_ms) = (serde_json::to_string(&walk)?, walk.cursor.is_none().then_some(terms.expiry.now_ms));
        let cql = format!("UPDATE {table} USING TIMESTAMP ? SET body = ?, finished_ms = ? {row}");
        self.execute(cql, (walk.steps, body, scylla::value::MaybeUnset::from_option(finished_ms), &removal.id)).await
    }

    /// Deletes the batch's removed plays that a late write may yet bring, at their own stamps.
    pub(super) async fn outrank(&self, batch: &Batch, recorded: &[Recorded], terms: &Terms) -> Result<()> {
        let mut at_risk: Vec<Version<&str>> = Vec::new();
        let first_stamp = batch.removed_plays.iter().map(|play| play.stamp).min().unwrap_or(i64::MAX);
        for removal in batch.removals.list() {
            let recorded_ms = recorded.iter().find(|it| it.id == removal.id).map_or(0, |it| it.recorded_ms);
            let last_stamp = (recorded_ms + CLOCK_MARGIN_MS) * 1000;
            if first_stamp > last_stamp || recorded_ms + LONGEST_FREEZE_MS < terms.expiry.now_ms {
                continue;
            }
            let (users, period): (HashSet<i64>, Option<Period>) = match &removal.order {
                Order::Forget { users } => (users.iter().copied().collect(), None),
                Order::Retract { period } => (HashSet::new(), Some(*period)),
                Order::Retain { .. } if is_our_retention(removal) => {
                    let to = batch.removals.horizon(PROFILE.name, terms.expiry.now_ms);
                    (HashSet::new(), to.map(|to| Period { from: None, to: Some(to) }))
                }
                Order::Retain { .. } | Order::Lift { .. } => continue,
            };
            let versions = batch.removed_plays.iter().map(|play| plays::version(play, &batch.texts));
            at_risk.extend(versions.filter(|Version { key, stamp, .. }| {
                *stamp <= last_stamp && (users.contains(&key.user_id) || period.is_some_and(|it| it.contains(key.ts)))
            }));
        }
        at_risk.sort_unstable_by_key(|play| play.key.user_id);
        let (forgotten, others): (Vec<_>, Vec<_>) =
            at_risk.into_iter().partition(|play| batch.removals.is_forgotten(play.key.user_id));
        let of_each_user: Vec<_> = forgotten.chunk_by(|a, b| a.key.user_id == b.key.user_id).collect();
        for some in of_each_user.chunks(USERS_AT_ONCE) {
            let users: Vec<i64> = some.iter().map(|theirs| theirs[0].key.user_id).collect();
            self.forget(&users, &some.concat(), terms).await?;
        }
        self.take_out_unseen(&others, terms).await
    }

    /// After the tables are emptied, no late write of an expired play is feared, and there are many to pass over.
    pub(super) async fn stop_outranking_expired_plays(&self) -> Result<()> {
        let table = self.qualified("removals");
        for removal in self.read_removals().await?.list().iter().filter(|removal| is_our_retention(removal)) {
            let cql = format!("UPDATE {table} SET recorded_ms = 0 WHERE part = 'progress' AND id = ?");
            self.execute(cql, (&removal.id,)).await?;
        }
        Ok(())
    }
}
