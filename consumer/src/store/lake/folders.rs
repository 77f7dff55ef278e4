//! What lies where in the lake, and which tables are there.

use anyhow::{Result, bail};
use futures::future::try_join_all;
use jiff::Timestamp;
use jiff::tz::Offset;
use sparkify_runtime::Permanent;
use sparkify_schemas::{Table, Type};

use super::objects::{Listed, Objects};
use super::{PROFILE, footer, state};

const MICROS_A_DAY: i64 = 86_400_000_000;

/// A table whose key starts with a time has a folder for each UTC date.
pub fn is_dated(table: &Table) -> bool {
    table.columns[0].1 == Type::Time
}

pub fn day(micros: i64) -> i64 {
    micros.div_euclid(MICROS_A_DAY)
}

pub fn of_date(table: &Table, micros: i64) -> Result<String> {
    Ok(format!("{}/date={}", table.name, Offset::UTC.to_datetime(Timestamp::from_microsecond(micros)?).date()))
}

/// What the names of all a table's files start with, and nothing else's.
pub fn prefix(table: &Table) -> String {
    format!("{}/{}", table.name, if is_dated(table) { "date=" } else { "part-" })
}

pub fn part(folder: &str, number: u32) -> String {
    format!("{folder}/part-{number:05}.parquet")
}

/// `None` for a file that we did not name.
pub fn part_number(name: &str) -> Option<u32> {
    let (folder, file) = name.rsplit_once('/')?;
    let number = file.strip_prefix("part-")?.strip_suffix(".parquet")?.parse().ok()?;
    (part(folder, number) == name).then_some(number)
}

pub fn table_of(name: &str) -> Option<&'static Table> {
    let (folder, _) = name.split_once('/')?;
    PROFILE.tables.iter().copied().find(|table| table.name == folder)
}

/// Its absence shows that a table was dropped, even if a write has made the folder again. Readers skip such names.
pub fn marker(table: &Table) -> String {
    format!("{}/_table", table.name)
}

/// All that a reader takes for rows under `folder`.
pub async fn files(objects: &Objects, folder: &str) -> Result<Vec<Listed>> {
    let mut files = objects.list(folder).await?;
    files.retain(|file| file.name.ends_with(".parquet"));
    Ok(files)
}

pub struct Tables {
    pub ours: Vec<&'static Table>,
    /// These have no marker, but nothing shows them to be someone else's.
    pub missing: Vec<&'static Table>,
    foreign: Vec<&'static str>,
}

/// A write that overlaps a deletion leaves files of ours with no marker. Another job's overwrite leaves its own.
async fn may_adopt(objects: &Objects, table: &Table) -> Result<bool> {
    let mut present = objects.list(table.name).await?;
    // The state file is made before any other, so it is looked for after them.
    if !present.is_empty() && objects.version(state::NAME).await?.is_some() {
        present.retain(|file| file.name.ends_with(".parquet"));
    }
    for Listed { name, .. } in present {
        let is_ours = name == marker(table)
            || part_number(&name).is_some()
                && objects.get_tail(&name, footer::MOST_BYTES).await?.is_none_or(|(tail, _)| footer::is_ours(&tail));
        if !is_ours {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Deletes the table's marker and the files that we named.
pub async fn delete(objects: &Objects, table: &Table) -> Result<()> {
    let names = files(objects, table.name).await?.into_iter().map(|file| file.name);
    // The marker goes first, so that what an interruption leaves is filled again and not taken for whole.
    objects.delete([marker(table)]).await?;
    objects.delete(names.filter(|name| part_number(name).is_some())).await
}

impl Tables {
    pub async fn find(objects: &Objects) -> Result<Tables> {
        let markers = try_join_all(PROFILE.tables.iter().map(async |table| objects.version(&marker(table)).await));
        let mut tables = Tables { ours: Vec::new(), missing: Vec::new(), foreign: Vec::new() };
        for (&table, marker) in PROFILE.tables.iter().zip(markers.await?) {
            if marker.is_some() {
                tables.ours.push(table);
            } else if may_adopt(objects, table).await? {
                tables.missing.push(table);
            } else {
                tables.foreign.push(table.name);
            }
        }
        Ok(tables)
    }

    pub fn refuse_foreign(&self) -> Result<()> {
        if !self.foreign.is_empty() {
            let names = self.foreign.join(", ");
            bail!(Permanent(format!(
                "it holds tables that are not ours ({names}); choose another --lake or --namespace"
            )));
        }
        Ok(())
    }
}
