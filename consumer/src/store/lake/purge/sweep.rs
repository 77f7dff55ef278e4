//! Goes through a table's files until a deadline, and remembers which it has been through.

use std::collections::HashSet;
use std::sync::{Arc, mpsc};
use std::time::Instant;

use anyhow::Result;
use bytes::Bytes;

use crate::store::lake::delta::{Change, DataFile, DeltaTable};
use crate::store::lake::frame::Frame;
use crate::store::position::next_offset;

/// The paths of files. A file never changes, so what was learnt of it holds whatever is committed meanwhile.
#[derive(Default)]
pub struct Seen(HashSet<String>);

impl Seen {
    /// In order of their ranges.
    pub fn others_in(&self, table: &DeltaTable) -> Vec<Arc<DataFile>> {
        let mut files: Vec<_> = table.files.iter().filter(|file| !self.0.contains(&file.path)).cloned().collect();
        files.sort_by_key(|file| *file.range.start());
        files
    }

    /// Visits the named columns of those files that it has not seen. Says whether it got through all.
    pub fn read(
        &mut self,
        table: &DeltaTable,
        files: &[Arc<DataFile>],
        columns: &[&str],
        deadline: Instant,
        mut visit: impl FnMut(Frame) -> Result<()>,
    ) -> Result<bool> {
        for (file, rows) in files.iter().zip(table.read(files, columns)) {
            visit(rows?)?;
            self.0.insert(file.path.clone());
            if Instant::now() > deadline {
                break;
            }
        }
        Ok(self.has_all(files))
    }

    fn has_all(&self, files: &[Arc<DataFile>]) -> bool {
        files.iter().all(|file| self.0.contains(&file.path))
    }
}

/// One step's work on one table.
pub struct Sweep<'s> {
    pub table: &'s DeltaTable,
    pub change: Change,
    /// The files that have no row to take out, once the change is committed.
    pub clean: &'s mut Seen,
    pub deadline: Instant,
}

impl Sweep<'_> {
    /// Replaces each file for which `sift` gives other rows. Says whether it got through all.
    ///
    /// One thread reads and sifts while another encodes.
    pub fn rewrite(
        &mut self,
        files: &[Arc<DataFile>],
        mut sift: impl FnMut(&DataFile, Bytes) -> Result<Option<Frame>> + Send,
    ) -> Result<bool> {
        let (table, deadline) = (self.table, self.deadline);
        std::thread::scope(|scope| -> Result<()> {
            let (sender, sifted) = mpsc::sync_channel(0);
            scope.spawn(move || {
                for (file, content) in files.iter().zip(table.fetch_each(files)) {
                    let is_wanted = sender.send((file, content.and_then(|content| sift(file, content)))).is_ok();
                    if !is_wanted || Instant::now() > deadline {
                        break;
                    }
                }
            });
            for (file, rows) in sifted {
                if let Some(rows) = rows? {
                    self.change.remove(file);
                    self.change.add(rows)?;
                    // Files that were pooled would span the ranges of those between them.
                    self.change.write_files()?;
                }
                self.clean.0.insert(file.path.clone());
            }
            Ok(())
        })?;
        self.clean.0.extend(self.change.added_files().map(|file| file.path.clone()));
        Ok(self.clean.has_all(files))
    }

    /// For a table that has lost rows because `others` do not call for them, though those may be behind it.
    ///
    /// It takes again the records that they have yet to take, which changes no other row for long.
    pub fn fall_back_to(&mut self, others: &[&DeltaTable]) {
        if self.change.removed.is_empty() {
            return;
        }
        for (source, position) in &mut self.change.state.positions {
            let reached = others.iter().map(|other| next_offset(&other.state.positions, source));
            position.next_offset = reached.fold(position.next_offset, i64::min);
        }
    }
}

/// The file's rows less those that go, if any does. `goes` is shown only the `deciding` columns.
pub fn without(
    table: &DeltaTable,
    file: &DataFile,
    content: Bytes,
    deciding: &[&str],
    mut goes: impl FnMut(&Frame, usize) -> bool,
) -> Result<Option<Frame>> {
    let rows = table.decode(file, content.clone(), deciding)?;
    let kept: Vec<_> = rows.rows().filter(|&row| !goes(&rows, row)).collect();
    if kept.len() == rows.len() {
        return Ok(None);
    }
    Ok(Some(table.decode(file, content, &table.layout.names())?.take(&kept)))
}
