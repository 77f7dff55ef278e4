//! Sets a partition's records aside when Kafka has lost its tail, and will give their offsets to other records.

use anyhow::Result;
use delta_kernel::arrow::array::StringArray;
use sparkify_schemas::Rows;

use super::archive::{self, Places};
use super::delta::{Change, DeltaTable};
use super::positions::{before_truncation, truncations};
use super::tables::Tables;
use crate::store::position::{Advance, Cause, Position, Source};

/// Whether the advance accepts the loss of a tail, which `standing` does not know of.
pub fn is_accepted_by(advance: &Advance, standing: Option<&Position>) -> bool {
    let losses = |position: &Position| position.accepted.iter().filter(|gap| gap.cause == Cause::LostTail).count();
    losses(&advance.to) > standing.map_or(0, losses)
}

/// Makes the records so far a source of their own, and takes the live source back to where the advance goes.
///
/// The lake's position changes with the last table's. After a kill the same advance is made again, and the tables that
/// have been through it are left alone.
pub fn set_aside(tables: &mut Tables, advance: &Advance) -> Result<()> {
    let live = &advance.source;
    let mut reading: Vec<_> = tables.0.iter_mut().rev().filter(|it| it.layout.kinds().contains(&live.kind)).collect();
    let earlier = reading.iter().map(|table| truncations(&table.state.positions, live)).min().unwrap_or(0);
    let aside = before_truncation(live, earlier + 1);
    reading.retain(|table| !table.state.positions.contains_key(&aside));
    for table in reading {
        let mut change = table.change();
        let reached = change.state.positions.insert(live.clone(), advance.to.clone());
        change.state.positions.insert(aside.clone(), reached.unwrap_or_default());
        archive::rename(&mut change.state.contents, live, &aside);
        if matches!(table.layout.rows, Rows::OfRecord { .. }) {
            rename_rows(table, &mut change, live, &aside)?;
        }
        table.commit(change)?;
    }
    Ok(())
}

fn rename_rows(table: &DeltaTable, change: &mut Change, live: &Source, aside: &Source) -> Result<()> {
    let mut files = table.files.clone();
    files.retain(|file| {
        file.partition.as_ref().is_none_or(|(id, number)| (id, *number) == (&live.topic_id, live.partition))
    });
    // The archive's files must keep their ranges apart when small ones are pooled.
    files.sort_by_key(|file| *file.range.start());
    for (file, rows) in files.iter().zip(table.read(&files, &table.layout.names())) {
        let rows = rows?;
        let places = Places::of(&rows);
        let is_live = |row| places.source(row, [live]).is_some();
        if rows.rows().any(is_live) {
            let id = |row| if is_live(row) { Some(&*aside.topic_id) } else { rows.get(row, places.topic_id).text() };
            change.add(rows.with_column(places.topic_id, rows.rows().map(id).collect::<StringArray>())?)?;
            change.remove(file);
        }
    }
    Ok(())
}
