//! Begins transactions, and frees the locks of writers that fell silent in theirs.

use anyhow::{Context, Result};
use tokio_postgres::error::SqlState;
use tokio_postgres::types::Type;
use tokio_postgres::{IsolationLevel, SimpleQueryMessage, Transaction};
use xxhash_rust::xxh3::xxh3_64;

use super::Postgres;
use super::statements::has_code;

/// How a transaction holds the namespace's lock on the catalogue.
///
/// Writers of plays share it and a writer of songs holds it alone. So either a play's writer sees the song, or the
/// song's writer sees the play. A step of a removal holds it alone too, so no writer counts on a row that it deletes.
#[derive(Clone, Copy)]
pub enum Lock {
    Shared,
    Exclusive,
}

impl Postgres {
    /// Starts a transaction in which our tables need no schema name. Nothing outlasts it, which suits a pooler.
    pub(super) async fn begin(&mut self) -> Result<Transaction<'_>> {
        let transaction =
            self.client.build_transaction().isolation_level(IsolationLevel::ReadCommitted).start().await?;
        transaction.batch_execute(&format!("SET LOCAL search_path = \"{}\"", self.namespace)).await?;
        Ok(transaction)
    }

    pub(super) async fn begin_writing(&mut self, lock: Lock) -> Result<Transaction<'_>> {
        let function = match lock {
            Lock::Shared => "pg_advisory_xact_lock_shared",
            Lock::Exclusive => "pg_advisory_xact_lock",
        };
        // Every release takes the same lock, so that an upgrade waits for the writers of the one before.
        let key = xxh3_64(format!("sparkify {}", self.namespace).as_bytes()) >> 1;
        // Statistics lag far behind a table that is being loaded, so the planner is held to the indexes.
        let setup = format!(
            "SET LOCAL application_name = 'sparkify:{}'; SET LOCAL lock_timeout = '5s'; SET LOCAL jit = off;
             SET LOCAL enable_seqscan = off; SET LOCAL plan_cache_mode = force_generic_plan;
             SELECT pg_backend_pid(), {function}({key})",
            self.namespace
        );
        let observer = self.observer.clone();
        let transaction = self.begin().await?;
        for message in transaction.simple_query(&setup).await? {
            if let SimpleQueryMessage::Row(row) = message {
                observer.follow(row.get(0).context("the backend has no process id")?.parse()?);
            }
        }
        Ok(transaction)
    }

    /// A member that froze or lost its network in mid-transaction keeps its locks. No timeout covers the middle of a
    /// COPY, so whoever waited in vain ends those of the namespace's writers that have stopped talking.
    pub(super) async fn free_locks<T>(&self, outcome: Result<T>) -> Result<T> {
        if outcome.as_ref().is_err_and(|error| has_code(error, &SqlState::LOCK_NOT_AVAILABLE)) {
            let sql = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity
                       WHERE application_name ~ ('^sparkify.' || $1 || '$') AND datname = current_database()
                         AND xact_start IS NOT NULL
                         AND wait_event_type = 'Client' AND state_change < now() - interval '10 seconds'";
            self.client.execute_typed(sql, &[(&self.namespace.as_str(), Type::TEXT)]).await?;
        }
        outcome
    }
}
