//! The `positions` table.

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use sparkify_runtime::Namespace;
use tokio_postgres::types::Type;
use tokio_postgres::{Client, Transaction};

use crate::store::position::{Advance, Moved, Position, Positions, Source};

pub async fn read(client: &Client, namespace: &Namespace) -> Result<Positions> {
    let sql = format!("SELECT topic, topic_id, partition, next_offset, newest_ts FROM \"{namespace}\".positions");
    let rows = client.query_typed(&sql, &[]).await?;
    let entries = rows.iter().map(|row| {
        let position = Position { next_offset: row.get(3), newest_ts: row.get(4), stamp: 0 };
        (Source::stored(row.get(0), row.get(1), row.get(2)), position)
    });
    Ok(entries.collect())
}

/// Locks each position until the transaction ends, so that of two members with one partition only one commits.
pub async fn advance(transaction: &Transaction<'_>, advances: &[Advance]) -> Result<()> {
    const FIRST: &str = "INSERT INTO positions AS old (topic, topic_id, partition, next_offset, newest_ts)
        VALUES ($1, $2, $3, $5, $6) ON CONFLICT (topic, topic_id, partition)
        DO UPDATE SET next_offset = $5, newest_ts = $6 WHERE old.next_offset = $4";
    const LATER: &str = "UPDATE positions SET next_offset = $5, newest_ts = $6
        WHERE topic = $1 AND topic_id = $2 AND partition = $3 AND next_offset = $4";
    let moves = advances.iter().map(async |Advance { source, from, to }| {
        let sql = if *from == 0 { FIRST } else { LATER };
        let topic = source.topic();
        let moved = transaction
            .execute_typed(
                sql,
                &[
                    (&topic, Type::TEXT),
                    (&source.topic_id, Type::TEXT),
                    (&source.partition, Type::INT4),
                    (from, Type::INT8),
                    (&to.next_offset, Type::INT8),
                    (&to.newest_ts, Type::INT8),
                ],
            )
            .await?;
        ensure!(moved == 1, Moved);
        Ok(())
    });
    try_join_all(moves).await.map(drop)
}
