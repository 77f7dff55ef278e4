//! All the lake's tables, as this process last saw them.

use std::collections::BTreeMap;
use std::ops::{Index, IndexMut};

use anyhow::{Result, bail, ensure};
use sparkify_runtime::Permanent;
use sparkify_schemas::tables::{ARCHIVE, ARTISTS, SONGPLAYS, SONGS, STAGING_EVENTS, STAGING_SONGS, TIME, USERS};
use sparkify_schemas::{Kind, Table};

use super::delta::{DeltaTable, Found};
use super::objects::Objects;
use super::positions;
use crate::store::contract::NoTables;
use crate::store::position::{Positions, next_offset};

/// They are read in this order and committed in the reverse, so no row is seen before one that it refers to.
pub const ALL: &[&Table] = &[SONGPLAYS, USERS, TIME, SONGS, ARTISTS, STAGING_EVENTS, STAGING_SONGS, ARCHIVE];

/// In the order of [`ALL`].
pub struct Tables(pub Vec<DeltaTable>);

/// What is in each table's folder.
pub fn survey(objects: &Objects, tables: &[&'static Table]) -> Result<Vec<(&'static Table, Found)>> {
    let open = |table| Ok((table, DeltaTable::open(objects, table)?));
    let Some((&first, others)) = tables.split_first() else { return Ok(Vec::new()) };
    let first = open(first);
    std::thread::scope(|scope| {
        let others: Vec<_> = others.iter().map(|&table| scope.spawn(move || open(table))).collect();
        [first].into_iter().chain(others.into_iter().map(|other| other.join().expect("it does not panic"))).collect()
    })
}

/// Fails with [`NoTables`] if any is missing, and for good if any is someone else's.
pub fn open(objects: &Objects, tables: &[&'static Table]) -> Result<Vec<DeltaTable>> {
    let (mut ours, mut missing, mut foreign) = (Vec::new(), Vec::new(), Vec::new());
    for (table, found) in survey(objects, tables)? {
        match found {
            Found::Ours(table) => ours.push(*table),
            Found::Missing => missing.push(table.name),
            Found::Foreign => foreign.push(table.name),
        }
    }
    if !foreign.is_empty() {
        let names = foreign.join(", ");
        bail!(Permanent(format!("it holds tables that are not ours ({names}); choose another --lake or --namespace")));
    }
    ensure!(missing.is_empty(), NoTables(missing));
    Ok(ours)
}

impl Tables {
    /// Reads again the tables that someone else has changed, and names them.
    pub fn refresh(&mut self) -> Result<Vec<&'static Table>> {
        let questions: Vec<_> = self.0.iter().map(|table| (table.layout, table.ask_if_current())).collect();
        let mut changed = Vec::new();
        for (table, is_current) in questions {
            if !is_current()? {
                changed.push(table);
            }
        }
        for table in open(&self[ARCHIVE].objects, &changed)? {
            let layout = table.layout;
            self[layout] = table;
        }
        Ok(changed)
    }

    pub fn positions(&self) -> Positions {
        let sources = self.0.iter().flat_map(|table| table.state.positions.keys()).collect();
        positions::of_lake(sources, |source| {
            let kind = source.kind;
            self.0.iter().filter(move |table| table.layout.kinds().contains(&kind)).map(|table| &table.state.positions)
        })
    }

    /// As when `artists` was deleted. It is then made again from `songs`.
    pub fn are_artists_behind(&self) -> bool {
        positions::is_behind(&self[ARTISTS].state.positions, &self[SONGS].state.positions)
    }

    pub fn latest_versions(&self) -> BTreeMap<String, u64> {
        self.0.iter().map(|table| (table.layout.name.into(), table.version())).collect()
    }

    /// A version of each table such that all hold the same records: the latest, unless a write is half done.
    pub fn versions_in_step(&self) -> BTreeMap<String, u64> {
        let committed_last = |kind| &self[if kind == Kind::Song { SONGS } else { SONGPLAYS }].state.positions;
        let mut all_positions = self.0.iter().flat_map(|table| &table.state.positions);
        let is_half_done = all_positions
            .any(|(source, position)| position.next_offset > next_offset(committed_last(source.kind), source));
        let mut versions = self.latest_versions();
        for (name, &earlier) in self[SONGPLAYS].state.written_with.iter().filter(|_| is_half_done) {
            versions.entry(name.clone()).and_modify(|version| *version = earlier.min(*version));
        }
        versions
    }
}

fn place(table: &Table) -> usize {
    ALL.iter().position(|&other| other == table).expect("the lake has the table")
}

impl Index<&Table> for Tables {
    type Output = DeltaTable;

    fn index(&self, table: &Table) -> &DeltaTable {
        &self.0[place(table)]
    }
}

impl IndexMut<&Table> for Tables {
    fn index_mut(&mut self, table: &Table) -> &mut DeltaTable {
        &mut self.0[place(table)]
    }
}
