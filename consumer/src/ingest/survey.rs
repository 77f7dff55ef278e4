//! Holds a store's positions against the history, to find its gaps and where reading must start.

use std::collections::BTreeMap;

use anyhow::Result;
use sparkify_runtime::Cluster;

use super::History;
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
        Ok(Survey::judge(history, positions, &fetch_last_records(cluster, history, positions)?))
    }

    /// Without a look at any record, so it misses a lost tail that has been written over.
    #[cfg(test)]
    pub fn by_offsets(history: &History, positions: &Positions) -> Survey {
        Survey::judge(history, positions, &BTreeMap::new())
    }

    fn judge(history: &History, positions: &Positions, seen: &BTreeMap<Source, Seen>) -> Survey {
        let mut survey = Survey { gaps: Vec::new(), starts: Positions::new() };
        for (source, end) in history.ends() {
            let (at, start) = (positions.get(source).cloned().unwrap_or_default(), history.start(source));
            let (last, is_replaced) = match seen.get(source).copied().unwrap_or(Seen::CannotTell) {
                Seen::Record(record) => (Some(record), at.last.is_some_and(|last| last != record)),
                Seen::NoRecord => (None, at.last.is_some()),
                Seen::CannotTell => (None, false),
            };
            let needed_from = at.next_offset.max(at.rereads_until);
            let gap = if is_replaced || at.furthest() > end {
                Some(Gap { cause: Cause::LostTail, offsets: start..at.furthest() })
            } else {
                (needed_from < start).then_some(Gap { cause: Cause::Trimmed, offsets: needed_from..start })
            };
            survey.gaps.extend(gap.map(|gap| SourceGap { source: source.clone(), gap }));
            survey.starts.insert(source.clone(), Position { next_offset: at.next_offset.max(start), last, ..at });
        }
        survey
    }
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
