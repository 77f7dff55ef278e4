//! Where the lake is.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use sparkify_runtime::{Namespace, S3Address, S3Options, Usage};

use super::objects::Objects;

#[derive(clap::Args)]
#[group(id = "lake options")]
#[command(next_help_heading = "Lake")]
pub struct Options {
    /// Keep Delta tables, and the archive of all records, under this folder or s3://bucket/prefix
    #[arg(long, env = "SPARKIFY_LAKE", hide_env_values = true, global = true, value_name = "PLACE")]
    lake: Option<String>,

    /// With no backlog, write to the lake at most this often
    #[arg(long, env = "SPARKIFY_LAKE_FLUSH_EVERY", global = true, default_value = "20s", value_name = "TIME")]
    lake_flush_every: humantime::Duration,

    /// Keep the files that the lake has replaced for this long, for queries that are running
    #[arg(long, env = "SPARKIFY_LAKE_VACUUM_AFTER", global = true, default_value = "24h", value_name = "TIME")]
    lake_vacuum_after: humantime::Duration,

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
    pub(super) namespace: Namespace,
    pub flush_every: Duration,
    pub vacuum_after: Duration,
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
        Ok(Settings {
            root,
            s3: self.s3.clone(),
            namespace: namespace.clone(),
            flush_every: *self.lake_flush_every,
            vacuum_after: *self.lake_vacuum_after,
        })
    }
}

impl Settings {
    pub(super) async fn objects(&self) -> Result<Objects> {
        match &self.root {
            Root::Disk(folder) => Objects::on_disk(folder),
            Root::S3(address) => Objects::within(self.s3.open(&address.bucket).await?, &address.key),
        }
    }
}

impl fmt::Display for Root {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Root::Disk(folder) => folder.display().fmt(formatter),
            Root::S3(S3Address { bucket, key }) => write!(formatter, "s3://{bucket}/{key}"),
        }
    }
}

impl fmt::Display for Settings {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "the lake at {}", self.root)
    }
}
