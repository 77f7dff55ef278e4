//! Which record a row of the archive or of a staging table comes from.

use anyhow::{Context, Result};
use sparkify_schemas::tables::{self, ARCHIVE};
use sparkify_schemas::{Kind, Message};

use crate::store::lake::frame::Frame;
use crate::store::position::Source;

pub struct Places<'r> {
    rows: &'r Frame,
    /// The numbers of the columns.
    pub topic_id: usize,
    partition: usize,
    offset: usize,
}

impl<'r> Places<'r> {
    pub fn of(rows: &'r Frame) -> Places<'r> {
        let prefix = if rows.layout == ARCHIVE { "" } else { "kafka_" };
        let column = |name| rows.layout.index(&format!("{prefix}{name}"));
        Places { rows, topic_id: column("topic_id"), partition: column("partition"), offset: column("offset") }
    }

    /// The topic id, the partition and the offset.
    pub fn place(&self, row: usize) -> (&'r str, i32, i64) {
        let topic_id = self.rows.get(row, self.topic_id).text().unwrap_or_default();
        (topic_id, self.rows.number(row, self.partition).unwrap_or(-1) as i32, self.offset(row))
    }

    pub fn offset(&self, row: usize) -> i64 {
        self.rows.number(row, self.offset).unwrap_or(-1)
    }

    /// The one among `sources` that the row is of.
    pub fn source<'s>(&self, row: usize, sources: impl IntoIterator<Item = &'s Source>) -> Option<&'s Source> {
        let (topic_id, partition, _) = self.place(row);
        sources.into_iter().find(|source| source.partition == partition && source.topic_id == topic_id)
    }

    pub fn new_source(&self, row: usize, kind: Kind) -> Source {
        let (topic_id, partition, _) = self.place(row);
        Source { kind, topic_id: topic_id.into(), partition }
    }
}

/// The record in a row of the archive.
pub fn message(rows: &Frame, row: usize) -> Result<Message<'_>> {
    let values = std::array::from_fn(|column| rows.get(row, column));
    tables::archived_message(values).context("a row of the archive lacks its topic, place or value")
}
