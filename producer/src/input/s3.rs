//! Lists S3 prefixes and globs, and downloads objects ahead of the reader.

use std::collections::VecDeque;
use std::io::{Seek, Write};
use std::sync::Arc;

use anyhow::{Context, Result};
use futures::TryStreamExt;
use glob::{MatchOptions, Pattern};
use hashbrown::HashMap;
use object_store::aws::AmazonS3;
use object_store::path::Path;
use object_store::{GetOptions, ObjectMeta, ObjectStore, ObjectStoreExt};
use sparkify_runtime::{S3Address, S3Options, explain_s3_error};
use tempfile::SpooledTempFile;
use tokio::runtime::Handle;
use tokio::task::JoinHandle;

use super::litter::is_hidden;
use super::pattern::{fixed_folders, is_glob};

/// Song files are tiny, so the time goes in round trips.
const OBJECTS_AHEAD: usize = 32;
/// Each request has a time limit, so a large object comes in parts.
const PART_BYTES: u64 = 8 << 20;
const BYTES_AHEAD: u64 = 3 * PART_BYTES;
const IN_MEMORY_BYTES: usize = 256 << 10;

#[derive(Clone)]
pub struct Object {
    pub url: String,
    pub meta: ObjectMeta,
    store: Arc<AmazonS3>,
}

#[derive(Default)]
pub struct Listing {
    pub objects: Vec<Object>,
    /// The addresses of the objects that are empty or hidden.
    pub skipped: Vec<String>,
}

pub struct Buckets {
    options: S3Options,
    open: HashMap<String, Arc<AmazonS3>>,
}

impl Buckets {
    pub fn new(options: &S3Options) -> Buckets {
        Buckets { options: options.clone(), open: HashMap::new() }
    }

    /// The objects that `address` stands for, by name.
    pub fn list(&mut self, address: &S3Address) -> Result<Listing> {
        let S3Address { bucket, key } = address;
        if !self.open.contains_key(bucket) {
            self.open.insert(bucket.clone(), Arc::new(Handle::current().block_on(self.options.open(bucket))?));
        }
        let store = &self.open[bucket];
        let mut listed = Handle::current().block_on(matching(store, key))?;
        listed.sort_by(|one, other| one.location.cmp(&other.location));
        let mut listing = Listing::default();
        for meta in listed {
            let url = format!("s3://{bucket}/{}", meta.location);
            let matched_part = meta.location.as_ref().get(fixed_folders(key).len()..).unwrap_or_default();
            if meta.size == 0 || is_hidden(matched_part) {
                listing.skipped.push(url);
            } else {
                listing.objects.push(Object { url, meta, store: store.clone() });
            }
        }
        Ok(listing)
    }
}

/// Takes `key` as an object, else as a folder, else as a glob or, as Redshift does, the start of a name.
async fn matching(store: &AmazonS3, key: &str) -> Result<Vec<ObjectMeta>> {
    let under = async |folder: &str, wanted: &dyn Fn(&str) -> bool| -> Result<Vec<ObjectMeta>> {
        let all = store.list(Some(&Path::parse(folder)?));
        all.try_filter(|meta| std::future::ready(wanted(meta.location.as_ref())))
            .try_collect()
            .await
            .map_err(explain_s3_error)
    };
    let is_folder = key.is_empty() || key.ends_with('/');
    // A folder gets "not found" or "forbidden" here. Any real fault comes again from the listing.
    if !is_folder
        && let Ok(meta) = store.head(&Path::parse(key)?).await
        && meta.size > 0
    {
        return Ok(vec![meta]);
    }
    let in_folder = under(key, &|_| true).await?;
    if !in_folder.is_empty() || (is_folder && !is_glob(key)) {
        return Ok(in_folder);
    }
    let parent = fixed_folders(key);
    if !is_glob(key) {
        return under(parent, &|name| name.starts_with(key)).await;
    }
    let pattern = Pattern::new(key.trim_end_matches('/')).context("not a valid glob")?;
    let options = MatchOptions { require_literal_separator: true, ..MatchOptions::new() };
    under(parent, &|name| std::path::Path::new(name).ancestors().any(|path| pattern.matches_path_with(path, options)))
        .await
}

/// Hands out the bodies of objects in their order.
pub struct Downloads<'a> {
    waiting: VecDeque<&'a Object>,
    started: VecDeque<Download>,
}

struct Download {
    /// The most that it has in flight at once.
    part_bytes: u64,
    body: JoinHandle<Result<SpooledTempFile>>,
}

impl<'a> Downloads<'a> {
    pub fn new(objects: impl Iterator<Item = &'a Object>) -> Self {
        Downloads { waiting: objects.collect(), started: VecDeque::new() }
    }

    pub fn take(&mut self) -> Result<SpooledTempFile> {
        while self.started.len() < OBJECTS_AHEAD
            && self.started.iter().map(|download| download.part_bytes).sum::<u64>() < BYTES_AHEAD
            && let Some(object) = self.waiting.pop_front()
        {
            let part_bytes = object.meta.size.min(PART_BYTES);
            self.started.push_back(Download { part_bytes, body: tokio::spawn(download(object.clone())) });
        }
        let Download { body, .. } = self.started.pop_front().expect("each object is taken once");
        Handle::current().block_on(body)?
    }
}

async fn download(Object { meta, store, .. }: Object) -> Result<SpooledTempFile> {
    let mut body = SpooledTempFile::new(IN_MEMORY_BYTES);
    for start in (0..meta.size).step_by(PART_BYTES as usize) {
        // The tag keeps parts of two versions from being joined.
        let range = Some((start..meta.size.min(start + PART_BYTES)).into());
        let options = GetOptions { range, if_match: meta.e_tag.clone(), ..GetOptions::default() };
        let mut part = store.get_opts(&meta.location, options).await.map_err(explain_s3_error)?.into_stream();
        while let Some(bytes) = part.try_next().await.map_err(explain_s3_error)? {
            body.write_all(&bytes).context("cannot write a temporary file")?;
        }
    }
    body.rewind()?;
    Ok(body)
}
