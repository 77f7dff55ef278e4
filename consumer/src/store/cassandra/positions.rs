//! The `positions` table.

use anyhow::{Result, ensure};
use futures::future::try_join_all;

use super::Cassandra;
use crate::store::position::{Advance, Moved, Position, Positions, Source, next_offset, topic_label};

impl Cassandra {
    pub(super) async fn read_positions(&self) -> Result<Positions> {
        let table = self.qualified("positions");
        let cql = format!("SELECT topic_id, partition, next_offset, newest_ts, stamp FROM {table} WHERE topic = ?");
        let topic = topic_label(sparkify_schemas::Kind::Event);
        let rows = self.select::<(String, i32, i64, i64, i64)>(cql, (topic,)).await?;
        let entries = rows.into_iter().map(|(topic_id, partition, next_offset, newest_ts, stamp)| {
            let newest_ts = Some(newest_ts).filter(|&ts| ts != 0);
            (Source::stored(topic, topic_id, partition), Position { next_offset, newest_ts, stamp })
        });
        Ok(entries.collect())
    }

    /// Called after the rows are written, so the check also catches a store that was restored while they were.
    ///
    /// It needs no lock: a member that wakes late can only move a position back, over rows that are safe to repeat.
    pub(super) async fn advance(&self, advances: &[Advance]) -> Result<()> {
        let stored = self.read_positions().await?;
        ensure!(advances.iter().all(|advance| next_offset(&stored, &advance.source) == advance.from), Moved);
        try_join_all(advances.iter().map(|advance| self.set_position(&advance.source, advance.to))).await.map(drop)
    }

    pub(super) async fn rewind_positions(&self) -> Result<()> {
        let stored = self.read_positions().await?;
        try_join_all(stored.keys().map(|source| self.set_position(source, Position::default()))).await.map(drop)
    }

    async fn set_position(&self, source: &Source, position: Position) -> Result<()> {
        let cql = format!(
            "INSERT INTO {} (topic, topic_id, partition, next_offset, newest_ts, stamp) VALUES (?, ?, ?, ?, ?, ?)",
            self.qualified("positions")
        );
        let Position { next_offset, newest_ts, stamp } = position;
        let values = (source.topic(), &source.topic_id, source.partition, next_offset, newest_ts.unwrap_or(0), stamp);
        self.session.execute_unpaged(&self.statement(cql).await?, values).await?;
        Ok(())
    }
}
