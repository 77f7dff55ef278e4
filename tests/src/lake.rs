//! Reads a lake with DuckDB, as a user would, and changes its files behind the consumer's back.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, LazyLock};

use futures::{StreamExt, TryStreamExt, stream};
use object_store::aws::AmazonS3Builder;
use object_store::local::LocalFileSystem;
use object_store::{ObjectStore, ObjectStoreExt};
use tempfile::TempDir;
use xtask::servers::s3::BUCKET;

use crate::{Row, Table, block_on};

#[derive(Clone)]
pub struct Lake {
    /// What points the consumer at it.
    pub environment: Vec<(&'static str, String)>,
    store: Arc<dyn ObjectStore>,
    /// The namespace's folder in the store.
    root: String,
    /// The same on disk, if that is where it is.
    folder: Option<PathBuf>,
}

impl Lake {
    pub fn on_disk(parent: &Path, namespace: &str) -> Self {
        let environment = vec![("SPARKIFY_LAKE", parent.join("lake").to_str().unwrap().to_owned())];
        let (store, root) = (Arc::new(LocalFileSystem::new_with_prefix(parent).unwrap()), format!("lake/{namespace}"));
        Self { environment, store, folder: Some(parent.join(&root)), root }
    }

    /// `environment` holds the `AWS_*` variables of a local server.
    pub fn on_s3(mut environment: Vec<(&'static str, String)>, namespace: &str) -> Self {
        let set = |builder: AmazonS3Builder, (name, value): &(&str, String)| {
            builder.with_config(name.to_lowercase().parse().unwrap(), value)
        };
        let store = environment.iter().fold(AmazonS3Builder::new().with_bucket_name(BUCKET), set).build().unwrap();
        environment.push(("SPARKIFY_LAKE", format!("s3://{BUCKET}/lake")));
        Self { environment, store: Arc::new(store), root: format!("lake/{namespace}"), folder: None }
    }

    fn path(&self, name: &str) -> object_store::path::Path {
        format!("{}/{name}", self.root).into()
    }

    /// The names of the files at any depth under `folder`, sorted.
    pub fn files(&self, folder: &str) -> Vec<String> {
        self.try_files(folder).unwrap()
    }

    fn try_files(&self, folder: &str) -> object_store::Result<Vec<String>> {
        let names =
            self.store.list(Some(&self.path(folder))).map_ok(|it| it.location.as_ref()[self.root.len() + 1..].into());
        let mut names: Vec<String> = block_on(names.try_collect())?;
        names.sort();
        Ok(names)
    }

    pub fn get(&self, name: &str) -> Vec<u8> {
        block_on(self.fetch(name)).unwrap()
    }

    async fn fetch(&self, name: &str) -> object_store::Result<Vec<u8>> {
        Ok(self.store.get(&self.path(name)).await?.bytes().await?.into())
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

    /// Runs statements in the namespace's folder, and returns the rows of the last, which must be a query.
    #[track_caller]
    pub fn query(&self, sql: &str) -> Vec<Row> {
        self.try_query(sql, "").unwrap()
    }

    /// The rows of a table, with the columns that `Table::columns` lists.
    pub(crate) fn try_rows(&self, table: Table) -> Result<Vec<Row>, String> {
        let time = if table == Table::StagingEvents { "ts" } else { "start_time" };
        let (name, columns) = (table.name(), table.columns().replacen(time, &format!("epoch_ms({time})"), 1));
        if !self.try_files(name).map_err(|error| error.to_string())?.iter().any(|file| file.ends_with(".parquet")) {
            return Ok(Vec::new());
        }
        self.try_query(&format!("SELECT {columns} FROM read_parquet('{name}/**/*.parquet')"), name)
    }

    /// DuckDB would have to download an extension to read S3, so it gets a copy of `folder`.
    fn try_query(&self, sql: &str, folder: &str) -> Result<Vec<Row>, String> {
        if let Some(folder) = &self.folder {
            return duckdb(folder, sql);
        }
        let copy = TempDir::new().unwrap();
        let download = async |name: String| {
            let (path, content) = (copy.path().join(&name), self.fetch(&name).await?);
            fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(&path, content)).unwrap();
            Ok(())
        };
        let names = self.try_files(folder).map_err(|error| error.to_string())?;
        let downloads = stream::iter(names).map(Ok).try_for_each_concurrent(8, download);
        block_on(downloads).map_err(|error: object_store::Error| error.to_string())?;
        duckdb(copy.path(), sql)
    }
}

fn duckdb(folder: &Path, sql: &str) -> Result<Vec<Row>, String> {
    static DUCKDB: LazyLock<PathBuf> = LazyLock::new(|| xtask::tools::DUCKDB.get().unwrap());
    let sql = sql.trim().trim_end_matches(';');
    let (setup, query) = sql.rsplit_once(';').unwrap_or(("", sql));
    let script = format!(
        "SET autoinstall_known_extensions = false; SET threads = 1; {setup}; SELECT json_array(*COLUMNS(*)) FROM ({query})"
    );
    let mut command = Command::new(&*DUCKDB);
    command.env_clear().current_dir(folder).args(["-no-init", "-bail", "-list", "-noheader", "-c", &script]);
    let output = command.output().map_err(|error| format!("cannot run DuckDB in {}: {error}", folder.display()))?;
    if !output.status.success() {
        return Err(format!("{sql}: {}", String::from_utf8_lossy(&output.stderr)));
    }
    Ok(serde_json::Deserializer::from_slice(&output.stdout).into_iter().map(Result::unwrap).collect())
}
