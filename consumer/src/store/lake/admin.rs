//! Empties the lake for `rebuild`, and removes it for `drop`.

use std::time::SystemTime;

use anyhow::Result;
use sparkify_schemas::Table;
use sparkify_schemas::tables::ARCHIVE;

use super::delta::{self, DeltaTable, Found, State};
use super::objects::Objects;
use super::tables::{self, ALL};
use super::{positions, recorded, upgrade};

pub fn inventory(objects: &Objects) -> Result<Vec<String>> {
    let mut ours = upgrade::old_tables(objects)?;
    for (table, found) in tables::survey(objects, ALL)? {
        if matches!(found, Found::Ours(_)) && !ours.contains(&table) {
            ours.push(table);
        }
    }
    let describe = |table: &Table| match table == ARCHIVE {
        true => "table archive, the only copy of the records that Kafka has dropped,".into(),
        false => format!("table {}", table.name),
    };
    Ok(ours.into_iter().map(describe).collect())
}

/// The archive stays, since the other tables are filled from it.
pub fn clear(objects: &Objects) -> Result<()> {
    let tables = tables::open(objects, ALL).map_err(|error| upgrade::explain_missing_tables(objects, error))?;
    tables.into_iter().filter(|table| table.layout != ARCHIVE).try_for_each(|mut table| empty(&mut table))
}

/// It is a commit like any other, so queries that are running go on.
fn empty(table: &mut DeltaTable) -> Result<()> {
    let mut change = table.change();
    table.files.iter().for_each(|file| change.remove(file));
    let (positions, files_digest) = (positions::emptied([&table.state.positions]), table.files_digest());
    change.state = State { positions, files_digest, purged: table.state.purged.clone(), ..State::default() };
    table.commit(change)
}

pub fn destroy(objects: &Objects) -> Result<()> {
    for (layout, found) in tables::survey(objects, ALL)? {
        match found {
            // What an interruption leaves is then filled again, and not taken for whole.
            Found::Ours(mut table) => empty(&mut table)?,
            Found::Missing => {}
            Found::Foreign => continue,
        }
        delta::delete(objects, layout)?;
    }
    recorded::destroy(objects)?;
    upgrade::destroy(objects)?;
    objects.sweep("delta", SystemTime::UNIX_EPOCH);
    objects.folder.iter().for_each(|folder| _ = std::fs::remove_dir(folder));
    Ok(())
}
