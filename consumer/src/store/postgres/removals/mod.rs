//! Records removals, and carries them out in steps.
//!
//! A step is one transaction that holds the namespace's lock alone, and commits its deletions with its progress. So it
//! takes effect once, and no writer sees a row of `time` or `users` that is about to go. Plays go before the rows that
//! they refer to, so that users may add foreign keys.

mod counts;
mod expiry;
mod sweep;

use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use sparkify_runtime::Namespace;
use sparkify_schemas::{Order, Period, Removal, Removals};
use tokio_postgres::types::Type;
use tokio_postgres::{Client, Transaction};

use self::sweep::Doomed;
use super::values::HOUR_MS;
use super::{Lock, PROFILE, Postgres, Room, schema, users};
use crate::store::batch::Batch;
use crate::store::contract::Moved;
use crate::store::removing::{Carried, Next, Remover};

#[async_trait(?Send)]
impl Remover for Postgres {
    async fn removals(&mut self) -> Result<Vec<Removal>> {
        if !schema::find(&self.client, &self.namespace).await?.has("removals") {
            return Ok(Vec::new());
        }
        let rows =
            self.client.query_typed(&format!("SELECT removal FROM \"{}\".removals", self.namespace), &[]).await?;
        rows.iter().map(|row| serde_json::from_str(row.get(0)).context("a row of `removals` is damaged")).collect()
    }

    async fn record(&mut self, removals: &[Removal]) -> Result<()> {
        let outcome = self.observer.clone().during(self.record_new(removals)).await;
        self.free_locks(outcome).await
    }

    async fn remove(&mut self, removals: &Removals, now_ms: i64) -> Result<Next> {
        let outcome = self.observer.clone().during(self.take_step(removals, now_ms)).await;
        self.free_locks(outcome).await
    }

    async fn restore_users(&mut self, removal: &str, newest: Batch) -> Result<()> {
        let outcome = self.observer.clone().during(self.finish_retraction(removal, newest)).await;
        self.free_locks(outcome).await
    }
}

impl Postgres {
    async fn record_new(&mut self, removals: &[Removal]) -> Result<()> {
        let recorded: hashbrown::HashSet<_> =
            carried(&self.client, &self.namespace).await?.into_iter().map(|carried| carried.id).collect();
        let new: Vec<_> = removals.iter().filter(|removal| !recorded.contains(&removal.id)).collect();
        if new.is_empty() {
            return Ok(());
        }
        let transaction = self.begin_writing(Lock::Exclusive).await?;
        for removal in new {
            let sql = "INSERT INTO removals (id, issued_ms, removal, retention) VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING";
            let (json, retention) = (serde_json::to_string(removal)?, expiry::retention_set_by(removal));
            let row = [
                (&removal.id as _, Type::TEXT),
                (&removal.issued_ms as _, Type::INT8),
                (&json as _, Type::TEXT),
                (&retention as _, Type::TEXT),
            ];
            let is_added = transaction.execute_typed(sql, &row).await? == 1;
            if is_added && let Order::Retract { period } = removal.order {
                users::retract(&transaction, &removal.id, period).await?;
            }
        }
        Ok(transaction.commit().await?)
    }

    async fn take_step(&mut self, removals: &Removals, now_ms: i64) -> Result<Next> {
        // Nothing is due at nearly every call, and then no writer is kept waiting.
        let horizon = removals.horizon(PROFILE.name, now_ms);
        let hour = horizon.map(|horizon| horizon / HOUR_MS);
        let is_expiry_due = hour.is_some() && hour != self.expired_hour;
        if !is_expiry_due && oldest_unfinished(&self.client, &self.namespace).await?.is_none() {
            return Ok(Next::Nothing);
        }

        let namespace = self.namespace.clone();
        let transaction = self.begin_removing(removals).await?;
        let next = match (oldest_unfinished(transaction.client(), &namespace).await?, horizon) {
            (Some(id), _) => {
                let removal = removals.list().iter().find(|removal| removal.id == id).ok_or(Moved)?;
                carry_on(&transaction, removal, horizon).await?
            }
            (None, Some(horizon)) => expiry::keep_up(&transaction, removals, horizon).await?,
            (None, None) => Next::Nothing,
        };
        transaction.commit().await?;
        // The step may have dropped partitions.
        self.room = Room::default();
        if matches!(next, Next::Nothing) {
            self.expired_hour = hour;
        }
        Ok(next)
    }

    async fn finish_retraction(&mut self, id: &str, mut newest: Batch) -> Result<()> {
        newest.keep_latest();
        let transaction = self.begin_removing(&newest.removals).await?;
        // Another member may have answered first.
        if let Some(stale) = awaited_users(&transaction, id).await? {
            users::restore(&transaction, &stale, &newest.plays, &newest.texts).await?;
            finish(&transaction, id).await?;
        }
        Ok(transaction.commit().await?)
    }

    async fn begin_removing(&mut self, removals: &Removals) -> Result<Transaction<'_>> {
        let transaction = self.begin_writing(Lock::Exclusive).await?;
        // The planner must see the times to skip partitions, read them in order, and have room to hash many users.
        let setup = "SET LOCAL plan_cache_mode = force_custom_plan; SET LOCAL enable_bitmapscan = off;
                     SET LOCAL work_mem = '256MB'";
        transaction.batch_execute(setup).await?;
        require_known(&transaction, removals).await?;
        Ok(transaction)
    }
}

/// One step of an unfinished removal.
async fn carry_on(transaction: &Transaction<'_>, removal: &Removal, horizon: Option<i64>) -> Result<Next> {
    let id = removal.id.as_str();
    let is_done = match (&removal.order, horizon) {
        (Order::Forget { users }, _) => {
            sweep::step(transaction, id, Doomed { period: Period::default(), users: Some(users) }).await?
                && users::forget(transaction, users).await?
        }
        (&Order::Retract { period }, _) => {
            if let Some(users) = awaited_users(transaction, id).await? {
                return Ok(Next::NewestPlays { removal: id.into(), users });
            }
            sweep::step(transaction, id, Doomed { period, users: None }).await?
                && !await_users(transaction, id, period).await?
        }
        (Order::Retain { store, .. }, Some(horizon)) if store == PROFILE.name => {
            expiry::step(transaction, id, horizon).await?
        }
        (Order::Retain { .. } | Order::Lift { .. }, _) => true,
    };
    if is_done {
        finish(transaction, id).await?;
    }
    Ok(Next::AnotherStep)
}

/// Ends a retraction's deleting. Returns whether it took any user's newest play.
async fn await_users(transaction: &Transaction<'_>, id: &str, period: Period) -> Result<bool> {
    // An earlier retraction may have fallen back on one of this period's plays.
    users::retract(transaction, id, period).await?;
    let sql = "UPDATE removals SET stage = 'restoring' WHERE id = $1 AND stale_users <> '{}'";
    Ok(transaction.execute_typed(sql, &[(&id, Type::TEXT)]).await? == 1)
}

async fn awaited_users(transaction: &Transaction<'_>, id: &str) -> Result<Option<Vec<i64>>> {
    let sql = "SELECT stale_users FROM removals WHERE id = $1 AND stage = 'restoring'";
    Ok(transaction.query_typed_opt(sql, &[(&id, Type::TEXT)]).await?.map(|row| row.get(0)))
}

async fn finish(transaction: &Transaction<'_>, id: &str) -> Result<()> {
    let sql = "UPDATE removals SET stage = 'finished', resume_at = NULL, stale_users = '{}' WHERE id = $1";
    transaction.execute_typed(sql, &[(&id, Type::TEXT)]).await?;
    Ok(())
}

async fn oldest_unfinished(client: &Client, namespace: &Namespace) -> Result<Option<String>> {
    let sql = format!(
        "SELECT id FROM \"{namespace}\".removals WHERE stage <> 'finished' ORDER BY issued_ms, id COLLATE \"C\" LIMIT 1"
    );
    Ok(client.query_typed_opt(&sql, &[]).await?.map(|row| row.get(0)))
}

pub async fn carried(client: &Client, namespace: &Namespace) -> Result<Vec<Carried>> {
    let sql = format!("SELECT id, stage = 'finished', plays FROM \"{namespace}\".removals ORDER BY issued_ms");
    let rows = client.query_typed(&sql, &[]).await?;
    Ok(rows
        .iter()
        .map(|row| Carried { id: row.get(0), is_finished: row.get(1), plays: row.get::<_, i64>(2) as u64 })
        .collect())
}

/// Fails with [`Moved`] unless just these are recorded: another member may have added one, or a restore lost one.
///
/// The namespace's lock keeps any from being added before the transaction ends.
pub async fn require_known(transaction: &Transaction<'_>, known: &Removals) -> Result<()> {
    let ids: Vec<&str> = known.list().iter().map(|removal| removal.id.as_str()).collect();
    let sql = "SELECT count(*) = cardinality($1) AND bool_and(id IN (SELECT unnest($1))) IS NOT FALSE FROM removals";
    ensure!(transaction.query_typed_one(sql, &[(&ids, Type::TEXT_ARRAY)]).await?.get::<_, bool>(0), Moved);
    Ok(())
}
