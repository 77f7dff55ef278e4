//! Writes a checkpoint as the Delta kernel does, but without the statistics of files that were removed.
//!
//! Those of another program's files may name a forgotten user, and a quiet table keeps its last checkpoint for good.

use std::sync::Arc;

use anyhow::Result;
use delta_kernel::arrow::array::{AsArray, RecordBatch, StructArray, new_null_array};
use delta_kernel::checkpoint::LastCheckpointHintStats;
use delta_kernel::engine::arrow_data::{ArrowEngineData, EngineDataArrowExt};
use delta_kernel::{EngineData, KernelError};
use sparkify_schemas::Table;

use super::log::{folder, snapshot};
use crate::store::lake::objects::Objects;

pub fn write_checkpoint(objects: &Objects, table: &Table, version: u64) -> Result<()> {
    objects.with_kernel(&folder(table), |engine, url| {
        let snapshot = snapshot(engine, url, Some(version))?;
        if snapshot.log_segment().checkpoint_version == Some(version) {
            return Ok(());
        }
        let writer = snapshot.create_checkpoint_writer(engine)?;
        let actions = writer.checkpoint_data(engine)?;
        let counts = actions.state();
        let actions =
            actions.map(|some| without_removed_stats(some?.apply_selection_vector().try_into_record_batch()?));
        let size = engine.parquet_handler().write_parquet_file(writer.checkpoint_path()?, Box::new(actions))?;
        let counts = Arc::into_inner(counts).expect("the actions were all written");
        writer.finalize(engine, &LastCheckpointHintStats::from_reconciliation_state(counts, size, 0)?)
    })
}

fn without_removed_stats(actions: RecordBatch) -> Result<Box<dyn EngineData>, KernelError> {
    let (schema, mut columns, _) = actions.into_parts();
    let removes = &mut columns[schema.index_of("remove")?];
    let (fields, mut values, nulls) = removes.as_struct().clone().into_parts();
    if let Some((index, stats)) = fields.find("stats") {
        values[index] = new_null_array(stats.data_type(), removes.len());
    }
    *removes = Arc::new(StructArray::try_new(fields, values, nulls)?);
    Ok(Box::new(ArrowEngineData::new(RecordBatch::try_new(schema, columns)?)))
}
