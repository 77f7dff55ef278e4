//! Creates the tables that are missing, each in one commit with all that can be found for it.

use anyhow::Result;
use sparkify_runtime::Namespace;
use sparkify_schemas::Table;
use sparkify_schemas::tables::ARCHIVE;

use super::delta::{Change, Damaged, DeltaTable, Found};
use super::objects::Objects;
use super::tables::{self, ALL, Tables};
use super::upgrade::Format1;
use super::{archive, positions};
use crate::store::contract::Moved;
use crate::store::position::Extents;

pub fn missing_tables(
    objects: &Objects,
    format_1: Option<&Format1>,
    namespace: &Namespace,
    in_kafka: &Extents,
) -> Result<()> {
    let (mut standing, mut missing) = (Vec::new(), Vec::new());
    for (table, found) in tables::survey(objects, ALL)? {
        match found {
            Found::Ours(table) => standing.push(table.state.positions),
            Found::Missing => missing.push(table),
            Found::Foreign => {}
        }
    }
    for &table in missing.iter().rev().filter(|&&table| table != ARCHIVE) {
        create(objects, table, |_, change| {
            change.state.positions = positions::emptied(&standing);
            change.state.positions.retain(|source, _| table.kinds().contains(&source.kind));
            format_1.map_or(Ok(()), |old| old.copy_into(change, in_kafka))
        })?;
    }
    // It comes last, and whole, since the other stores take a record that it lacks for lost.
    if missing.contains(&ARCHIVE) {
        let others: Vec<_> = ALL.iter().copied().filter(|&table| table != ARCHIVE).collect();
        let others = tables::open(objects, &others)?;
        create(objects, ARCHIVE, |blank, change| {
            change.state.positions = positions::emptied(others.iter().map(|table| &table.state.positions));
            archive::restore(blank, change, &others, namespace, in_kafka)
        })?;
    }
    Ok(())
}

/// It is as well if another process creates the table first.
fn create(
    objects: &Objects,
    table: &'static Table,
    fill: impl FnOnce(&DeltaTable, &mut Change) -> Result<()>,
) -> Result<()> {
    let outcome = DeltaTable::blank(objects, table).and_then(|mut blank| {
        let mut change = blank.change();
        fill(&blank, &mut change)?;
        blank.commit(change)
    });
    outcome.or_else(|error| if error.is::<Moved>() { Ok(()) } else { Err(error) })
}

/// Gives an archive that is behind the other tables the records which Kafka can no longer give it.
pub fn top_up_archive(tables: &mut Tables, namespace: &Namespace, in_kafka: &Extents) -> Result<()> {
    // The archive is committed first, so only a look at it after the others shows whether it is really behind.
    if !tables[ARCHIVE].ask_if_current()()? {
        tables[ARCHIVE] = tables::open(&tables[ARCHIVE].objects, &[ARCHIVE])?.remove(0);
    }
    // The lake may have to read its own archive before any upkeep. If rows are missing, that read reports it.
    if !tables[ARCHIVE].has_only_our_commits() {
        archive::take_back(&mut tables[ARCHIVE])
            .or_else(|error| if error.is::<Damaged>() { Ok(()) } else { Err(error) })?;
    }
    let mut change = tables[ARCHIVE].change();
    archive::restore(&tables[ARCHIVE], &mut change, &tables.0, namespace, in_kafka)?;
    tables[ARCHIVE].commit(change)
}
