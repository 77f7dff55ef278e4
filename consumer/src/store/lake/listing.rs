//! Tells other tools which versions and files to read, and opens the archive. It needs no writer.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use sparkify_runtime::Usage;
use sparkify_schemas::{Removal, Table};

use super::archive::Archive;
use super::delta::{self, DataFile};
use super::objects::{Objects, blocking};
use super::recorded::Recorded;
use super::session::Session;
use super::settings::Settings;
use super::tables::{self, ALL};
use super::upgrade;

impl Settings {
    /// `None` if there is no lake yet. It changes nothing.
    pub async fn archive(&self) -> Result<Option<Archive>> {
        self.look(Archive::open).await
    }

    /// Those that the lake has recorded, which are none if there is no lake. It reads no table, and changes nothing.
    pub async fn removals(&self) -> Result<Vec<Removal>> {
        self.look(|objects| Ok(Recorded::read(objects)?.list)).await
    }

    /// A version of each table, such that all hold the same records.
    pub async fn versions(&self) -> Result<BTreeMap<String, u64>> {
        self.look(|objects| Ok(Session::resume(objects, None)?.tables.versions_in_step())).await
    }

    /// The address of each file of the table, sorted. With no `version`, the latest.
    pub async fn files(&self, table: &str, version: Option<u64>) -> Result<Vec<String>> {
        let names: Vec<_> = ALL.iter().map(|table| table.name).collect();
        let unknown = || Usage(format!("the lake has no such table; it has {}", names.join(", ")));
        let table = *ALL.iter().find(|known| known.name == table).ok_or_else(unknown)?;
        let files = self.look(move |objects| files_at(objects, table, version)).await?;
        let mut addresses: Vec<_> = files.iter().map(|file| self.address(table, &file.name())).collect();
        addresses.sort_unstable();
        Ok(addresses)
    }

    /// That of a file in the table's folder, as other tools take it.
    pub(super) fn address(&self, table: &Table, name: &str) -> String {
        format!("{}/{}/{name}", self.root, delta::folder(table))
    }

    /// Does one command's work on the files, and names the lake in any error.
    pub(super) async fn look<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Objects) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let outcome = async {
            let objects = self.objects().await?;
            blocking(move || work(&objects)).await
        };
        outcome.await.with_context(|| self.to_string())
    }
}

pub fn files_at(objects: &Objects, table: &'static Table, version: Option<u64>) -> Result<Vec<DataFile>> {
    let opened = tables::open(objects, &[table]).map_err(|error| upgrade::explain_missing_tables(objects, error))?;
    let version = version.unwrap_or(opened[0].version());
    let replayed = delta::replay(objects, table, Some(version));
    Ok(replayed.with_context(|| format!("cannot read version {version} of {}", table.name))?.files)
}
