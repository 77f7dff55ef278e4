//! Upgrades a lake of format 1, which had plain Parquet files in `TABLE/` and its position in `_state.json`.
//!
//! 1. `_state.json` gets the present `schema_version`. An old consumer refuses that, and every write of its own began
//!    with a conditional put of this file, so it can finish only the puts that it has announced there.
//! 2. Each old table is copied into a Delta table, which one commit creates with all its rows and its positions.
//! 3. The old files are deleted, and then the positions in `_state.json`. The file stays, to keep old consumers off.
//!
//! Each step may be repeated, or run beside itself in another process.

use std::io::ErrorKind;
use std::time::SystemTime;

use anyhow::{Context, Result, anyhow, bail, ensure};
use delta_kernel::arrow::array::TimestampMicrosecondArray;
use jiff::{SignedDuration, Timestamp};
use object_store::PutMode;
use serde::{Deserialize, Serialize};
use sparkify_runtime::Permanent;
use sparkify_schemas::ddl::{MARK, SCHEMA_VERSION};
use sparkify_schemas::tables::{ARTISTS, SONGPLAYS, SONGS, STAGING_EVENTS, STAGING_SONGS, TIME, USERS};
use sparkify_schemas::{Rows, Table};

use super::archive::Places;
use super::delta::{self, Change};
use super::frame::Frame;
use super::objects::{Objects, Tag, if_match};
use crate::store::contract::{Moved, NoTables};
use crate::store::ownership::check_version;
use crate::store::position::{Extents, Position, Positions, Source, next_offset};

const OLD_TABLES: [&Table; 7] = [SONGPLAYS, USERS, SONGS, ARTISTS, TIME, STAGING_EVENTS, STAGING_SONGS];
const STATE_FILE: &str = "_state.json";
/// This file in a table's folder marked the table as ours.
const MARKER: &str = "_table";
/// On disk, an old consumer wrote each file here and then renamed it.
const DRAFTS: &str = "_drafts";
const LOCK: &str = "_lock";

#[derive(Serialize, Deserialize)]
struct StateFile {
    about: String,
    schema_version: i32,
    /// Present until the upgrade is over.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    positions: Option<Vec<OldPosition>>,
    /// Each file that an old consumer was about to put, with the tag of the one that it replaces.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    announced: Vec<(String, Option<Tag>)>,
}

#[derive(Serialize, Deserialize)]
struct OldPosition {
    topic: String,
    topic_id: String,
    partition: i32,
    next_offset: i64,
    newest_ts: Option<i64>,
}

impl StateFile {
    fn read(objects: &Objects) -> Result<Option<StateFile>> {
        let Some(json) = objects.get(STATE_FILE).wait()? else { return Ok(None) };
        let unreadable = |error| Permanent(format!("{STATE_FILE} is damaged, or not ours: {error}"));
        let state: StateFile = serde_json::from_slice(&json).map_err(unreadable)?;
        check_version(Some(state.schema_version))?;
        Ok(Some(state))
    }

    /// Says whether the condition held.
    fn put(&self, objects: &Objects, mode: PutMode) -> Result<bool> {
        objects.put(STATE_FILE, serde_json::to_vec_pretty(self)?.into(), mode).wait()
    }
}

/// What is left of format 1, which may be nothing, with no old consumer able to change it.
pub struct Format1 {
    objects: Objects,
    state: StateFile,
    tables: Vec<&'static Table>,
}

/// Shuts old consumers out. `None` if that was done before, and the upgrade is over.
pub fn fence(objects: &Objects) -> Result<Option<Format1>> {
    /// An old consumer that is busy may put the file between our read and our put.
    const TRIES: usize = 50;
    for _ in 0..TRIES {
        let tag = objects.tag(STATE_FILE).wait()?;
        let (mut state, mode) = match (StateFile::read(objects)?, tag) {
            (Some(state), _) if state.schema_version == SCHEMA_VERSION => {
                require_conditional_puts(objects, &state)?;
                let Some(_) = state.positions else { return Ok(None) };
                return Ok(Some(Format1 { objects: objects.clone(), state, tables: old_tables(objects)? }));
            }
            (Some(_), _) if objects.folder.is_some() => {
                block_drafts(objects)?;
                (StateFile::read(objects)?.ok_or(Moved)?, PutMode::Overwrite)
            }
            (Some(state), Some(tag)) => (state, if_match(&tag)),
            _ => {
                let positions = Some(Vec::new());
                (StateFile { about: MARK.into(), schema_version: 0, positions, announced: Vec::new() }, PutMode::Create)
            }
        };
        state.schema_version = SCHEMA_VERSION;
        state.put(objects, mode)?;
    }
    bail!("the server keeps refusing a conditional put of {STATE_FILE}")
}

/// A disk has no conditional replacement. But with a plain file where their drafts go, old consumers can put nothing.
fn block_drafts(objects: &Objects) -> Result<()> {
    let drafts = objects.folder.as_ref().expect("the lake is on disk").join(DRAFTS);
    while !drafts.is_file() {
        let cleared = if drafts.exists() { std::fs::remove_dir_all(&drafts) } else { Ok(()) };
        let Err(error) = cleared.and_then(|()| std::fs::File::create_new(&drafts)) else { break };
        let is_a_race =
            matches!(error.kind(), ErrorKind::AlreadyExists | ErrorKind::DirectoryNotEmpty | ErrorKind::NotADirectory);
        ensure!(is_a_race, anyhow!(error).context(format!("cannot replace {}", drafts.display())));
    }
    Ok(())
}

/// Some servers that speak S3 ignore the condition, and would let two writers make the same commit.
fn require_conditional_puts(objects: &Objects, standing: &StateFile) -> Result<()> {
    if standing.put(objects, PutMode::Create)? {
        // The file may just have been deleted with the whole lake, so only a second success shows the fault.
        ensure!(standing.put(objects, PutMode::Create)?, Moved);
        if standing.positions.as_ref().is_some_and(Vec::is_empty) {
            objects.delete("", [STATE_FILE.into()])?;
        }
        bail!(Permanent("the server ignores If-None-Match on a put, which the lake needs".into()));
    }
    Ok(())
}

pub fn old_tables(objects: &Objects) -> Result<Vec<&'static Table>> {
    let markers = OLD_TABLES.map(|table| (table, objects.tag(&format!("{}/{MARKER}", table.name))));
    let mut tables = Vec::new();
    for (table, marker) in markers {
        tables.extend(marker.wait()?.map(|_| table));
    }
    Ok(tables)
}

/// Tables that are missing because the lake awaits its upgrade must not pass for an empty lake.
pub fn explain_missing_tables(objects: &Objects, error: anyhow::Error) -> anyhow::Error {
    if !error.is::<NoTables>() {
        return error;
    }
    match old_tables(objects) {
        Ok(old) if old.is_empty() => error,
        Ok(_) => anyhow!("the tables have an earlier format; run `consumer` once to upgrade them"),
        Err(other) => other,
    }
}

/// The names of the table's files, in order of their dates.
fn old_files(objects: &Objects, table: &Table) -> Result<Vec<String>> {
    let is_ours = |name: &String| {
        let file = name.rsplit('/').next().unwrap_or_default();
        let number = file.strip_prefix("part-").and_then(|rest| rest.strip_suffix(".parquet"));
        number.is_some_and(|number| number.parse::<u32>().is_ok())
    };
    Ok(objects.list(table.name)?.into_iter().map(|file| file.name).filter(is_ours).collect())
}

impl Format1 {
    /// Adds the old table's rows and positions, if there is such a table.
    pub fn copy_into(&self, change: &mut Change, in_kafka: &Extents) -> Result<()> {
        let table = change.layout;
        if !self.tables.contains(&table) {
            return Ok(());
        }
        tracing::info!("upgrading the table {} to Delta", table.name);
        let stored = self.positions(table);
        change.state.positions = stored.clone();
        let names: Vec<_> =
            old_files(&self.objects, table)?.iter().map(|name| format!("{}/{name}", table.name)).collect();
        for (name, content) in names.iter().zip(self.objects.get_each(names.iter().cloned())) {
            // Another process has finished the upgrade.
            let content = content?.ok_or(Moved)?;
            let unreadable = || format!("cannot read {name}; restore it, or delete it and later repair the lake");
            let mut rows = delta::decode(table, content, &table.names()).with_context(unreadable)?;
            if matches!(table.rows, Rows::OfRecord { .. }) {
                rows = without_records_to_come(&rows, &stored, in_kafka, &mut change.state.positions);
            } else if table == USERS {
                rows = without_wrong_clocks(&rows)?;
            }
            change.add(rows)?;
        }
        Ok(())
    }

    fn positions(&self, table: &Table) -> Positions {
        let positions = self.state.positions.iter().flatten().map(|old| {
            let source = Source::stored(&old.topic, old.topic_id.clone(), old.partition);
            (source, Position { next_offset: old.next_offset, newest_ts: old.newest_ts, ..Position::default() })
        });
        positions.filter(|(source, _)| table.kinds().contains(&source.kind)).collect()
    }

    /// Ends the upgrade. Every Delta table must exist.
    pub fn delete(mut self) -> Result<()> {
        delete_old_tables(&self.objects, &self.tables)?;
        // A put that replaces a file now fails its condition. One that creates a file can still land.
        self.state.announced.retain(|(_, replaces)| replaces.is_none());
        if self.state.announced.is_empty() {
            delete_means_of_writing(&self.objects);
        }
        self.state.positions = None;
        self.state.put(&self.objects, PutMode::Overwrite).map(drop)
    }
}

/// Format 1 wrote its rows before its position, so a staging table may have rows of records that will be read again.
///
/// Those are left out. The rows that Kafka cannot give again stay, and `reached` moves past them.
fn without_records_to_come(rows: &Frame, stored: &Positions, in_kafka: &Extents, reached: &mut Positions) -> Frame {
    let places = Places::of(rows);
    rows.filter(|row| {
        let (source, offset) = (places.new_source(row, rows.layout.kinds()[0]), places.offset(row));
        if offset < next_offset(stored, &source) {
            return true;
        }
        let is_gone = in_kafka.get(&source).is_none_or(|held| offset < held.start);
        if is_gone {
            let position = reached.entry(source).or_default();
            position.next_offset = position.next_offset.max(offset + 1);
        }
        is_gone
    })
}

/// Format 1 let a play dated in the future fix its user's row for good. With no time, the row gives way to any play.
fn without_wrong_clocks(users: &Frame) -> Result<Frame> {
    let column = USERS.index("last_start_time");
    let latest = (Timestamp::now() + SignedDuration::from_hours(24)).as_microsecond();
    let times = users.rows().map(|row| users.number(row, column).filter(|&time| time <= latest));
    users.with_column(column, times.collect::<TimestampMicrosecondArray>().with_timezone("UTC"))
}

/// A marker goes after its table's files, so that an interrupted deletion is taken up again.
fn delete_old_tables(objects: &Objects, tables: &[&Table]) -> Result<()> {
    for table in tables {
        objects.delete(table.name, old_files(objects, table)?)?;
        objects.delete(table.name, [MARKER.into()])?;
        objects.sweep(table.name, SystemTime::UNIX_EPOCH);
    }
    Ok(())
}

fn delete_means_of_writing(objects: &Objects) {
    if let Some(folder) = &objects.folder {
        _ = std::fs::remove_dir_all(folder.join(DRAFTS));
        _ = std::fs::remove_file(folder.join(DRAFTS));
        _ = std::fs::remove_file(folder.join(LOCK));
    }
}

/// Deletes the files that an old consumer had announced, in case it was frozen and has put them since the upgrade.
pub fn delete_late_puts(objects: &Objects) -> Result<()> {
    match StateFile::read(objects)? {
        Some(StateFile { positions: None, announced, .. }) => objects.delete("", announced.into_iter().map(|it| it.0)),
        _ => Ok(()),
    }
}

pub fn destroy(objects: &Objects) -> Result<()> {
    delete_old_tables(objects, &old_tables(objects)?)?;
    delete_late_puts(objects)?;
    if StateFile::read(objects)?.is_some() {
        objects.delete("", [STATE_FILE.into()])?;
        delete_means_of_writing(objects);
    }
    Ok(())
}
