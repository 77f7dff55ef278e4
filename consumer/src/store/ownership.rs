//! Sorts the tables found in a schema or keyspace into ours, missing and someone else's.

use anyhow::Result;
use sparkify_runtime::{Namespace, Permanent};
use sparkify_schemas::Table;
use sparkify_schemas::ddl::{Definition, MARK, SCHEMA_VERSION};

use crate::store::contract::NoTables;

pub struct Present {
    pub name: String,
    pub comment: String,
    pub columns: Vec<String>,
}

pub struct Found {
    pub ours: Vec<&'static Definition>,
    pub missing: Vec<&'static Definition>,
    foreign: Vec<&'static str>,
}

impl Found {
    /// A table is ours if its comment has the mark. Catalogue tools rewrite comments, so one without is still ours if
    /// it stands beside our `schema_version` and has all the columns that we write.
    pub fn among(wanted: &'static [Definition], layouts: &[&Table], present: &[Present]) -> Found {
        let find = |name: &str| present.iter().find(|table| table.name == name);
        let has_our_columns = |table: &Present| {
            let has_all = |layout: &&Table| layout.names().iter().all(|name| table.columns.iter().any(|it| it == name));
            layouts.iter().find(|layout| layout.name == table.name).is_some_and(has_all)
        };
        let is_marked = |table: &Present| table.comment.contains(MARK);
        let is_ours =
            |table| is_marked(table) || find("schema_version").is_some_and(is_marked) && has_our_columns(table);
        let mut found = Found { ours: Vec::new(), missing: Vec::new(), foreign: Vec::new() };
        for table in wanted {
            match find(table.name) {
                None => found.missing.push(table),
                Some(present) if is_ours(present) => found.ours.push(table),
                Some(_) => found.foreign.push(table.name),
            }
        }
        found
    }

    pub fn has(&self, name: &str) -> bool {
        self.ours.iter().any(|table| table.name == name)
    }

    pub fn refuse_foreign(&self, namespace: &Namespace) -> Result<()> {
        if self.foreign.is_empty() {
            return Ok(());
        }
        let names = self.foreign.join(", ");
        Err(Permanent(format!("{namespace} holds tables that are not ours ({names}); choose another --namespace"))
            .into())
    }

    pub fn require_all(&self, namespace: &Namespace) -> Result<()> {
        self.refuse_foreign(namespace)?;
        if self.missing.is_empty() {
            return Ok(());
        }
        Err(NoTables(self.missing.iter().map(|table| table.name).collect()).into())
    }
}

/// Refuses tables that a later release has migrated.
pub fn check_version(stored: Option<i32>) -> Result<()> {
    match stored {
        Some(version) if version != SCHEMA_VERSION => Err(Permanent(format!(
            "the tables have schema version {version}, but this release knows only {SCHEMA_VERSION}; upgrade it"
        ))
        .into()),
        _ => Ok(()),
    }
}
