//! Makes the records that neither the archive nor Kafka has from the rows of the staging tables.
//!
//! That is how a lake of format 1 gets its past. Such a record has only the fields that staging has, and no Kafka time
//! or key.

use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::Result;
use serde_json::{Map, Value as Json};
use sparkify_runtime::Namespace;
use sparkify_schemas::tables::{self, ARCHIVE, STAGING_EVENTS, STAGING_SONGS};
use sparkify_schemas::{Content, Kind, Message, Removals, TS_RANGE, Value};

use super::contents::{count, note_hole, note_topic};
use super::expiry::note_expired;
use super::places::Places;
use super::sorter::Sorter;
use crate::store::batch::columns::Columns;
use crate::store::lake::delta::{Change, DeltaTable, Purged};
use crate::store::lake::frame::Frame;
use crate::store::lake::positions::{TRUNCATED, is_truncated};
use crate::store::lake::recorded::Recorded;
use crate::store::position::{Cause, Expired, Extents, Position, Source, next_offset};

/// Staging does not say why an offset has no row. A run up to this long is taken for dead letters and the markers of
/// transactions, and a longer one for records that were lost.
const LONGEST_HARMLESS_RUN: i64 = 10;

/// What the archive lacks of one source.
struct Lack {
    offsets: Range<i64>,
    /// That of the table which is furthest on.
    furthest: Position,
    /// Where the staging table is.
    staged_until: i64,
    /// Removals may have taken any number of its rows.
    is_thinned: bool,
    /// Events up to this time may have expired in it.
    newest_expired: Option<i64>,
}

/// Adds nothing if Kafka has every record that the `others` have and the archive lacks.
pub fn restore(
    archive: &DeltaTable,
    change: &mut Change,
    others: &[DeltaTable],
    namespace: &Namespace,
    in_kafka: &Extents,
) -> Result<()> {
    let staging: Vec<_> = others.iter().filter(|it| [STAGING_EVENTS, STAGING_SONGS].contains(&it.layout)).collect();
    let mut lacks = find_lacks(archive, others, &staging, in_kafka);
    if lacks.is_empty() {
        return Ok(());
    }
    tracing::warn!("the archive lacks records that Kafka has dropped; making them from the staging tables");
    note_sources(change, &lacks, &staging, in_kafka);
    let recorded = Recorded::read(&archive.objects)?;
    allow_for_removals(&recorded, change, &staging, &mut lacks);

    let mut sorter = Sorter::new()?;
    for table in staging.iter().filter(|table| lacks.keys().any(|it| table.layout.kinds().contains(&it.kind))) {
        let carried_out =
            Removals::new(recorded.list[..recorded.count_of(table.state.purged.mark).unwrap_or(0)].into());
        for rows in table.read(&table.files, &table.layout.names()) {
            sorter.add(records_of(&rows?, &lacks, namespace, &carried_out)?)?;
        }
    }
    let sources: Vec<_> = lacks.keys().cloned().collect();
    sorter.finish(|rows| {
        let places = Places::of(&rows);
        for row in rows.rows() {
            let source = places.source(row, &sources).expect("only their records were sorted");
            let lack = lacks.get_mut(source).expect("it is one of the keys");
            note_if_lost(change, source, lack, lack.offsets.start..places.offset(row));
            lack.offsets.start = places.offset(row) + 1;
        }
        count(&mut change.state.contents.tallies, &rows, &change.state.positions)?;
        change.add(rows)
    })?;
    lacks.iter().for_each(|(source, lack)| note_if_lost(change, source, lack, lack.offsets.clone()));
    Ok(())
}

fn find_lacks(
    archive: &DeltaTable,
    others: &[DeltaTable],
    staging: &[&DeltaTable],
    in_kafka: &Extents,
) -> BTreeMap<Source, Lack> {
    let mut all: Vec<_> = others.iter().flat_map(|table| &table.state.positions).collect();
    all.sort_by_key(|(_, position)| position.next_offset);
    let furthest: BTreeMap<_, _> = all.into_iter().collect();
    let lacks = furthest.into_iter().map(|(source, furthest)| {
        let end = in_kafka.get(source).map_or(i64::MAX, |held| held.start).min(furthest.next_offset);
        let staged_until = staging.iter().map(|table| next_offset(&table.state.positions, source)).max().unwrap_or(0);
        let offsets = next_offset(&archive.state.positions, source)..end;
        (
            source.clone(),
            Lack { offsets, furthest: furthest.clone(), staged_until, is_thinned: false, newest_expired: None },
        )
    });
    lacks.filter(|(_, lack)| !lack.offsets.is_empty()).collect()
}

/// Moves the archive's positions. Format 1 did not note the order of deleted topics, so their newest events must tell.
fn note_sources(change: &mut Change, lacks: &BTreeMap<Source, Lack>, staging: &[&DeltaTable], in_kafka: &Extents) {
    let topic = |source: &Source| source.topic_id.split(TRUNCATED).next().unwrap_or_default().to_owned();
    let newest =
        |source| lacks.iter().filter(|(it, _)| topic(it) == topic(source)).map(|it| it.1.furthest.newest_ts).max();
    let is_live = |source| in_kafka.keys().any(|live| live.topic_id == topic(source));
    let noted_order = |source| {
        staging.iter().find_map(|table| table.state.contents.topic_ids.iter().position(|id| *id == topic(source)))
    };
    let mut sources: Vec<_> = lacks.keys().collect();
    sources.sort_by_cached_key(|source| {
        (is_live(source), noted_order(source), newest(source), topic(source), !is_truncated(source))
    });
    for source in sources {
        let Lack { offsets, furthest, .. } = &lacks[source];
        note_topic(&mut change.state.contents, source);
        change.state.positions.insert(source.clone(), Position { next_offset: offsets.end, ..furthest.clone() });
    }
}

/// Staging lacks the events that were removed, and still has those of a removal that it has not carried out.
fn allow_for_removals(
    recorded: &Recorded,
    change: &mut Change,
    staging: &[&DeltaTable],
    lacks: &mut BTreeMap<Source, Lack>,
) {
    let is_thinned = recorded.takes_events();
    let newest_expired = staging.iter().filter_map(|table| table.state.purged.newest_expired).max();
    for (_, lack) in lacks.iter_mut().filter(|(source, _)| source.kind == Kind::Event) {
        (lack.is_thinned, lack.newest_expired) = (is_thinned, newest_expired);
        change.state.purged = Purged::default();
    }
}

/// `offsets` have no rows in staging.
fn note_if_lost(change: &mut Change, source: &Source, lack: &Lack, offsets: Range<i64>) {
    let mut trimmed = lack.furthest.accepted.iter().filter(|gap| gap.cause == Cause::Trimmed);
    let is_lost = offsets.end - offsets.start > LONGEST_HARMLESS_RUN && !lack.is_thinned
        || offsets.end > lack.staged_until
        || trimmed.any(|gap| gap.offsets.start < offsets.end && offsets.start < gap.offsets.end)
        // Format 1 noted a lost tail by such a position, and left the rows under the live topic's id.
        || source.topic_id.ends_with(TRUNCATED);
    if is_lost {
        note_hole(&mut change.state.contents, source, offsets);
    } else if let Some(newest_ts) = lack.newest_expired.filter(|_| !offsets.is_empty()) {
        let records = (offsets.end - offsets.start) as u64;
        note_expired(&mut change.state.contents, source, &Expired { offsets, records, newest_ts });
    }
}

/// The archive's rows for those of the staged records that it lacks.
fn records_of(
    staged: &Frame,
    lacks: &BTreeMap<Source, Lack>,
    namespace: &Namespace,
    carried_out: &Removals,
) -> Result<Frame> {
    let kind = staged.layout.kinds()[0];
    let (places, topic, mut records) = (Places::of(staged), namespace.topic(kind), Columns::new(ARCHIVE));
    for row in staged.rows() {
        let (topic_id, partition, offset) = places.place(row);
        if places.source(row, lacks.keys()).is_some_and(|source| lacks[source].offsets.contains(&offset)) {
            let value = &serde_json::to_vec(&fields_of(staged, row))?;
            // A play from a wrong clock needs some Kafka time, or it would be its user's newest for good.
            let ts = staged.layout.event_time_column().and_then(|column| staged.number(row, column));
            let kafka_time = ts.is_some_and(is_from_a_wrong_clock).then_some(TS_RANGE.start);
            let mut message = Message { topic: &topic, topic_id, partition, offset, kafka_time, key: None, value };
            // Format 1 let in some records that are no events.
            let Ok(record) = message.decode(kind) else { continue };
            // A row that outlasted a removal was sent after it. In a topic that was made again, only this time says so.
            if let (Content::Event(event), Some(last)) = (&record.content, carried_out.list().last())
                && carried_out.covers(event, &message)
            {
                message.kafka_time = Some(last.issued_ms);
            }
            records.push(&tables::archived(&message));
        }
    }
    Ok(records.into())
}

/// The staging tables' columns have the names of the input's fields.
fn fields_of(staged: &Frame, row: usize) -> Map<String, Json> {
    let columns =
        staged.layout.columns.iter().zip(staged.row(row)).filter(|((name, _), _)| !name.starts_with("kafka_"));
    // Nulls are written out, since a song that does not mention a field is rejected.
    let fields = columns.map(|(&(name, _), value)| match value {
        Value::Time(_) => (name.into(), value.millis().into()),
        _ => (name.into(), value.to_json()),
    });
    fields.collect()
}

/// Whether a time in epoch microseconds is more than a day from now.
pub fn is_from_a_wrong_clock(time: i64) -> bool {
    time > (jiff::Timestamp::now() + jiff::SignedDuration::from_hours(24)).as_microsecond()
}
