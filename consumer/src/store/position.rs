//! How far a store has got in each partition.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use sparkify_schemas::Kind;
use xxhash_rust::xxh3::xxh3_64_with_seed;

/// A Kafka time further ahead of our clock than this comes from a wrong clock.
const CLOCK_TOLERANCE_MS: i64 = 60_000;
const DAY_MS: i64 = 86_400_000;
const REMEMBERED_DAYS: usize = 32;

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

    /// A digest that tells it from the other sources of its kind. It is stored, so its recipe may never change.
    pub fn id(&self) -> u32 {
        (xxh3_64_with_seed(self.topic_id.as_bytes(), 0) as u32).wrapping_add_signed(self.partition)
    }

    pub fn stored(topic: &str, topic_id: String, partition: i32) -> Source {
        Source { kind: if topic == topic_label(Kind::Song) { Kind::Song } else { Kind::Event }, topic_id, partition }
    }
}

impl fmt::Display for Source {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "partition {} of {}", self.partition, self.topic())
    }
}

pub fn topic_label(kind: Kind) -> &'static str {
    match kind {
        Kind::Event => "events",
        Kind::Song => "songs",
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Position {
    /// Every record before this offset is stored, not a play, on the dead-letter topic, or in an accepted gap.
    pub next_offset: i64,
    /// The time of the newest event before `next_offset`.
    pub newest_ts: Option<i64>,
    /// That of the last record read. Only a store that orders its writes by stamps keeps it.
    pub stamp: i64,
    /// A broker that is restored from a copy gives its offsets to other records, which only this can show.
    pub last: Option<LastRecord>,
    /// An upgrade asked for the records before this offset once more. Those that are gone are no gap.
    pub rereads_until: i64,
    /// The gaps that an operator let the store go past.
    pub accepted: Vec<Gap>,
    /// Where each of the latest days of event time began, as offsets with the `newest_ts` before them. They bound the
    /// times of records that are gone.
    pub day_starts: Vec<(i64, i64)>,
}

/// The fields of a [`Position`] that the databases keep as JSON, in the column `details`.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Details {
    last: Option<LastRecord>,
    rereads_until: i64,
    accepted: Vec<Gap>,
    day_starts: Vec<(i64, i64)>,
}

impl Position {
    pub fn details(&self) -> String {
        let Position { last, rereads_until, accepted, day_starts, .. } = self.clone();
        let details = Details { last, rereads_until, accepted, day_starts };
        serde_json::to_string(&details).expect("numbers and lists are valid JSON")
    }

    /// A position with the fields that [`Position::details`] gave, and the others at their defaults.
    pub fn from_details(json: Option<&str>) -> Result<Position> {
        let details = serde_json::from_str(json.unwrap_or("{}")).context("`positions.details` is damaged")?;
        let Details { last, rereads_until, accepted, day_starts } = details;
        Ok(Position { last, rereads_until, accepted, day_starts, ..Position::default() })
    }

    /// The position from which a lost table is filled again. It forgets nothing that shows a loss of records.
    pub fn rewound(&self) -> Position {
        Position { next_offset: 0, stamp: 0, rereads_until: 0, ..self.clone() }
    }

    /// The store has had records up to this offset, even if it has been rewound since.
    pub fn furthest(&self) -> i64 {
        self.next_offset.max(self.rereads_until).max(self.last.map_or(0, |last| last.offset + 1))
    }

    pub fn note_event(&mut self, offset: i64, ts: i64) {
        if let Some(newest) = self.newest_ts.filter(|newest| ts / DAY_MS > newest / DAY_MS) {
            self.day_starts.push((offset, newest));
            self.day_starts.drain(..self.day_starts.len().saturating_sub(REMEMBERED_DAYS));
        }
        self.newest_ts = self.newest_ts.max(Some(ts));
    }

    /// No event that the store has had before this offset is later. `None` if it has had no event at all.
    pub fn newest_ts_before(&self, offset: i64) -> Option<i64> {
        let day_start = self.day_starts.iter().find(|(start, _)| *start >= offset);
        day_start.map(|&(_, newest)| newest).or(self.newest_ts)
    }

    /// Gives the next record its stamp: epoch microseconds near its Kafka time, above all before it in the partition.
    ///
    /// It follows from the records, so a member that wakes late writes old records with their old stamps, and loses.
    /// Each partition has its own residue, so two versions of a row never tie and blend. A Kafka time in the future is
    /// ignored, since every later stamp would have to exceed it.
    pub fn next_stamp(&mut self, kafka_ms: Option<i64>, now_ms: i64, partition: i32, partitions: usize) -> i64 {
        let believed_ms = kafka_ms.filter(|&time| (0..=now_ms + CLOCK_TOLERANCE_MS).contains(&time));
        let earliest = (believed_ms.unwrap_or(0) * 1000).max(self.stamp + 1);
        let residues = partitions.next_power_of_two() as i64;
        self.stamp = earliest + ((i64::from(partition) - earliest) & (residues - 1));
        self.stamp
    }
}

/// What tells a record from any other that may later have its offset.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LastRecord {
    pub offset: i64,
    digest: u64,
}

impl LastRecord {
    /// The digest is stored, so its recipe may never change.
    pub fn new(offset: i64, kafka_ms: Option<i64>, value: &[u8]) -> LastRecord {
        LastRecord { offset, digest: xxh3_64_with_seed(value, kafka_ms.unwrap_or_default().cast_unsigned()) }
    }
}

/// A source that is absent is at offset 0.
pub type Positions = BTreeMap<Source, Position>;

pub fn next_offset(positions: &Positions, source: &Source) -> i64 {
    positions.get(source).map_or(0, |position| position.next_offset)
}

/// The offsets that each partition holds now.
pub type Extents = BTreeMap<Source, Range<i64>>;

/// A change of one position, to be made only if the store is still at the offset `from`.
#[derive(Clone, Debug)]
pub struct Advance {
    pub source: Source,
    pub from: i64,
    pub to: Position,
}

/// An account of the events of one partition that a store's retention took or kept out.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Expired {
    /// They lie among these, with others that remain.
    pub offsets: Range<i64>,
    pub records: u64,
    pub newest_ts: i64,
}

impl Expired {
    pub fn of(offset: i64, ts: i64) -> Expired {
        Expired { offsets: offset..offset + 1, records: 1, newest_ts: ts }
    }

    /// Those of them that may lie before the offset, counted at their most.
    pub fn before(self, end: i64) -> Option<Expired> {
        let offsets = self.offsets.start..self.offsets.end.min(end);
        let records = self.records.min(offsets.end.abs_diff(offsets.start));
        (!offsets.is_empty()).then_some(Expired { offsets, records, ..self })
    }

    pub fn add(&mut self, other: &Expired) {
        self.offsets = self.offsets.start.min(other.offsets.start)..self.offsets.end.max(other.offsets.end);
        self.records += other.records;
        self.newest_ts = self.newest_ts.max(other.newest_ts);
    }
}

/// Records of one partition that the history does not have.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Gap {
    pub cause: Cause,
    pub offsets: Range<i64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    /// Retention removed the offsets before the store had them.
    Trimmed,
    /// Kafka lost the last of the offsets after the store had them, and gives them to other records. How many is not
    /// known, so the gap spans all that Kafka held.
    LostTail,
    /// The lake's retention took some of the offsets out of the archive, and the store keeps events longer.
    Expired,
}

impl fmt::Display for Gap {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let (first, last) = (self.offsets.start, self.offsets.end - 1);
        match self.cause {
            Cause::Trimmed => write!(formatter, "retention removed offsets {first} to {last} before they were stored"),
            Cause::Expired => write!(formatter, "the lake's retention removed some of offsets {first} to {last}"),
            Cause::LostTail => write!(formatter, "Kafka lost records that were stored, the last at offset {last}"),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct SourceGap {
    pub source: Source,
    pub gap: Gap,
}

/// Remembers the gaps in the positions, which lets reading pass them. After a lost tail, the partition is read again.
pub fn accept(gaps: &[SourceGap], positions: &Positions) -> Vec<Advance> {
    let mut advances = BTreeMap::new();
    for SourceGap { source, gap } in gaps {
        let at = positions.get(source).cloned().unwrap_or_default();
        let Advance { to, .. } =
            advances.entry(source).or_insert(Advance { source: source.clone(), from: at.next_offset, to: at });
        match gap.cause {
            Cause::LostTail => (to.next_offset, to.last, to.rereads_until) = (gap.offsets.start, None, 0),
            Cause::Trimmed if gap.offsets.contains(&to.next_offset) => to.next_offset = gap.offsets.end,
            Cause::Trimmed | Cause::Expired => {}
        }
        to.accepted.push(gap.clone());
    }
    advances.into_values().collect()
}

impl fmt::Display for SourceGap {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}: {}", self.source, self.gap)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use rand::prelude::*;

    use super::*;

    const NOW_MS: i64 = 1_700_000_000_000;

    #[test]
    fn stamps_rise_in_a_partition_never_tie_across_partitions_and_stay_near_the_clock() {
        let mut rng = StdRng::seed_from_u64(1);
        for partitions in [1, 2, 3, 6, 17] {
            let mut seen = HashSet::new();
            for partition in 0..partitions {
                let (mut position, mut latest_ms) = (Position::default(), 0);
                for count in 1..=2000 {
                    let is_wrong = count > 1 && rng.random_bool(0.1);
                    let sent_ms = NOW_MS + rng.random_range(-2..3);
                    latest_ms = sent_ms.max(latest_ms);
                    let kafka_ms = if is_wrong { sent_ms + 50 * 60_000 } else { sent_ms };
                    let before = position.stamp;
                    let stamp = position.next_stamp(Some(kafka_ms), NOW_MS, partition as i32, partitions);
                    assert!(stamp > before && seen.insert(stamp));
                    assert!(is_wrong || stamp >= sent_ms * 1000);
                    assert!(stamp <= latest_ms * 1000 + count * 2 * partitions as i64);
                }
            }
        }
    }

    #[test]
    fn no_event_before_an_offset_is_later_than_its_bound_and_a_new_day_bounds_it_exactly() {
        let mut rng = StdRng::seed_from_u64(2);
        let times: Vec<_> = (0..1000).map(|hour| NOW_MS + (hour - rng.random_range(0..40)) * 3_600_000).collect();
        let mut position = Position::default();
        (0..).zip(&times).for_each(|(offset, &ts)| position.note_event(offset, ts));
        assert_eq!(position.day_starts.len(), REMEMBERED_DAYS);
        for offset in 1..=times.len() {
            let (newest, bound) = (times[..offset].iter().copied().max(), position.newest_ts_before(offset as i64));
            let starts_a_day = position.day_starts.iter().any(|&(start, _)| start == offset as i64);
            assert!(if starts_a_day { bound == newest } else { bound >= newest });
        }
    }

    #[test]
    fn stored_details_keep_their_form() {
        let accepted = vec![Gap { cause: Cause::LostTail, offsets: 2..5 }];
        let position =
            Position { last: Some(LastRecord::new(7, Some(NOW_MS), b"{}")), accepted, ..Position::default() };
        let json = r#"{"last":{"offset":7,"digest":14677428634057161948},"rereads_until":0,"accepted":[{"cause":"lost_tail","offsets":{"start":2,"end":5}}],"day_starts":[]}"#;
        assert_eq!(position.details(), json);
        assert_eq!(Position::from_details(Some(json)).unwrap(), position);
    }
}
