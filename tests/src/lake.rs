//! Reads a lake with Python's `deltalake`, as a user would, and changes it behind the consumer's back.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use futures::TryStreamExt;
use object_store::aws::AmazonS3Builder;
use object_store::local::LocalFileSystem;
use object_store::{ObjectStore, ObjectStoreExt};
use serde_json::{Value, json};
use xtask::servers::s3::BUCKET;

use crate::{Row, Table, block_on, delta_reader};

#[derive(Clone)]
pub struct Lake {
    /// What points the consumer at it.
    pub environment: Vec<(&'static str, String)>,
    /// The namespace's folder, as a path or an `s3://` address.
    pub url: String,
    store: Arc<dyn ObjectStore>,
    /// The namespace's folder in the store.
    root: String,
}

impl Lake {
    pub fn on_disk(parent: &Path, namespace: &str) -> Self {
        let environment = vec![("SPARKIFY_LAKE", parent.join("lake").to_str().unwrap().to_owned())];
        let (store, root) = (Arc::new(LocalFileSystem::new_with_prefix(parent).unwrap()), format!("lake/{namespace}"));
        Self { environment, url: parent.join(&root).to_str().unwrap().to_owned(), store, root }
    }

    /// `environment` holds the `AWS_*` variables of a local server.
    pub fn on_s3(mut environment: Vec<(&'static str, String)>, namespace: &str) -> Self {
        let set = |builder: AmazonS3Builder, (name, value): &(&str, String)| {
            builder.with_config(name.to_lowercase().parse().unwrap(), value)
        };
        let store = environment.iter().fold(AmazonS3Builder::new().with_bucket_name(BUCKET), set).build().unwrap();
        environment.push(("SPARKIFY_LAKE", format!("s3://{BUCKET}/lake")));
        let root = format!("lake/{namespace}");
        Self { environment, url: format!("s3://{BUCKET}/{root}"), store: Arc::new(store), root }
    }

    fn path(&self, name: &str) -> object_store::path::Path {
        format!("{}/{name}", self.root).into()
    }

    /// The names of the files at any depth under `folder`, sorted.
    pub fn files(&self, folder: &str) -> Vec<String> {
        let names =
            self.store.list(Some(&self.path(folder))).map_ok(|it| it.location.as_ref()[self.root.len() + 1..].into());
        let mut names: Vec<String> = block_on(names.try_collect()).unwrap();
        names.sort();
        names
    }

    pub fn get(&self, name: &str) -> Vec<u8> {
        block_on(async { self.store.get(&self.path(name)).await?.bytes().await }).unwrap().into()
    }

    pub fn put(&self, name: &str, content: impl Into<Vec<u8>>) {
        block_on(self.store.put(&self.path(name), content.into().into())).unwrap();
    }

    pub fn delete(&self, name: &str) {
        match block_on(self.store.delete(&self.path(name))) {
            Ok(()) | Err(object_store::Error::NotFound { .. }) => {}
            Err(error) => panic!("{error}"),
        }
    }

    pub fn delete_folder(&self, folder: &str) {
        self.files(folder).iter().for_each(|name| self.delete(name));
    }

    /// Runs DuckDB statements, and returns the rows of the last. `{songplays}` is that table's latest version, and
    /// `{songplays@7}` its version 7. Tables are opened in the order in which they are named.
    #[track_caller]
    pub fn query(&self, sql: &str) -> Vec<Row> {
        self.try_query(sql).unwrap()
    }

    pub fn try_query(&self, sql: &str) -> Result<Vec<Row>, String> {
        let rows = self.ask("query", json!({"sql": sql})).map_err(|error| format!("{sql}: {error}"))?;
        Ok(serde_json::from_value(rows).unwrap())
    }

    /// The rows of a table, with the columns that `Table::columns` lists.
    pub fn try_rows(&self, table: Table) -> Result<Vec<Row>, String> {
        let rows = self.try_query(&format!("SELECT {} FROM {{{}}}", table.columns(), table.name()))?;
        Ok(rows.into_iter().map(|row| table.in_the_models_form(row)).collect())
    }

    #[track_caller]
    pub fn table(&self, name: &str) -> DeltaTable {
        self.describe(name, None)
    }

    /// The live files that a reader cannot rule out for an SQL condition, by what the log says of them.
    #[track_caller]
    pub fn files_to_read(&self, table: &str, condition: &str) -> Vec<String> {
        self.describe(table, Some(condition)).files
    }

    /// Commits the rows of a query in place of a table's, as another job would.
    #[track_caller]
    pub fn overwrite(&self, table: &str, sql: &str) {
        self.ask("overwrite", json!({"table": table, "sql": sql})).unwrap();
    }

    #[track_caller]
    fn describe(&self, table: &str, predicate: Option<&str>) -> DeltaTable {
        let answer = self.ask("describe", json!({"table": table, "predicate": predicate})).unwrap();
        let name = |url: &Value| url.as_str().unwrap().split_once(&format!("{}/", self.root)).unwrap().1.to_owned();
        let mut files: Vec<_> = answer["files"].as_array().unwrap().iter().map(name).collect();
        files.sort();
        let protocol = serde_json::from_value(answer["protocol"].clone()).unwrap();
        let [version, rows] = ["version", "rows"].map(|field| answer[field].as_u64().unwrap());
        DeltaTable { version, rows, protocol, files }
    }

    fn ask(&self, method: &str, arguments: Value) -> Result<Value, String> {
        let s3_settings = self.environment.iter().filter(|(name, _)| name.starts_with("AWS_"));
        let storage_options: BTreeMap<_, _> = s3_settings.cloned().collect();
        let lake = json!({"tables_url": format!("{}/delta", self.url), "storage_options": storage_options});
        delta_reader::ask(&json!({"lake": lake, "method": method, "arguments": arguments}))
    }
}

/// The latest version of a table, as its log describes it.
#[derive(Debug)]
pub struct DeltaTable {
    pub version: u64,
    pub rows: u64,
    /// The least versions of a reader and of a writer.
    pub protocol: (u8, u8),
    /// The live files, sorted, and named as `Lake::files` names them.
    pub files: Vec<String>,
}
