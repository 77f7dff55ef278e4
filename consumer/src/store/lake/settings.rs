//! Where the lake is.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use sparkify_runtime::{Namespace, S3Address, S3Options, Usage};

use super::Lake;
use super::objects::Objects;

#[derive(clap::Args)]
#[group(id = "lake options")]
#[command(next_help_heading = "Lake")]
pub struct Options {
    /// Keep Parquet tables under this folder or s3://bucket/prefix
    #[arg(long, env = "SPARKIFY_LAKE", hide_env_values = true, global = true, value_name = "PLACE")]
    lake: Option<String>,

    /// With no backlog, write to the lake at most this often
    #[arg(long, env = "SPARKIFY_LAKE_FLUSH_EVERY", global = true, default_value = "20s", value_name = "TIME")]
    lake_flush_every: humantime::Duration,

    #[command(flatten)]
    s3: S3Options,
}

/// The namespace's own folder.
#[derive(Clone)]
pub enum Root {
    Disk(PathBuf),
    S3(S3Address),
}

#[derive(Clone)]
pub struct Settings {
    pub(super) root: Root,
    s3: S3Options,
    pub flush_every: Duration,
}

impl Options {
    pub fn is_set(&self) -> bool {
        self.lake.as_ref().is_some_and(|place| !place.is_empty())
    }

    pub fn load(&self, namespace: &Namespace) -> Result<Settings> {
        let usage = |problem| Usage(format!("--lake {problem}; give a folder or s3://bucket/prefix"));
        let place = self.lake.as_deref().filter(|_| self.is_set()).ok_or_else(|| usage("is not set"))?;
        let root = match S3Address::parse(place) {
            Some(address) if address.bucket.is_empty() => return Err(usage("names no bucket").into()),
            Some(S3Address { bucket, key }) => {
                let parts = key.split('/').filter(|part| !part.is_empty()).chain([namespace.as_str()]);
                Root::S3(S3Address { bucket, key: parts.collect::<Vec<_>>().join("/") })
            }
            None if place.contains("://") => return Err(usage("has an unknown scheme").into()),
            None => Root::Disk(std::path::absolute(place)?.join(namespace.as_str())),
        };
        Ok(Settings { root, s3: self.s3.clone(), flush_every: *self.lake_flush_every })
    }
}

impl Settings {
    pub async fn connect(&self) -> Result<Lake> {
        Ok(Lake::new(match &self.root {
            Root::Disk(folder) => Objects::on_disk(folder)?,
            Root::S3(address) => Objects::on_s3(self.s3.open(&address.bucket).await?, &address.key)?,
        }))
    }
}

impl fmt::Display for Settings {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match &self.root {
            Root::Disk(folder) => write!(formatter, "the lake at {}", folder.display()),
            Root::S3(S3Address { bucket, key }) => write!(formatter, "the lake at s3://{bucket}/{key}"),
        }
    }
}
