//! Which records there are to read, and which are gone.

use anyhow::Result;
use sparkify_runtime::Cluster;
use sparkify_schemas::Kind;

use crate::kafka::{self, Share};
use crate::store::position::{Cause, Extents, Positions, Source, SourceGap};

/// The records of a store's topics, as they were at one moment.
#[derive(Clone)]
pub struct History {
    pub in_kafka: Extents,
}

impl History {
    /// Blocks.
    pub fn look(cluster: &Cluster, kinds: &[Kind]) -> Result<History> {
        kafka::extents(cluster, kinds).map(History::of_kafka)
    }

    pub fn of_kafka(in_kafka: Extents) -> History {
        History { in_kafka }
    }

    /// The kinds whose topics may lose records from the middle, where offsets do not show it. Blocks.
    pub fn compacted(cluster: &Cluster, kinds: &[Kind]) -> Result<Vec<Kind>> {
        let mut compacted = Vec::new();
        for &kind in kinds {
            if cluster.is_compacted(&cluster.settings().namespace.topic(kind))? {
                compacted.push(kind);
            }
        }
        Ok(compacted)
    }

    /// Each source with the offset after its last record, songs first.
    pub fn ends(&self) -> impl Iterator<Item = (&Source, i64)> {
        self.in_kafka.iter().map(|(source, held)| (source, held.end))
    }

    /// The offset of the source's oldest record.
    pub fn start(&self, source: &Source) -> i64 {
        self.in_kafka.get(source).map_or(0, |held| held.start)
    }

    pub fn has(&self, source: &Source) -> bool {
        self.in_kafka.contains_key(source)
    }

    /// The number of partitions in the source's topic.
    pub fn partitions(&self, source: &Source) -> usize {
        self.ends().filter(|(other, _)| other.topic_id == source.topic_id).count()
    }

    /// The sources that a member with this share reads.
    pub fn to_read(&self, share: &Share) -> Vec<Source> {
        self.in_kafka.keys().filter(|source| share.covers(source.kind, source.partition)).cloned().collect()
    }

    /// How many offsets there are to read.
    pub fn offsets(&self, kind: Kind) -> u64 {
        self.ends()
            .filter(|(source, _)| source.kind == kind)
            .map(|(source, end)| (end - self.start(source)) as u64)
            .sum()
    }

    /// How many records are gone, as far as the topics and a store's positions show. A lost tail counts at its largest.
    pub fn lost_records(&self, kind: Kind, positions: &Positions) -> u64 {
        let mut lost: i64 = self.ends().filter(|(it, _)| it.kind == kind).map(|(source, _)| self.start(source)).sum();
        for (source, position) in positions.iter().filter(|(source, _)| source.kind == kind) {
            if !self.has(source) {
                // A position that format 1 rewound says only that there were some.
                lost += position.furthest().max(1);
            }
            let tails = position.accepted.iter().filter(|gap| gap.cause == Cause::LostTail);
            lost += tails.map(|gap| gap.offsets.end - gap.offsets.start).sum::<i64>();
        }
        lost as u64
    }

    /// The gaps that a store was let past.
    pub fn open_gaps(&self, positions: &Positions) -> Vec<SourceGap> {
        let gaps = positions.iter().flat_map(|(source, at)| at.accepted.iter().map(move |gap| (source, gap)));
        gaps.map(|(source, gap)| SourceGap { source: source.clone(), gap: gap.clone() }).collect()
    }
}
