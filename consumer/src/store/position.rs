//! How far a store has got in each partition.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;

use sparkify_schemas::{Kind, TS_RANGE};

/// One partition of one topic. A topic that is deleted and made again has another id, and so other sources.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Source {
    pub kind: Kind,
    pub topic_id: String,
    pub partition: i32,
}

impl Source {
    /// The topic's name less the namespace, as stores and metrics have it.
    pub fn topic(&self) -> &'static str {
        topic_label(self.kind)
    }

    pub fn stored(topic: &str, topic_id: String, partition: i32) -> Source {
        Source { kind: if topic == topic_label(Kind::Song) { Kind::Song } else { Kind::Event }, topic_id, partition }
    }
}

pub fn topic_label(kind: Kind) -> &'static str {
    match kind {
        Kind::Event => "events",
        Kind::Song => "songs",
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Position {
    /// Every record before this offset is stored, not a play, or on the dead-letter topic.
    pub next_offset: i64,
    /// The greatest `ts` of the events before `next_offset`.
    pub newest_ts: Option<i64>,
    /// That of the last record read. Only a store that orders its writes by stamps keeps it.
    pub stamp: i64,
}

impl Position {
    /// Gives the next record its stamp: epoch microseconds near its Kafka time, above all before it in the partition.
    ///
    /// It depends on the records alone, so a member that wakes late writes old records with their old stamps, and loses.
    /// Each partition has its own residue, so two versions of a row never tie and blend.
    pub fn next_stamp(&mut self, sent_ms: i64, partition: i32, partitions: usize) -> i64 {
        let earliest = (sent_ms.clamp(0, TS_RANGE.end) * 1000).max(self.stamp + 1);
        let residues = partitions.next_power_of_two() as i64;
        self.stamp = earliest + ((i64::from(partition) - earliest) & (residues - 1));
        self.stamp
    }
}

/// A source that is absent is at offset 0.
pub type Positions = BTreeMap<Source, Position>;

pub fn next_offset(positions: &Positions, source: &Source) -> i64 {
    positions.get(source).map_or(0, |position| position.next_offset)
}

/// The offsets that each partition holds now.
pub type Extents = BTreeMap<Source, Range<i64>>;

/// A move of one position, to be made only if the store is still at `from`.
#[derive(Clone, Debug)]
pub struct Advance {
    pub source: Source,
    pub from: i64,
    pub to: Position,
}

/// The store is not where its reader believed: another member wrote, or it was restored.
#[derive(Debug)]
pub struct Moved;

impl fmt::Display for Moved {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("another process moved the store's position")
    }
}

impl std::error::Error for Moved {}

/// The store needs records that the topic no longer has.
#[derive(Debug)]
pub struct Gap {
    pub source: Source,
    pub next_offset: i64,
    pub held: Range<i64>,
}

impl Gap {
    pub fn find(extents: &Extents, positions: &Positions) -> Vec<Gap> {
        let gaps = extents.iter().map(|(source, held)| Gap {
            source: source.clone(),
            next_offset: next_offset(positions, source),
            held: held.clone(),
        });
        gaps.filter(|gap| gap.next_offset < gap.held.start || gap.next_offset > gap.held.end).collect()
    }

    /// Kafka lost the end of the partition, as opposed to retention removing its start.
    pub fn is_truncation(&self) -> bool {
        self.next_offset > self.held.end
    }
}

impl fmt::Display for Gap {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let Gap { source, next_offset, held } = self;
        write!(formatter, "partition {} of {}: ", source.partition, source.topic())?;
        if self.is_truncation() {
            write!(formatter, "Kafka lost records; it ends at offset {}, but the store is at {next_offset}", held.end)
        } else {
            write!(formatter, "retention removed offsets {next_offset} to {} before they were stored", held.start - 1)
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use rand::prelude::*;

    use super::*;

    #[test]
    fn stamps_rise_in_a_partition_never_tie_across_partitions_and_stay_near_the_clock() {
        let mut rng = StdRng::seed_from_u64(1);
        for partitions in [1, 2, 3, 6, 17] {
            let mut seen = HashSet::new();
            for partition in 0..partitions {
                let (mut position, mut latest_ms) = (Position::default(), 0);
                for count in 1..=2000 {
                    let sent_ms = 1_700_000_000_000 + rng.random_range(-2..3);
                    latest_ms = sent_ms.max(latest_ms);
                    let before = position.stamp;
                    let stamp = position.next_stamp(sent_ms, partition as i32, partitions);
                    assert!(stamp > before && stamp >= sent_ms * 1000 && seen.insert(stamp));
                    assert!(stamp <= latest_ms * 1000 + count * 2 * partitions as i64);
                }
            }
        }
    }
}
