//! Keeps a repair's changes in temporary files, to make them in an order that foreign keys allow.

use std::fs::File;
use std::io::{BufRead, BufReader, BufWriter, Read, Seek, Write};

use anyhow::{Context, Result};
use sparkify_schemas::{Period, Removals, Table};

use super::entry::decode;
use super::ledger::no_room;
use crate::store::contract::{Auditor, Mend};
use crate::store::position::Positions;

/// The encoded rows of one mend.
const MEND_BYTES: usize = 8 << 20;

pub struct Repairs {
    tables: &'static [&'static Table],
    /// By table.
    puts: Vec<Spool>,
    deletes: Vec<Spool>,
}

impl Repairs {
    pub fn new(tables: &'static [&'static Table]) -> Result<Repairs> {
        let spools = || tables.iter().map(|_| Spool::new()).collect::<Result<_>>();
        Ok(Repairs { tables, puts: spools()?, deletes: spools()? })
    }

    pub fn put(&mut self, table: usize, row: &[u8]) -> Result<()> {
        self.puts[table].push(row)
    }

    pub fn delete(&mut self, table: usize, key: &[u8]) -> Result<()> {
        self.deletes[table].push(key)
    }

    /// A row is put after those that it refers to, and deleted before them. Returns the number of rows.
    pub async fn make(
        self,
        store: &mut dyn Auditor,
        period: Period,
        positions: &Positions,
        removals: &Removals,
    ) -> Result<u64> {
        let mut count = 0;
        for (&table, spool) in self.tables.iter().zip(self.puts).rev() {
            for rows in spool.into_chunks()? {
                let rows = rows?;
                let put = rows.iter().map(|row| decode(row)).collect::<Result<_>>()?;
                store.mend(&Mend { table, put, delete: Vec::new(), period, positions, removals }).await?;
                count += rows.len() as u64;
            }
        }
        for (&table, spool) in self.tables.iter().zip(self.deletes) {
            for keys in spool.into_chunks()? {
                let keys = keys?;
                let delete = keys.iter().map(|key| decode(key)).collect::<Result<_>>()?;
                store.mend(&Mend { table, put: Vec::new(), delete, period, positions, removals }).await?;
                count += keys.len() as u64;
            }
        }
        Ok(count)
    }
}

/// A temporary file of byte strings, each after its length.
struct Spool(BufWriter<File>);

impl Spool {
    fn new() -> Result<Spool> {
        Ok(Spool(BufWriter::new(tempfile::tempfile().with_context(no_room)?)))
    }

    fn push(&mut self, item: &[u8]) -> Result<()> {
        self.0.write_all(&item.len().to_le_bytes()).and_then(|()| self.0.write_all(item)).with_context(no_room)
    }

    fn into_chunks(self) -> Result<impl Iterator<Item = Result<Vec<Vec<u8>>>>> {
        let mut file = BufReader::new(self.0.into_inner().with_context(no_room)?);
        file.rewind()?;
        Ok(std::iter::from_fn(move || read_chunk(&mut file).transpose()))
    }
}

fn read_chunk(file: &mut BufReader<File>) -> Result<Option<Vec<Vec<u8>>>> {
    let (mut items, mut bytes) = (Vec::new(), 0);
    while bytes < MEND_BYTES && !file.fill_buf()?.is_empty() {
        let mut length = [0; size_of::<usize>()];
        file.read_exact(&mut length)?;
        let mut item = vec![0; usize::from_le_bytes(length)];
        file.read_exact(&mut item)?;
        bytes += item.len();
        items.push(item);
    }
    Ok((!items.is_empty()).then_some(items))
}
