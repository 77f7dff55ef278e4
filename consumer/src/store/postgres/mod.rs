//! The star schema. A batch's rows and its position commit in one transaction, so each record takes effect once.

pub mod analytics;
mod connect;
mod plays;
mod positions;
mod quality;
mod schema;
mod songs;
mod statements;
mod times;
mod values;

use anyhow::{Result, ensure};
use async_trait::async_trait;
use futures::TryStreamExt;
use sparkify_runtime::Namespace;
use sparkify_schemas::tables::{self};
use sparkify_schemas::{Kind, Table};
use tokio_postgres::error::SqlState;
use tokio_postgres::types::Type;
use tokio_postgres::{Client, IsolationLevel, Transaction};

pub use self::connect::{Options, Settings};
pub use self::schema::script;
use self::values::Sql;
use crate::store::batch::Batch;
use crate::store::contract::{Mend, Profile, Pulse, Quality, Sink, Visit, Written};
use crate::store::position::{Advance, Moved, Positions};

pub const PROFILE: Profile = Profile {
    name: "postgres",
    kinds: &[Kind::Song, Kind::Event],
    tables: &[tables::SONGPLAYS, tables::USERS, tables::SONGS, tables::ARTISTS, tables::TIME],
    batch_bytes: 4 << 20,
    has_sole_writer: false,
    prefers_whole_sessions: false,
};

pub struct Postgres {
    client: Client,
    namespace: Namespace,
    pulse: Pulse,
    /// Ended on drop, since a connection that hangs would never end by itself.
    connection: tokio::task::AbortHandle,
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.connection.abort();
    }
}

/// How a transaction holds the namespace's lock on the catalogue.
///
/// Writers of plays share it and a writer of songs holds it alone. So either a play's writer sees the song, or the
/// song's writer sees the play.
#[derive(Clone, Copy)]
enum Lock {
    Shared,
    Exclusive,
}

impl Postgres {
    /// Starts a transaction in which our tables need no schema name. Nothing outlasts it, which suits a pooler.
    async fn begin(&mut self) -> Result<Transaction<'_>> {
        let transaction =
            self.client.build_transaction().isolation_level(IsolationLevel::ReadCommitted).start().await?;
        transaction.batch_execute(&format!("SET LOCAL search_path = \"{}\"", self.namespace)).await?;
        Ok(transaction)
    }

    async fn begin_writing(&mut self, lock: Lock) -> Result<Transaction<'_>> {
        let name = self.writer_name();
        let function = match lock {
            Lock::Shared => "pg_advisory_xact_lock_shared",
            Lock::Exclusive => "pg_advisory_xact_lock",
        };
        // Statistics lag far behind a table that is being loaded, so the planner is held to the indexes.
        let setup = format!(
            "SET LOCAL application_name = '{name}'; SET LOCAL lock_timeout = '5s'; SET LOCAL jit = off;
             SET LOCAL enable_seqscan = off; SET LOCAL plan_cache_mode = force_generic_plan;
             SELECT {function}({})",
            xxhash_rust::xxh3::xxh3_64(name.as_bytes()) >> 1
        );
        let transaction = self.begin().await?;
        transaction.batch_execute(&setup).await?;
        Ok(transaction)
    }

    fn writer_name(&self) -> String {
        format!("sparkify {}", self.namespace)
    }

    async fn write_batch(&mut self, mut batch: Batch, advances: &[Advance]) -> Result<Written> {
        batch.keep_latest();
        let pulse = self.pulse();
        let transaction =
            self.begin_writing(if batch.songs.is_empty() { Lock::Shared } else { Lock::Exclusive }).await?;
        let mut written = Written::default();
        positions::advance(&transaction, advances).await?;
        songs::write(&transaction, &batch.songs, &pulse, &mut written).await?;
        plays::write(&transaction, &batch.plays, &batch.texts, &mut written).await?;
        transaction.commit().await?;
        Ok(written)
    }

    /// A member that froze or lost its network in mid-transaction keeps its locks. No timeout covers the middle of a
    /// COPY, so whoever waited in vain ends those of the namespace's writers that have stopped talking.
    async fn free_locks<T>(&self, outcome: Result<T>) -> Result<T> {
        if outcome.as_ref().is_err_and(|error| has_code(error, &SqlState::LOCK_NOT_AVAILABLE)) {
            let sql = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity
                       WHERE application_name = $1 AND datname = current_database() AND xact_start IS NOT NULL
                         AND wait_event_type = 'Client' AND state_change < now() - interval '10 seconds'";
            self.client.execute_typed(sql, &[(&self.writer_name(), Type::TEXT)]).await?;
        }
        outcome
    }
}

fn has_code(error: &anyhow::Error, code: &SqlState) -> bool {
    error.downcast_ref::<tokio_postgres::Error>().and_then(|error| error.code()) == Some(code)
}

#[async_trait(?Send)]
impl Sink for Postgres {
    async fn prepare(&mut self) -> Result<()> {
        let outcome = self.create_missing().await;
        self.free_locks(outcome).await
    }

    async fn positions(&mut self) -> Result<Positions> {
        self.require_tables().await?;
        positions::read(&self.client, &self.namespace).await
    }

    async fn write(&mut self, batch: Batch, advances: &[Advance]) -> Result<Written> {
        let outcome = self.write_batch(batch, advances).await;
        self.free_locks(outcome).await
    }

    fn pulse(&self) -> Pulse {
        self.pulse.clone()
    }

    async fn scan(&mut self, table: &'static Table, visit: &mut Visit<'_>) -> Result<()> {
        let sql = format!("SELECT {} FROM \"{}\".{}", table.names().join(", "), self.namespace, table.name);
        let mut rows = std::pin::pin!(self.client.query_typed_raw::<Sql, _>(&sql, []).await?);
        while let Some(row) = rows.try_next().await? {
            visit(&values::of_row(&row)?)?;
        }
        Ok(())
    }

    async fn quality(&mut self) -> Result<Option<Quality>> {
        quality::check(&self.begin().await?).await.map(Some)
    }

    async fn mend(&mut self, mend: &Mend<'_>) -> Result<()> {
        let namespace = self.namespace.clone();
        let transaction = self.begin_writing(Lock::Exclusive).await?;
        ensure!(positions::read(transaction.client(), &namespace).await? == *mend.positions, Moved);
        statements::delete(&transaction, mend.table, &mend.delete).await?;
        statements::upsert(&transaction, mend.table, &mend.put).await?;
        Ok(transaction.commit().await?)
    }

    async fn clear(&mut self) -> Result<()> {
        let tables: Vec<_> = PROFILE.tables.iter().map(|layout| layout.name).collect();
        let transaction = self.begin_writing(Lock::Exclusive).await?;
        transaction.batch_execute(&format!("TRUNCATE positions, {}", tables.join(", "))).await?;
        Ok(transaction.commit().await?)
    }

    async fn inventory(&mut self) -> Result<Vec<String>> {
        let found = schema::find(&self.client, &self.namespace).await?;
        Ok(found.ours.iter().map(|table| format!("table {}.{}", self.namespace, table.name)).collect())
    }

    async fn destroy(&mut self) -> Result<()> {
        self.drop_ours().await
    }
}
