//! Writes plays to the three tables, grouped by partition.

use std::cmp::Reverse;
use std::time::Duration;

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};
use scylla::errors::{DbError, ExecutionError, RequestAttemptError};
use scylla::serialize::SerializationError;
use scylla::serialize::row::{RowSerializationContext, SerializeRow};
use scylla::serialize::writers::RowWriter;
use scylla::statement::batch::{Batch as CqlBatch, BatchType};
use sparkify_schemas::tables::{self, SESSION_LIBRARY, SONG_LISTENERS, USER_SESSION_LIBRARY};
use sparkify_schemas::{Play, Table, Value};

use super::{Cassandra, IN_FLIGHT, packing, values};
use crate::store::batch::texts::Texts;
use crate::store::batch::{Batch, PackedPlay};
use crate::store::contract::Written;

/// A busy server gets this many tries at a request before the whole batch is given up.
const TRIES: u32 = 5;

type ToRow<const N: usize> = for<'a> fn(&'a Play) -> [Value<'a>; N];

/// A play that becomes a row only while it is being sent.
struct Bound<'a, const N: usize> {
    play: &'a PackedPlay,
    texts: &'a Texts,
    to_row: ToRow<N>,
}

impl<const N: usize> SerializeRow for Bound<'_, N> {
    fn serialize(&self, context: &RowSerializationContext, writer: &mut RowWriter) -> Result<(), SerializationError> {
        values::serialize(&(self.to_row)(&self.play.unpack(self.texts)), self.play.stamp, context, writer)
    }

    fn is_empty(&self) -> bool {
        false
    }
}

impl Cassandra {
    pub(super) async fn write_plays(&self, batch: &mut Batch) -> Result<Written> {
        let Batch { plays, texts, .. } = batch;
        let by_session = |&PackedPlay { key, .. }: &_| (key.session_id, (key.item_in_session, key.user_id, key.ts));
        let by_user = |&PackedPlay { key, .. }: &_| ((key.user_id, key.session_id), (key.item_in_session, key.ts));
        let by_song = |play: &PackedPlay| (play.song, play.key.user_id);
        let rows = vec![
            self.write_table(SESSION_LIBRARY, tables::session_entry, by_session, plays, texts).await?,
            self.write_table(USER_SESSION_LIBRARY, tables::user_session_entry, by_user, plays, texts).await?,
            self.write_table(SONG_LISTENERS, tables::listener, by_song, plays, texts).await?,
        ];
        Ok(Written { rows, ..Written::default() })
    }

    /// `key` gives a play's partition and its place there.
    async fn write_table<const N: usize, P: Ord, C: Ord>(
        &self,
        table: &'static Table,
        to_row: ToRow<N>,
        key: impl Fn(&PackedPlay) -> (P, C),
        plays: &mut [PackedPlay],
        texts: &Texts,
    ) -> Result<(&'static Table, u64)> {
        let insert = self.insert(table).await?;
        plays.sort_unstable_by_key(|play| (key(play), Reverse(play.stamp)));
        let latest: Vec<&PackedPlay> = plays.chunk_by(|a, b| key(a) == key(b)).map(|versions| &versions[0]).collect();
        let bind = |index: usize| Bound { play: latest[index], texts, to_row };

        // In token order, neighbours share replicas, and the server finds them side by side in its memtable.
        let (mut partitions, mut start) = (Vec::new(), 0);
        for rows in latest.chunk_by(|a, b| key(a).0 == key(b).0) {
            partitions.push((insert.calculate_token(&bind(start))?, start..start + rows.len()));
            start += rows.len();
        }
        partitions.sort_unstable_by_key(|(token, _)| *token);
        let cluster = self.session.get_cluster_state();
        let replicas = |token| cluster.get_token_endpoints(self.keyspace(), table.name, token);
        let partitions = partitions.into_iter().map(|(token, rows)| (rows, token.map(replicas)));
        let overhead = overhead(table);
        let requests = packing::pack(partitions, |index| overhead + latest[index].text_bytes(texts));

        let sends = stream::iter(requests).map(async |request| {
            let rows: Vec<_> = request.into_iter().flatten().map(bind).collect();
            let statements = vec![insert.clone().into(); rows.len()];
            let mut batch = CqlBatch::new_with_statements(BatchType::Unlogged, statements);
            batch.set_is_idempotent(true);
            self.send(&batch, &rows).await
        });
        sends.buffer_unordered(IN_FLIGHT).try_collect::<()>().await?;
        Ok((table, latest.len() as u64))
    }

    async fn send(&self, batch: &CqlBatch, rows: &[impl SerializeRow]) -> Result<()> {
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

/// What the server counts for a row against its batch limit, besides text: its numbers, and 24 bytes for the row and
/// for each cell.
fn overhead(table: &Table) -> usize {
    let numbers = table.columns.iter().filter(|(_, column)| *column != sparkify_schemas::Type::Text).count();
    8 * numbers + 24 * (1 + table.columns.len() - table.key_len)
}
