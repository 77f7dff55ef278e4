//! Sends many rows of one table, grouped by partition.

use std::time::Duration;

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};
use scylla::errors::{DbError, ExecutionError, RequestAttemptError};
use scylla::routing::Token;
use scylla::serialize::row::SerializeRow;
use scylla::statement::batch::{Batch, BatchType};
use scylla::statement::prepared::PreparedStatement;
use sparkify_schemas::{Table, Type, Value};

use super::values::{Delete, Put};
use super::{Cassandra, IN_FLIGHT, packing};

/// A busy server gets this many tries at a request before the whole batch is given up.
const TRIES: u32 = 5;

/// The rows of one partition, as a range of indexes.
pub type Partition = (Option<Token>, std::ops::Range<usize>);

impl Cassandra {
    pub(super) async fn insert(&self, table: &Table) -> Result<PreparedStatement> {
        let (columns, marks) = (table.names().join(", "), vec!["?"; table.columns.len()].join(", "));
        let name = self.qualified(table.name);
        self.statement(format!("INSERT INTO {name} ({columns}) VALUES ({marks}) USING TIMESTAMP ? AND TTL ?")).await
    }

    pub(super) async fn put<'a, R: AsRef<[Value<'a>]>>(&self, table: &Table, rows: Vec<Put<R>>) -> Result<()> {
        let bytes = |put: &Put<R>| overhead(table) + text_bytes(put.row.as_ref());
        self.send_unsorted(&self.insert(table).await?, &rows, bytes).await
    }

    /// The keys are all of one length, which may be that of the partition's.
    pub(super) async fn delete(&self, table: &Table, keys: Vec<Delete<'_>>) -> Result<()> {
        let Some(first) = keys.first() else { return Ok(()) };
        let (name, key) = (self.qualified(table.name), table.names()[..first.key.len()].join(" = ? AND "));
        let statement = self.statement(format!("DELETE FROM {name} USING TIMESTAMP ? WHERE {key} = ?")).await?;
        self.send_unsorted(&statement, &keys, |delete| overhead(table) + text_bytes(&delete.key)).await
    }

    async fn send_unsorted<R: SerializeRow>(
        &self,
        statement: &PreparedStatement,
        rows: &[R],
        bytes: impl Fn(&R) -> usize,
    ) -> Result<()> {
        let with_token = |row| Ok((statement.calculate_token(row)?, row));
        let mut rows = rows.iter().map(with_token).collect::<Result<Vec<_>>>()?;
        rows.sort_unstable_by_key(|(token, _)| *token);
        let (mut partitions, mut start) = (Vec::new(), 0);
        for partition in rows.chunk_by(|a, b| a.0 == b.0) {
            partitions.push((partition[0].0, start..start + partition.len()));
            start += partition.len();
        }
        self.send(statement, partitions, |index| rows[index].1, |index| bytes(rows[index].1)).await
    }

    /// `bind` makes a row from its index, only while it is being sent.
    pub(super) async fn send<R: SerializeRow>(
        &self,
        statement: &PreparedStatement,
        mut partitions: Vec<Partition>,
        bind: impl Fn(usize) -> R,
        bytes: impl Fn(usize) -> usize,
    ) -> Result<()> {
        // In token order, neighbours share replicas, and the server finds them side by side in its memtable.
        partitions.sort_unstable_by_key(|(token, _)| *token);
        let (cluster, table) = (self.session.get_cluster_state(), statement.get_table_name().unwrap_or_default());
        let replicas = |token| cluster.get_token_endpoints(self.keyspace(), table, token);
        let requests = packing::pack(partitions.into_iter().map(|(token, rows)| (rows, token.map(replicas))), bytes);

        let sends = stream::iter(requests).map(async |request| {
            let rows: Vec<_> = request.into_iter().flatten().map(&bind).collect();
            let mut batch = Batch::new_with_statements(BatchType::Unlogged, vec![statement.clone().into(); rows.len()]);
            batch.set_is_idempotent(true);
            self.send_request(&batch, &rows).await
        });
        sends.buffer_unordered(IN_FLIGHT).try_collect().await
    }

    async fn send_request(&self, batch: &Batch, rows: &[impl SerializeRow]) -> Result<()> {
        for attempt in 1.. {
            match self.session.batch(batch, rows).await {
                // The driver never retries a write that timed out.
                Err(ExecutionError::LastAttemptError(RequestAttemptError::DbError(
                    DbError::WriteTimeout { .. } | DbError::Overloaded,
                    _,
                ))) if attempt < TRIES => tokio::time::sleep(Duration::from_millis(50 << attempt)).await,
                Err(error) => return Err(error.into()),
                Ok(_) => break,
            }
        }
        self.pulse.beat();
        Ok(())
    }
}

fn text_bytes(row: &[Value]) -> usize {
    row.iter().filter_map(|value| value.text()).map(str::len).sum()
}

/// What the server counts for a row against its batch limit, besides text: its numbers, and 32 bytes for the row and
/// for each cell.
pub fn overhead(table: &Table) -> usize {
    let numbers = table.columns.iter().filter(|(_, column)| *column != Type::Text).count();
    8 * numbers + 32 * (1 + table.columns.len() - table.key_len)
}
