//! The `positions` table.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use sparkify_schemas::Kind;

use super::Cassandra;
use crate::store::contract::Moved;
use crate::store::ownership::Found;
use crate::store::position::{Advance, Position, Positions, Source, topic_label};

#[derive(scylla::DeserializeRow)]
struct Row {
    topic_id: String,
    partition: i32,
    next_offset: Option<i64>,
    /// 0 for none, since a null would leave a tombstone.
    newest_ts: Option<i64>,
    stamp: Option<i64>,
    details: Option<String>,
    written_at: Option<i64>,
}

#[derive(Default)]
struct Stored {
    position: Position,
    /// The row's write timestamp.
    written_at: i64,
}

fn now_micros() -> i64 {
    jiff::Timestamp::now().as_microsecond()
}

impl Cassandra {
    pub(super) async fn read_positions(&self, found: &Found) -> Result<Positions> {
        let details = if found.needs_upgrade() { "(text) NULL AS details" } else { "details" };
        Ok(self.read_rows(details).await?.into_iter().map(|(source, stored)| (source, stored.position)).collect())
    }

    async fn read_rows(&self, details: &str) -> Result<BTreeMap<Source, Stored>> {
        let cql = format!(
            "SELECT topic_id, partition, next_offset, newest_ts, stamp, {details}, WRITETIME(next_offset) AS written_at
             FROM {} WHERE topic = ?",
            self.qualified("positions")
        );
        let (topic, mut stored) = (topic_label(Kind::Event), BTreeMap::new());
        for row in self.select::<Row>(cql, (topic,)).await? {
            let position = Position {
                next_offset: row.next_offset.unwrap_or(0),
                newest_ts: row.newest_ts.filter(|&ts| ts != 0),
                stamp: row.stamp.unwrap_or(0),
                ..Position::from_details(row.details.as_deref())?
            };
            let written_at = row.written_at.unwrap_or(0);
            stored.insert(Source::stored(topic, row.topic_id, row.partition), Stored { position, written_at });
        }
        Ok(stored)
    }

    /// Called after the rows are written, so the check also catches a store that was restored while they were.
    ///
    /// It needs no lock: a member that wakes late can only move a position back, over rows that are safe to repeat.
    pub(super) async fn advance(&self, advances: &[Advance]) -> Result<()> {
        let now = now_micros();
        let mut stored = self.read_rows("details").await?;
        let mut writes = Vec::new();
        for Advance { source, from, to } in advances {
            let Stored { position, written_at } = stored.remove(source).unwrap_or_default();
            ensure!(position.next_offset == *from, Moved);
            // The write must outrank the row that it replaces, whatever any machine's clock says.
            writes.push(self.set_position(source, to, now.max(written_at + 1)));
        }
        try_join_all(writes).await.map(drop)
    }

    pub(super) async fn rewind_positions(&self) -> Result<()> {
        let mut advances = Vec::new();
        for (source, Stored { position, .. }) in self.read_rows("details").await? {
            advances.push(Advance { source, from: position.next_offset, to: position.rewound() });
        }
        self.advance(&advances).await
    }

    /// A write timestamp above those of all records before `positions`, and below those of all that are yet to come.
    ///
    /// It is also no earlier than now, so that it outranks an edit by hand.
    pub(super) async fn reserve_stamp(&self, positions: &Positions) -> Result<i64> {
        let stored = self.read_rows("details").await?;
        let stamp = stored.values().map(|stored| stored.position.stamp + 1).fold(now_micros(), i64::max);
        let raise = |(source, at): (&Source, &Position)| Advance {
            source: source.clone(),
            from: at.next_offset,
            to: Position { stamp, ..at.clone() },
        };
        self.advance(&positions.iter().map(raise).collect::<Vec<_>>()).await?;
        Ok(stamp)
    }

    async fn set_position(&self, source: &Source, to: &Position, written_at: i64) -> Result<()> {
        let cql = format!(
            "INSERT INTO {} (topic, topic_id, partition, next_offset, newest_ts, stamp, details)
             VALUES (?, ?, ?, ?, ?, ?, ?) USING TIMESTAMP ?",
            self.qualified("positions")
        );
        let (topic, topic_id, newest_ts) = (source.topic(), &source.topic_id, to.newest_ts.unwrap_or(0));
        let values = (topic, topic_id, source.partition, to.next_offset, newest_ts, to.stamp, to.details(), written_at);
        self.session.execute_unpaged(&self.statement(cql).await?, values).await?;
        Ok(())
    }
}
