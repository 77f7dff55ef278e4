//! The lake's files, on disk or S3, by their names within the namespace's folder. Every put is conditional.

use std::sync::Arc;

use anyhow::{Context, Result, bail};
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};
use object_store::aws::AmazonS3;
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::{Error, GetOptions, GetRange, ObjectStore, ObjectStoreExt, PutMode, UpdateVersion};
use sparkify_runtime::{Permanent, explain_s3_error};

use super::disk::Disk;
use crate::store::position::Moved;

/// Requests in flight at once.
pub const AT_ONCE: usize = 32;

/// An entity tag. No two contents that we put are equal, so one never comes back.
pub type Version = String;

#[derive(Clone)]
pub struct Objects {
    store: Arc<dyn ObjectStore>,
    root: Path,
    pub disk: Option<Disk>,
}

pub struct Listed {
    pub name: String,
    pub version: Version,
}

impl Listed {
    pub fn folder(&self) -> &str {
        self.name.rsplit_once('/').map_or("", |(folder, _)| folder)
    }
}

impl Objects {
    /// The folder need not exist, and only a put makes it.
    pub fn on_disk(folder: &std::path::Path) -> Result<Objects> {
        let existing = folder.ancestors().find(|path| path.exists()).context("the folder has no root")?;
        if !existing.is_dir() {
            bail!(Permanent(format!("{} is not a folder", existing.display())));
        }
        let root = parse_root(&folder.strip_prefix(existing)?.to_string_lossy())?;
        let store = Arc::new(LocalFileSystem::new_with_prefix(existing)?);
        Ok(Objects { store, root, disk: Some(Disk(folder.into())) })
    }

    pub fn on_s3(bucket: AmazonS3, prefix: &str) -> Result<Objects> {
        Ok(Objects { store: Arc::new(bucket), root: parse_root(prefix)?, disk: None })
    }

    fn path(&self, name: &str) -> Result<Path> {
        Ok(Path::parse(format!("{}/{name}", self.root))?)
    }

    pub async fn version(&self, name: &str) -> Result<Option<Version>> {
        found(self.store.head(&self.path(name)?).await)?.map(|meta| tag(meta.e_tag)).transpose()
    }

    pub async fn get(&self, name: &str) -> Result<Option<(Bytes, Version)>> {
        self.get_part(name, None).await
    }

    /// At most the last `length` bytes.
    pub async fn get_tail(&self, name: &str, length: u64) -> Result<Option<(Bytes, Version)>> {
        self.get_part(name, Some(GetRange::Suffix(length))).await
    }

    async fn get_part(&self, name: &str, range: Option<GetRange>) -> Result<Option<(Bytes, Version)>> {
        let options = GetOptions::new().with_range(range);
        let Some(answer) = found(self.store.get_opts(&self.path(name)?, options).await)? else { return Ok(None) };
        let version = tag(answer.meta.e_tag.clone())?;
        Ok(Some((answer.bytes().await?, version)))
    }

    /// Every file at any depth under `folder`, by name.
    pub async fn list(&self, folder: &str) -> Result<Vec<Listed>> {
        let mut listing = self.store.list(Some(&self.path(folder)?)).map_err(explain_s3_error);
        let mut files = Vec::new();
        while let Some(meta) = listing.try_next().await? {
            let name = meta.location.as_ref()[self.root.as_ref().len()..].trim_start_matches('/').into();
            files.push(Listed { name, version: tag(meta.e_tag)? });
        }
        files.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        Ok(files)
    }

    /// Replaces the file durably and in one step if it is at `expected`, where `None` is absent. Else it is [`Moved`].
    ///
    /// So is a put that the client retried after it had in fact succeeded. Reading the lake again mends both.
    pub async fn put(&self, name: &str, content: Bytes, expected: Option<Version>) -> Result<Version> {
        if let Some(disk) = self.disk.clone() {
            let (objects, name) = (self.clone(), name.to_owned());
            let look = move |name: &str| futures::executor::block_on(objects.version(name));
            let replace = move || disk.replace(&name, &content, expected, look);
            return tokio::task::spawn_blocking(replace).await?;
        }
        let mode =
            expected.map_or(PutMode::Create, |tag| PutMode::Update(UpdateVersion { e_tag: Some(tag), version: None }));
        match self.store.put_opts(&self.path(name)?, content.into(), mode.into()).await {
            Ok(result) => tag(result.e_tag),
            Err(Error::AlreadyExists { .. } | Error::Precondition { .. }) => bail!(Moved),
            Err(error) => Err(explain_s3_error(error)),
        }
    }

    pub async fn delete(&self, names: impl IntoIterator<Item = String>) -> Result<()> {
        let paths = names.into_iter().map(|name| self.path(&name)).collect::<Result<Vec<_>>>()?;
        let deletions = self.store.delete_stream(futures::stream::iter(paths).map(Ok).boxed());
        deletions.map(found).try_for_each(async |_| Ok(())).await
    }
}

fn parse_root(root: &str) -> Result<Path> {
    Ok(Path::parse(root).map_err(|error| Permanent(error.to_string()))?)
}

/// Listings and headers differ in whether they quote it.
fn tag(e_tag: Option<String>) -> Result<Version> {
    let e_tag = e_tag.ok_or_else(|| Permanent("the server gives no ETag, which conditional puts need".into()))?;
    Ok(format!("\"{}\"", e_tag.trim_matches('"')))
}

fn found<T>(outcome: object_store::Result<T>) -> Result<Option<T>> {
    match outcome {
        Ok(value) => Ok(Some(value)),
        Err(error @ Error::NotFound { .. }) if !error.to_string().contains("NoSuchBucket") => Ok(None),
        Err(error) => Err(explain_s3_error(error)),
    }
}
