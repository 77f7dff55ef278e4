//! The `positions` table.

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use sparkify_runtime::Namespace;
use tokio_postgres::types::Type;
use tokio_postgres::{Client, Transaction};

use crate::store::contract::Moved;
use crate::store::position::{Advance, Position, Positions, Source};

pub async fn read(client: &Client, namespace: &Namespace) -> Result<Positions> {
    // Format 1 has no `details`, and this way of naming it gives null there.
    let sql = format!(
        "SELECT topic, topic_id, partition, next_offset, newest_ts, to_jsonb(stored) ->> 'details' AS details
         FROM \"{namespace}\".positions stored"
    );
    let mut positions = Positions::new();
    for row in client.query_typed(&sql, &[]).await? {
        let position = Position {
            next_offset: row.get("next_offset"),
            newest_ts: row.get("newest_ts"),
            ..Position::from_details(row.get("details"))?
        };
        positions.insert(Source::stored(row.get("topic"), row.get("topic_id"), row.get("partition")), position);
    }
    Ok(positions)
}

/// Locks each position until the transaction ends, so that of two members with one partition only one commits.
pub async fn advance(transaction: &Transaction<'_>, advances: &[Advance]) -> Result<()> {
    const FIRST: &str = "INSERT INTO positions AS old (topic, topic_id, partition, next_offset, newest_ts, details)
        VALUES ($1, $2, $3, $5, $6, $7) ON CONFLICT (topic, topic_id, partition)
        DO UPDATE SET next_offset = $5, newest_ts = $6, details = $7 WHERE old.next_offset = $4";
    const LATER: &str = "UPDATE positions SET next_offset = $5, newest_ts = $6, details = $7
        WHERE topic = $1 AND topic_id = $2 AND partition = $3 AND next_offset = $4";
    let moves = advances.iter().map(async |Advance { source, from, to }| {
        let sql = if *from == 0 { FIRST } else { LATER };
        let moved = transaction
            .execute_typed(
                sql,
                &[
                    (&source.topic(), Type::TEXT),
                    (&source.topic_id, Type::TEXT),
                    (&source.partition, Type::INT4),
                    (from, Type::INT8),
                    (&to.next_offset, Type::INT8),
                    (&to.newest_ts, Type::INT8),
                    (&to.details(), Type::TEXT),
                ],
            )
            .await?;
        ensure!(moved == 1, Moved);
        Ok(())
    });
    try_join_all(moves).await.map(drop)
}

pub async fn rewind(transaction: &Transaction<'_>, namespace: &Namespace) -> Result<()> {
    let rewind = |(source, at): (Source, Position)| Advance { source, from: at.next_offset, to: at.rewound() };
    let advances: Vec<_> = read(transaction.client(), namespace).await?.into_iter().map(rewind).collect();
    advance(transaction, &advances).await
}
