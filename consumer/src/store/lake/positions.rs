//! How the positions of the single tables make the lake's, and how a batch moves them.

use std::collections::BTreeSet;

use crate::store::position::{Advance, Position, Positions, Source, next_offset};

/// When Kafka gives a partition's offsets to other records, the earlier ones get a topic id with this and a number.
pub const TRUNCATED: &str = " before truncation";

pub fn is_truncated(source: &Source) -> bool {
    source.topic_id.contains(TRUNCATED)
}

/// The source of the records that `live` had before its `number`th truncation.
pub fn before_truncation(live: &Source, number: usize) -> Source {
    Source { topic_id: format!("{}{TRUNCATED} {number}", live.topic_id), ..live.clone() }
}

/// How many truncations of the source a table with these positions has been through.
pub fn truncations(positions: &Positions, live: &Source) -> usize {
    (1..).take_while(|&number| positions.contains_key(&before_truncation(live, number))).count()
}

/// The positions of an empty table. It has still been through the truncations, so that offsets mean the same in all.
pub fn emptied<'p>(tables: impl IntoIterator<Item = &'p Positions>) -> Positions {
    let truncated = tables.into_iter().flat_map(Positions::keys).filter(|source| is_truncated(source));
    truncated.map(|source| (source.clone(), Position::default())).collect()
}

/// The lake's positions, given those of the tables that read each source.
///
/// The offset is the least, and the gaps are those that any table went past. The rest is that of the table furthest on,
/// whose last record can show that Kafka has lost a tail.
pub fn of_lake<'p, I: Iterator<Item = &'p Positions>>(
    sources: BTreeSet<&Source>,
    tables_reading: impl Fn(&Source) -> I,
) -> Positions {
    let of_source = |source: &Source| {
        // A truncation has happened only when it has reached every table.
        let least_truncations = tables_reading(source).map(|table| truncations(table, source)).min()?;
        let tables = || tables_reading(source).filter(|table| truncations(table, source) == least_truncations);
        let known = tables().filter_map(|table| table.get(source));
        let furthest = known.max_by_key(|position| (position.next_offset, position.accepted.len()))?;
        let least = tables().map(|table| next_offset(table, source)).min()?;
        let mut position = Position { next_offset: least, ..furthest.clone() };
        for gap in tables().filter_map(|table| table.get(source)).flat_map(|known| &known.accepted) {
            if !position.accepted.contains(gap) {
                position.accepted.push(gap.clone());
            }
        }
        (position != Position::default()).then_some(position)
    };
    sources.into_iter().filter_map(|source| Some((source.clone(), of_source(source)?))).collect()
}

/// Whether a table has some of the batch's records already.
pub fn is_ahead(table: &Positions, advances: &[Advance]) -> bool {
    advances.iter().any(|advance| next_offset(table, &advance.source) > advance.from)
}

/// Whether `positions` lack a record that `others` cover.
pub fn is_behind(positions: &Positions, others: &Positions) -> bool {
    others.iter().any(|(source, other)| next_offset(positions, source) < other.next_offset)
}

/// A table's position never goes back.
pub fn advance(table: &mut Positions, advance: &Advance) {
    if advance.to.next_offset >= next_offset(table, &advance.source) {
        table.insert(advance.source.clone(), Position { stamp: 0, ..advance.to.clone() });
    }
}
