//! Holds a store's positions against the history, to find its gaps and where reading must start.

use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::Result;
use sparkify_runtime::Cluster;

use super::History;
use super::history::Part;
use crate::kafka::{self, Cursor};
use crate::store::position::{Cause, Gap, LastRecord, Position, Positions, Source, SourceGap};

pub struct Survey {
    /// The store may not go on until an operator accepts these.
    pub gaps: Vec<SourceGap>,
    /// For each source of the history, the position to read from. Its last record is one that Kafka still has.
    pub starts: Positions,
}

/// What Kafka has where a store's last record should be.
#[derive(Clone, Copy)]
enum Seen {
    Record(LastRecord),
    NoRecord,
    /// Retention or compaction may rightly have removed it.
    CannotTell,
}

impl Survey {
    /// Blocks, while it fetches each partition's last stored record.
    pub fn take(cluster: &Cluster, history: &History, positions: &Positions) -> Result<Survey> {
        let survey = Survey::judge(history, positions, &fetch_last_records(cluster, history, positions)?);
        if !survey.gaps.is_empty() {
            history.require_archive()?;
        }
        Ok(survey)
    }

    /// Without a look at any record, so it misses a lost tail that has been written over.
    #[cfg(test)]
    pub fn by_offsets(history: &History, positions: &Positions) -> Survey {
        Survey::judge(history, positions, &BTreeMap::new())
    }

    fn judge(history: &History, positions: &Positions, seen: &BTreeMap<Source, Seen>) -> Survey {
        let mut survey = Survey { gaps: Vec::new(), starts: Positions::new() };
        for (source, part) in history.parts() {
            let at = positions.get(source).cloned().unwrap_or_default();
            let (last, is_replaced) = match seen.get(source).copied().unwrap_or(Seen::CannotTell) {
                Seen::Record(record) => (Some(record), at.last.is_some_and(|last| last != record)),
                Seen::NoRecord => (None, at.last.is_some()),
                Seen::CannotTell => (None, false),
            };
            let gaps = match history.in_kafka.get(source) {
                Some(held) if is_replaced || at.furthest() > held.end => {
                    vec![Gap { cause: Cause::LostTail, offsets: held.start..at.furthest() }]
                }
                _ => holes_ahead(part, &at),
            };
            survey.gaps.extend(gaps.into_iter().map(|gap| SourceGap { source: source.clone(), gap }));

            let past_hole = |offset, hole: &Range<i64>| if hole.contains(&offset) { hole.end } else { offset };
            let next_offset = part.holes.iter().fold(at.next_offset, past_hole);
            // A later topic's records must outrank an earlier one's, even those that have no Kafka time.
            let earlier = positions.iter().filter(|(other, _)| history.precedes(other, source));
            let stamp = earlier.map(|(_, earlier)| earlier.stamp).fold(at.stamp, i64::max);
            survey.starts.insert(source.clone(), Position { next_offset, last, stamp, ..at });
        }
        survey
    }
}

/// The offsets that the store still needs, that nobody has, and that it has not been let past.
fn holes_ahead(part: &Part, at: &Position) -> Vec<Gap> {
    let mut accepted: Vec<_> = at.accepted.iter().collect();
    accepted.sort_by_key(|gap| gap.offsets.start);
    let trimmed = part.holes.iter().map(|hole| (Cause::Trimmed, hole));
    let mut gaps = Vec::new();
    for (cause, hole) in trimmed.chain(part.expired.iter().map(|expired| (Cause::Expired, &expired.offsets))) {
        let past_gap = |offset, gap: &&Gap| if gap.offsets.contains(&offset) { gap.offsets.end } else { offset };
        let needed_from = hole.start.max(at.next_offset).max(at.rereads_until);
        let first = accepted.iter().filter(|gap| gap.cause == cause).fold(needed_from, past_gap);
        if first < hole.end {
            gaps.push(Gap { cause, offsets: first..hole.end });
        }
    }
    gaps
}

/// A position of format 1 knows no last record, and adopts the one that Kafka has before it.
fn fetch_last_records(cluster: &Cluster, history: &History, positions: &Positions) -> Result<BTreeMap<Source, Seen>> {
    let namespace = &cluster.settings().namespace;
    let (mut sources, mut cursors) = (Vec::new(), Vec::new());
    for (source, at) in positions {
        let offset = at.last.map_or(at.next_offset - 1, |last| last.offset);
        if history.in_kafka.get(source).is_some_and(|held| held.contains(&offset)) {
            sources.push(source);
            cursors.push(Cursor::new(namespace.topic(source.kind), source.partition, offset..offset + 1, None));
        }
    }
    let mut seen = vec![Seen::NoRecord; sources.len()];
    kafka::read_all(cluster.settings(), cursors, |index, record| {
        seen[index] = Seen::Record(kafka::identify(record));
        Ok(())
    })?;
    for (source, seen) in sources.iter().zip(&mut seen) {
        let is_gone = matches!(seen, Seen::NoRecord) && positions[*source].last.is_some();
        if is_gone && cluster.is_compacted(&namespace.topic(source.kind))? {
            *seen = Seen::CannotTell;
        }
    }
    Ok(sources.into_iter().cloned().zip(seen).collect())
}
