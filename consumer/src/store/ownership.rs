//! Sorts the tables found in a schema or keyspace into ours, missing and someone else's, and tells their format.

use anyhow::{Result, bail, ensure};
use sparkify_runtime::{Namespace, Permanent};
use sparkify_schemas::Table;
use sparkify_schemas::ddl::{Definition, MARK, SCHEMA_VERSION};

use super::contract::NoTables;

/// The columns that `positions` has had in every format.
const POSITION_COLUMNS: [&str; 5] = ["topic", "topic_id", "partition", "next_offset", "newest_ts"];
/// Format 1 lacks these columns of its tables, and they read as null until it is upgraded.
const ADDED_COLUMNS: [&str; 1] = ["last_received_time"];

/// A table as the server describes it.
pub struct Present {
    pub name: String,
    pub comment: String,
    pub columns: Vec<String>,
}

pub struct Found {
    pub ours: Vec<&'static Definition>,
    pub missing: Vec<&'static Definition>,
    foreign: Vec<&'static str>,
    /// That in `schema_version`, if there is one.
    version: Option<i32>,
}

impl Found {
    /// A table is ours if its comment has the mark. Dumps and catalogue tools drop or rewrite comments, so one without
    /// is still ours if it has all the columns that we write, and stands beside our bookkeeping.
    pub fn among(wanted: &'static [Definition], tables: &[&Table], present: &[Present]) -> Found {
        let find = |name: &str| present.iter().find(|table| table.name == name);
        let is_marked = |table: &Present| table.comment.contains(MARK);
        let has_our_columns = |table: &Present| {
            let added = wanted.iter().find(|ours| ours.name == table.name && ours.since > 1);
            let needed = match (table.name.as_str(), added) {
                (_, Some(added)) => added.columns(),
                ("positions", _) => POSITION_COLUMNS.into(),
                ("schema_version", _) => vec!["version"],
                (name, _) => tables.iter().filter(|ours| ours.name == name).flat_map(|ours| ours.names()).collect(),
            };
            needed.iter().all(|name| ADDED_COLUMNS.contains(name) || table.columns.iter().any(|it| it == name))
        };
        // Migration tools have a `schema_version` of their own, so its columns alone show nothing.
        let has_bookkeeping =
            find("schema_version").is_some_and(is_marked) || find("positions").is_some_and(has_our_columns);

        let mut found = Found { ours: Vec::new(), missing: Vec::new(), foreign: Vec::new(), version: None };
        for definition in wanted {
            match find(definition.name) {
                None => found.missing.push(definition),
                Some(table) if is_marked(table) || has_bookkeeping && has_our_columns(table) => {
                    found.ours.push(definition);
                }
                Some(_) => found.foreign.push(definition.name),
            }
        }
        found
    }

    pub fn set_version(&mut self, version: Option<i32>) -> Result<()> {
        self.version = version;
        check_version(version)
    }

    pub fn has(&self, name: &str) -> bool {
        self.ours.iter().any(|table| table.name == name)
    }

    /// Tables with no version may be of any format. Upgrading them again is harmless.
    pub fn needs_upgrade(&self) -> bool {
        !self.ours.is_empty() && self.version != Some(SCHEMA_VERSION)
    }

    pub fn is_ready_for_writes(&self) -> bool {
        self.missing.is_empty() && self.foreign.is_empty() && !self.needs_upgrade()
    }

    /// Whether a table is missing that the store's format has. One that only an upgrade brings is not lost.
    pub fn has_lost_a_table(&self) -> bool {
        self.lost().next().is_some()
    }

    fn lost(&self) -> impl Iterator<Item = &'static str> {
        let format = self.version.unwrap_or(SCHEMA_VERSION);
        self.missing.iter().filter(move |table| table.since <= format).map(|table| table.name)
    }

    /// The table's columns for a SELECT, with NULL for any that the store's format lacks.
    pub fn readable_columns(&self, table: &Table) -> Vec<&'static str> {
        let is_lacking = |name| self.needs_upgrade() && ADDED_COLUMNS.contains(&name);
        table.names().into_iter().map(|name| if is_lacking(name) { "NULL" } else { name }).collect()
    }

    pub fn refuse_foreign(&self, namespace: &Namespace) -> Result<()> {
        if !self.foreign.is_empty() {
            let names = self.foreign.join(", ");
            bail!(Permanent(format!(
                "{namespace} holds tables that are not ours ({names}); choose another --namespace"
            )));
        }
        Ok(())
    }

    /// For reading, which any format allows.
    pub fn require_all(&self, namespace: &Namespace) -> Result<()> {
        self.refuse_foreign(namespace)?;
        ensure!(!self.has_lost_a_table(), NoTables(self.lost().collect()));
        Ok(())
    }

    /// For a role that `cause` shows to have no right to DDL.
    pub fn ask_administrator(&self, store: &str, cause: &str) -> Permanent {
        let flag = if self.needs_upgrade() { " --upgrade" } else { "" };
        Permanent(format!("{cause}; have an administrator run what `consumer schema {store}{flag}` prints"))
    }

    /// What was done to make the tables ready, for the log.
    pub fn describe_changes(&self) -> String {
        match self.needs_upgrade() {
            true => format!("upgraded the tables to format {SCHEMA_VERSION}"),
            false => format!("created {} tables", self.missing.len()),
        }
    }

    pub fn require_upgraded(&self) -> Result<()> {
        ensure!(!self.needs_upgrade(), "the tables have an earlier format; run `consumer` once to upgrade them");
        Ok(())
    }
}

/// Refuses tables that a later release has upgraded.
pub fn check_version(stored: Option<i32>) -> Result<()> {
    if let Some(version) = stored.filter(|&version| version > SCHEMA_VERSION) {
        bail!(Permanent(format!(
            "the tables have schema version {version}, but this release knows only up to {SCHEMA_VERSION}; upgrade it"
        )));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use sparkify_schemas::tables::USERS;

    use super::*;

    const WANTED: &[Definition] = &[
        Definition { name: "schema_version", since: 1, template: "" },
        Definition { name: "positions", since: 1, template: "" },
        Definition { name: "users", since: 1, template: "" },
        Definition { name: "added", since: 2, template: "CREATE (\n    -- why\n    id text,\n    PRIMARY KEY (id)\n)" },
    ];

    fn uncommented(name: &str, columns: &[&str]) -> Present {
        Present { name: name.into(), comment: String::new(), columns: columns.iter().map(|&it| it.into()).collect() }
    }

    fn format_1() -> Vec<Present> {
        vec![
            uncommented("schema_version", &["version"]),
            uncommented("positions", &POSITION_COLUMNS),
            uncommented("users", &USERS.names()[..8]),
        ]
    }

    #[test]
    fn a_table_is_lost_only_if_the_stores_format_has_it() {
        let mut found = Found::among(WANTED, &[USERS], &format_1());
        found.set_version(Some(1)).unwrap();
        assert!(found.ours.len() == 3 && found.needs_upgrade() && !found.has_lost_a_table());
        found.set_version(Some(2)).unwrap();
        assert_eq!(found.lost().collect::<Vec<_>>(), ["added"]);
    }

    #[test]
    fn a_users_table_is_not_taken_for_one_that_an_upgrade_adds() {
        for (column, foreign) in [("id", &[][..]), ("reason", &["added"])] {
            let mut present = format_1();
            present.push(uncommented("added", &[column]));
            assert_eq!(Found::among(WANTED, &[USERS], &present).foreign, foreign);
        }
    }

    #[test]
    fn tables_without_comments_are_ours_only_beside_our_positions() {
        let mut present = format_1();
        present.remove(1);
        assert_eq!(Found::among(WANTED, &[USERS], &present).foreign, ["schema_version", "users"]);
    }
}
