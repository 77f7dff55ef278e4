//! Which records there are to read, where, and in what order; and which are gone. No I/O.
//!
//! A source's records come from the archive as far as Kafka has dropped them, and then from Kafka. A topic that was
//! deleted is an earlier generation, which only the archive has. It is stored whole before the next is begun, so that
//! corrections win as they would have in one topic.

use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::{Result, bail};
use sparkify_schemas::{Kind, Removal};

use super::Known;
use crate::kafka::Share;
use crate::store::lake::{Archive, ArchivedPartition};
use crate::store::position::{Advance, Cause, Expired, Extents, Position, Positions, Source, SourceGap, next_offset};

/// The generation of the topics that Kafka has now.
const LIVE: u32 = u32::MAX;

/// The records of a store's topics, as they were at one moment.
#[derive(Clone)]
pub struct History {
    pub in_kafka: Extents,
    parts: BTreeMap<Source, Part>,
    /// They were read after the topics' ends, so they are all that bear on those records.
    pub known: Known,
    pub(super) archive: Option<Archive>,
    /// Why the archive is left out, if it could not be reached.
    archive_failure: Option<String>,
}

/// One source's share of the history.
#[derive(Clone, Debug, PartialEq)]
pub struct Part {
    pub generation: u32,
    /// The offsets before this are not read from Kafka.
    pub kafka_from: i64,
    pub end: i64,
    /// The offsets that neither the archive nor Kafka has, in order.
    pub holes: Vec<Range<i64>>,
    /// Events that Kafka has dropped and the lake's retention has taken, if the store would still keep any of them.
    pub expired: Option<Expired>,
}

impl Part {
    pub fn is_live(&self) -> bool {
        self.generation == LIVE
    }

    /// How many of the offsets are in holes.
    fn lacks(&self, offsets: &Range<i64>) -> i64 {
        self.holes.iter().map(|hole| (hole.end.min(offsets.end) - hole.start.max(offsets.start)).max(0)).sum()
    }
}

impl History {
    pub fn of_kafka(in_kafka: Extents) -> History {
        History::new(in_kafka, &[], &[])
    }

    /// Of a `compacted` topic, the archive has more than Kafka even where Kafka has the offsets.
    pub(super) fn new(in_kafka: Extents, archived: &[ArchivedPartition], compacted: &[Kind]) -> History {
        let mut parts = BTreeMap::new();
        for (source, held) in &in_kafka {
            let archived = archived.iter().find(|partition| partition.source == *source);
            let archived_end = archived.map_or(0, |partition| partition.end);
            let kafka_from =
                if compacted.contains(&source.kind) { archived_end.clamp(held.start, held.end) } else { held.start };
            let mut holes = archived.map(|partition| partition.holes.clone()).unwrap_or_default();
            holes.push(archived_end..kafka_from);
            let holes = holes.iter().map(|hole| hole.start..hole.end.min(kafka_from)).filter(|hole| !hole.is_empty());
            let expired = archived.and_then(|partition| partition.expired.clone()?.before(kafka_from));
            let part = Part { generation: LIVE, kafka_from, end: held.end, holes: holes.collect(), expired };
            parts.insert(source.clone(), part);
        }
        for ArchivedPartition { source, generation, end, holes, expired } in archived.iter().cloned() {
            if in_kafka.keys().any(|live| live.kind == source.kind) {
                parts.entry(source).or_insert(Part { generation, kafka_from: end, end, holes, expired });
            }
        }
        History { in_kafka, parts, known: Known::default(), archive: None, archive_failure: None }
    }

    pub(super) fn with_archive(self, archive: Archive) -> History {
        History { archive: Some(archive), ..self }
    }

    /// What is past the store's own `horizon` is no loss to it.
    pub fn with_removals(mut self, known: Known, horizon: Option<i64>) -> History {
        for part in self.parts.values_mut() {
            part.expired.take_if(|expired| horizon.is_some_and(|horizon| expired.newest_ts < horizon));
        }
        History { known, ..self }
    }

    /// What Kafka has is enough for a store to go on, but not to call anything lost or finished.
    pub(super) fn without_archive(in_kafka: Extents, failure: &anyhow::Error) -> History {
        History { archive_failure: Some(format!("{failure:#}")), ..History::of_kafka(in_kafka) }
    }

    pub fn require_archive(&self) -> Result<()> {
        match &self.archive_failure {
            Some(failure) => bail!("{failure}"),
            None => Ok(()),
        }
    }

    /// Songs come first.
    pub fn parts(&self) -> impl Iterator<Item = (&Source, &Part)> {
        self.parts.iter()
    }

    pub fn has(&self, source: &Source) -> bool {
        self.parts.contains_key(source)
    }

    fn of_kind(&self, kind: Kind) -> impl Iterator<Item = (&Source, &Part)> {
        self.parts().filter(move |(source, _)| source.kind == kind)
    }

    /// The number of partitions in the source's topic.
    pub fn partitions(&self, source: &Source) -> usize {
        let siblings = self.parts.keys().filter(|other| other.topic_id == source.topic_id);
        siblings.map(|sibling| sibling.partition as usize + 1).max().unwrap_or(1)
    }

    /// Whether all of `earlier`'s records came before `later`'s. A topic that we know nothing of was deleted before.
    pub fn precedes(&self, earlier: &Source, later: &Source) -> bool {
        let generation = |source| self.parts.get(source).map(|part| part.generation);
        // What a partition held before it lost its tail is named after the topic, whose other partitions went on.
        let is_elsewhere = earlier.topic_id.starts_with(&later.topic_id) && earlier.partition != later.partition;
        earlier.kind == later.kind && generation(earlier) < generation(later) && !is_elsewhere
    }

    /// The sources that a member with this share reads now.
    ///
    /// An earlier generation is read by the member that has partition 0, while the others wait.
    pub fn to_read(&self, share: &Share, positions: &Positions) -> Vec<Source> {
        let mut sources = Vec::new();
        for kind in [Kind::Song, Kind::Event] {
            let unread = self.of_kind(kind).filter(|(source, part)| next_offset(positions, source) < part.end);
            let generation = unread.map(|(_, part)| part.generation).min().unwrap_or(LIVE);
            for (source, part) in self.of_kind(kind).filter(|(_, part)| part.generation == generation) {
                if share.covers(kind, if part.is_live() { source.partition } else { 0 }) {
                    sources.push(source.clone());
                }
            }
            // A play that is stored before its song has to be written twice.
            if generation != LIVE {
                break;
            }
        }
        sources
    }

    /// A store that began a later generation without the archive must read that again after these sources.
    pub fn rewinds_for(&self, sources: &[Source], positions: &Positions) -> Vec<Advance> {
        let is_unread = |source: &&Source| next_offset(positions, source) < self.parts[*source].end;
        let unread: Vec<_> = sources.iter().filter(is_unread).collect();
        let begun = positions.iter().filter(|(_, at)| at.next_offset > 0);
        let too_early = begun.filter(|(later, _)| unread.iter().any(|earlier| self.precedes(earlier, later)));
        let rewind = |(source, at): (&Source, &Position)| Advance {
            source: source.clone(),
            from: at.next_offset,
            to: Position { rereads_until: at.furthest(), ..at.rewound() },
        };
        too_early.map(rewind).collect()
    }

    /// How many offsets are read from Kafka.
    pub fn offsets_in_kafka(&self, kind: Kind) -> u64 {
        self.of_kind(kind).map(|(_, part)| (part.end - part.kafka_from) as u64).sum()
    }

    /// How many records are gone, as far as the history and a store's positions show. A lost tail counts at its largest.
    pub fn lost_records(&self, kind: Kind, positions: &Positions) -> u64 {
        let expired = |part: &Part| part.expired.as_ref().map_or(0, |expired| expired.records as i64);
        let mut lost: i64 = self.of_kind(kind).map(|(_, part)| part.lacks(&(0..part.end)) + expired(part)).sum();
        for (source, position) in positions.iter().filter(|(source, _)| source.kind == kind) {
            lost += match self.parts.get(source) {
                Some(part) if part.is_live() => 0,
                Some(part) => (position.furthest() - part.end).max(0),
                // A position that format 1 rewound says only that there were some.
                None => position.furthest().max(1),
            };
            let tails = position.accepted.iter().filter(|gap| gap.cause == Cause::LostTail);
            lost += tails.map(|gap| gap.offsets.end - gap.offsets.start).sum::<i64>();
        }
        lost as u64
    }

    /// No event that is gone is later than this, among those that a store with these positions has had.
    pub fn newest_lost_event(&self, positions: &Positions) -> Option<i64> {
        let newest_lost = |(source, at): (&Source, &Position)| match self.parts.get(source) {
            Some(part) if part.is_live() || at.furthest() <= part.end => {
                let in_holes = part.holes.last().and_then(|hole| at.newest_ts_before(hole.end));
                in_holes.max(part.expired.as_ref().map(|expired| expired.newest_ts))
            }
            _ => at.newest_ts,
        };
        positions.iter().filter_map(newest_lost).max()
    }

    /// Whether the history has every event that was sent after the removal, as far as a store's positions show.
    pub fn is_whole_since(&self, removal: &Removal, positions: &Positions) -> bool {
        let cut = |source: &Source| removal.end_of(&source.topic_id, source.partition).unwrap_or(0);
        let has_all = |(source, part): (&Source, &Part)| {
            part.lacks(&(cut(source)..part.end)) == 0
                && part.expired.as_ref().is_none_or(|expired| expired.offsets.end <= cut(source))
        };
        let had_no_more = |(source, at): (&Source, &Position)| {
            // A topic that Kafka has may have grown since.
            let end = self.parts.get(source).map_or(0, |part| if part.is_live() { i64::MAX } else { part.end });
            at.furthest() <= end.max(cut(source)) && at.accepted.iter().all(|gap| gap.cause != Cause::LostTail)
        };
        self.of_kind(Kind::Event).all(has_all)
            && positions.iter().filter(|(source, _)| source.kind == Kind::Event).all(had_no_more)
    }

    /// The gaps that a store was let past, less those that the archive turns out to fill.
    pub fn open_gaps(&self, positions: &Positions) -> Vec<SourceGap> {
        let mut open = Vec::new();
        for (source, at) in positions {
            for gap in &at.accepted {
                let is_filled = |part: &Part| match gap.cause {
                    Cause::Trimmed => gap.offsets.end <= part.end && part.lacks(&gap.offsets) == 0,
                    Cause::Expired => part.expired.is_none(),
                    Cause::LostTail => false,
                };
                if !self.parts.get(source).is_some_and(is_filled) {
                    open.push(SourceGap { source: source.clone(), gap: gap.clone() });
                }
            }
        }
        open
    }

    /// Reads all that only the archive has, and so fails if any of it is damaged. Blocks.
    pub fn check_archive(&self) -> Result<()> {
        let Some(archive) = &self.archive else { return Ok(()) };
        let mut reader =
            archive.read(self.parts().map(|(source, part)| (source.clone(), 0..part.kafka_from)).collect());
        while reader.next()?.is_some() {}
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    fn source(topic_id: &str, partition: i32) -> Source {
        Source { kind: Kind::Event, topic_id: topic_id.into(), partition }
    }

    fn at(next_offset: i64) -> Position {
        Position { next_offset, ..Position::default() }
    }

    #[test]
    fn a_hole_is_exactly_what_neither_the_archive_nor_kafka_has() {
        let mut rng = StdRng::seed_from_u64(1);
        for _ in 0..2000 {
            let mut span = |end: i64| {
                let start = rng.random_range(0..=end);
                start..rng.random_range(start..=end)
            };
            let (held, end) = (span(20), span(20).end);
            let hole = span(end);
            let archived = [ArchivedPartition {
                source: source("a", 0),
                generation: 0,
                end,
                holes: vec![hole.clone()],
                expired: None,
            }];
            let history = History::new([(source("a", 0), held.clone())].into(), &archived, &[]);
            let part = &history.parts[&source("a", 0)];
            for offset in 0..held.end {
                let is_kept = held.contains(&offset) || offset < end && !hole.contains(&offset);
                assert_eq!(part.lacks(&(offset..offset + 1)) == 0, is_kept, "{offset} of {part:?}");
            }
        }
    }

    #[test]
    fn generations_are_read_in_turn_by_one_member_and_a_later_one_that_was_begun_is_read_again() {
        let archived = [("z", 0, 0), ("z", 1, 0), ("m", 0, 1)].map(|(id, partition, generation)| ArchivedPartition {
            source: source(id, partition),
            generation,
            end: 5,
            holes: Vec::new(),
            expired: None,
        });
        let history = History::new([0, 1].map(|partition| (source("a", partition), 0..9)).into(), &archived, &[]);
        let [first, second] = [0, 1].map(|partition| Share::Partitions([(Kind::Event, partition)].into()));
        let mut positions = Positions::from([(source("z", 0), at(5)), (source("a", 1), at(3))]);

        let oldest = history.to_read(&first, &positions);
        assert_eq!(
            (&oldest[..], history.to_read(&second, &positions)),
            (&[source("z", 0), source("z", 1)][..], vec![])
        );
        let rewinds = history.rewinds_for(&oldest, &positions);
        assert_eq!(
            rewinds.iter().map(|it| (&it.source, it.to.next_offset)).collect::<Vec<_>>(),
            [(&source("a", 1), 0)]
        );

        positions.insert(source("z", 1), at(5));
        assert_eq!(history.to_read(&first, &positions), [source("m", 0)]);
        positions.insert(source("m", 0), at(5));
        assert_eq!(history.to_read(&second, &positions), [source("a", 1)]);
        assert!(history.rewinds_for(&[source("a", 1)], &positions).is_empty());
    }
}
