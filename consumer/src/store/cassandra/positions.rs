//! The `positions` table.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use sparkify_schemas::Kind;

use super::Cassandra;
use crate::store::contract::Moved;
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
    details_written_at: Option<i64>,
}

pub struct Stored {
    pub position: Position,
    /// The row's write timestamp.
    written_at: i64,
    /// Otherwise the earlier release wrote it last: see [`super::upgrade`].
    pub is_ours: bool,
}

fn now_micros() -> i64 {
    jiff::Timestamp::now().as_microsecond()
}

impl Cassandra {
    /// The earlier format has no `details`.
    pub(super) async fn read_rows(&self, has_details: bool) -> Result<BTreeMap<Source, Stored>> {
        let (details, time) = if has_details { ("details", "WRITETIME(details)") } else { ("(text) NULL", "(bigint) NULL") };
        let cql = format!(
            "SELECT topic_id, partition, next_offset, newest_ts, stamp, {details} AS details,
                    WRITETIME(next_offset) AS written_at, {time} AS details_written_at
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
            let (written_at, is_ours) = (row.written_at.unwrap_or(0), row.details_written_at >= row.written_at);
            stored.insert(Source::stored(topic, row.topic_id, row.partition), Stored { position, written_at, is_ours });
        }
        Ok(stored)
    }

    /// Called after the rows are written, so the check also catches a store that was restored while they were.
    ///
    /// It needs no lock: a member that wakes late can only move a position back, over rows that are safe to repeat.
    pub(super) async fn advance(&self, advances: &[Advance]) -> Result<()> {
        let (stored, mut writes) = (self.read_rows(true).await?, Vec::new());
        for Advance { source, from, to } in advances {
            let stored = stored.get(source);
            ensure!(stored.map_or(*from == 0, |it| it.is_ours && it.position.next_offset == *from), Moved);
            writes.push(self.set_position(source, to, stored));
        }
        try_join_all(writes).await.map(drop)
    }

    pub(super) async fn rewind_positions(&self, has_details: bool) -> Result<()> {
        for (source, stored) in &self.read_rows(has_details).await? {
            self.set_position(source, &stored.position.rewound(), Some(stored)).await?;
        }
        Ok(())
    }

    /// Makes the positions ours, unless they have been written since they were read.
    pub(super) async fn claim(&self, positions: &BTreeMap<Source, Stored>) -> Result<()> {
        let cql = format!(
            "UPDATE {} USING TIMESTAMP ? SET details = ? WHERE topic = ? AND topic_id = ? AND partition = ?",
            self.qualified("positions")
        );
        for (source, Stored { position, written_at, .. }) in positions.iter().filter(|(_, stored)| !stored.is_ours) {
            let values = (written_at, position.details(), source.topic(), &source.topic_id, source.partition);
            self.execute(cql.clone(), values).await?;
        }
        Ok(())
    }

    /// A write timestamp above those of all records before `positions`, and below those of all that are yet to come.
    ///
    /// It is also no earlier than now, so that it outranks an edit by hand.
    pub(super) async fn reserve_stamp(&self, positions: &Positions) -> Result<i64> {
        let stored = self.read_rows(true).await?;
        ensure!(stored.values().all(|stored| stored.is_ours), "run `consumer` once, to finish the upgrade of the tables");
        let stamp = stored.values().map(|stored| stored.position.stamp + 1).fold(now_micros(), i64::max);
        let raise = |(source, at): (&Source, &Position)| Advance {
            source: source.clone(),
            from: at.next_offset,
            to: Position { stamp, ..at.clone() },
        };
        self.advance(&positions.iter().map(raise).collect::<Vec<_>>()).await?;
        Ok(stamp)
    }

    /// A position that is not ours stays so.
    async fn set_position(&self, source: &Source, to: &Position, stored: Option<&Stored>) -> Result<()> {
        // The write must outrank the row that it replaces, whatever any machine's clock says.
        let written_at = now_micros().max(stored.map_or(0, |stored| stored.written_at + 1));
        let update = |details| {
            format!(
                "UPDATE {} USING TIMESTAMP ? SET next_offset = ?, newest_ts = ?, stamp = ? {details}
                 WHERE topic = ? AND topic_id = ? AND partition = ?",
                self.qualified("positions")
            )
        };
        let (Position { next_offset, stamp, .. }, newest_ts) = (to, to.newest_ts.unwrap_or(0));
        let (topic, topic_id, partition) = (source.topic(), &source.topic_id, source.partition);
        if stored.is_none_or(|stored| stored.is_ours) {
            let values = (written_at, next_offset, newest_ts, stamp, to.details(), topic, topic_id, partition);
            self.execute(update(", details = ?"), values).await
        } else {
            self.execute(update(""), (written_at, next_offset, newest_ts, stamp, topic, topic_id, partition)).await
        }
    }
}
