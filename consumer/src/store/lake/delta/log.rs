//! A table's `_delta_log`: where it lies, and what the Delta kernel reads from it.

use std::time::SystemTime;

use anyhow::Result;
use delta_kernel::arrow::array::{Array, AsArray, RecordBatch};
use delta_kernel::arrow::datatypes::Int64Type;
use delta_kernel::engine::arrow_data::EngineDataArrowExt;
use delta_kernel::{Engine, KernelError, Snapshot, SnapshotRef};
use serde_json::Value as Json;
use sparkify_schemas::Table;

use super::file::DataFile;
use crate::store::lake::objects::Objects;

/// The tag of a file in the log that holds [`DataFile::decoded_bytes`].
pub const BYTES_TAG: &str = "sparkify.bytes";

pub fn folder(table: &Table) -> String {
    format!("delta/{}", table.name)
}

pub fn log_folder(table: &Table) -> String {
    format!("{}/_delta_log", folder(table))
}

pub fn commit_name(version: u64) -> String {
    format!("{version:020}.json")
}

/// A file of the log.
pub struct LogFile {
    pub name: String,
    /// `None` for `_last_checkpoint`.
    pub version: Option<u64>,
    pub modified: SystemTime,
}

impl LogFile {
    pub fn is_checkpoint(&self) -> bool {
        self.version.is_some() && self.name.contains(".checkpoint.")
    }

    /// Whether a reader can begin here.
    pub fn is_start(&self) -> bool {
        self.is_checkpoint() || self.name == commit_name(0)
    }
}

/// In order of their versions.
pub fn list(objects: &Objects, table: &Table) -> Result<Vec<LogFile>> {
    let files = objects.list(&log_folder(table))?.into_iter().map(|file| {
        // Hadoop keeps a checksum of each file beside it, as `.NAME.crc`.
        let version = file.name.trim_start_matches('.').split('.').next().and_then(|digits| digits.parse().ok());
        LogFile { name: file.name, version, modified: file.modified }
    });
    Ok(files.collect())
}

/// A table as of one version.
pub struct Replayed {
    pub version: u64,
    /// The version of the checkpoint that the replay began with, or 0.
    pub checkpoint: u64,
    /// The least reader and writer versions that the table asks for.
    pub protocol: (i32, i32),
    /// The `metaData` action.
    pub metadata: Json,
    pub columns: Vec<String>,
    /// The oldest first.
    pub files: Vec<DataFile>,
}

/// With no `version`, the latest.
pub fn replay(objects: &Objects, table: &'static Table, version: Option<u64>) -> Result<Replayed> {
    objects.with_kernel(&folder(table), |engine, url| {
        let snapshot = snapshot(engine, url, version)?;
        let mut files = Vec::new();
        for found in snapshot.clone().scan_builder().build()?.scan_metadata(engine)? {
            files.extend(data_files(table, &found?.scan_files.apply_selection_vector()?.try_into_record_batch()?));
            objects.pulse.beat();
        }
        files.reverse();
        let (settings, protocol) = (snapshot.table_configuration(), snapshot.table_configuration().protocol());
        Ok(Replayed {
            version: snapshot.version(),
            checkpoint: snapshot.log_segment().checkpoint_version.unwrap_or(0),
            protocol: (protocol.min_reader_version(), protocol.min_writer_version()),
            metadata: serde_json::to_value(settings.metadata())?,
            columns: snapshot.schema().fields().map(|field| field.name().clone()).collect(),
            files,
        })
    })
}

pub fn snapshot(engine: &dyn Engine, url: &str, version: Option<u64>) -> Result<SnapshotRef, KernelError> {
    match version {
        Some(version) => Snapshot::builder_for(url).at_version(version).build(engine),
        None => Snapshot::builder_for(url).build(engine),
    }
}

/// `found` has the columns of [`delta_kernel::scan::scan_row_schema`].
fn data_files(table: &Table, found: &RecordBatch) -> Vec<DataFile> {
    let (paths, stats) = (found["path"].as_string::<i32>(), found["stats"].as_string::<i32>());
    let sizes = found["size"].as_primitive::<Int64Type>();
    let tags = found["fileConstantValues"].as_struct()["tags"].as_map();
    let file = |row| {
        let stats = stats.is_valid(row).then(|| serde_json::from_str(stats.value(row)).ok()).flatten();
        let tags = tags.value(row);
        let mut tags = tags.column(0).as_string::<i32>().iter().zip(tags.column(1).as_string::<i32>());
        let bytes = tags.find(|(name, _)| *name == Some(BYTES_TAG)).and_then(|(_, bytes)| bytes?.parse().ok());
        DataFile::new(table, paths.value(row).into(), sizes.value(row) as u64, &stats.unwrap_or(Json::Null), bytes)
    };
    (0..found.num_rows()).map(file).collect()
}
