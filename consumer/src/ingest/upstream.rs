//! Where the history is kept: in Kafka, and with `--lake` in the lake's archive too.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use sparkify_runtime::Cluster;
use sparkify_schemas::Kind;
use tokio::time::timeout;

use super::{History, Survey};
use crate::kafka;
use crate::store::lake::{self, Archive};
use crate::store::position::{Extents, Positions, SourceGap};

const ARCHIVE_WITHIN: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Upstream {
    pub cluster: Arc<Cluster>,
    pub lake: Option<lake::Settings>,
}

impl Upstream {
    pub async fn history(&self, kinds: Vec<Kind>) -> Result<History> {
        // Kafka first: the archive only grows, so it then has all that retention had taken by the first look.
        let in_kafka = self.in_kafka(kinds).await?;
        Ok(self.combine(in_kafka, self.archive().await?).await)
    }

    /// The same, but without the archive if that does not answer soon. A lake that is down holds up no other store.
    pub async fn history_at_hand(&self, kinds: Vec<Kind>) -> Result<History> {
        let in_kafka = self.in_kafka(kinds).await?;
        let archive = timeout(ARCHIVE_WITHIN, self.archive()).await.context("the lake's archive did not answer");
        Ok(match archive.flatten() {
            Ok(archive) => self.combine(in_kafka, archive).await,
            Err(error) => History::without_archive(in_kafka, &error),
        })
    }

    /// Those at which a store with these positions would stop.
    pub async fn gaps(&self, kinds: Vec<Kind>, positions: &Positions) -> Result<Vec<SourceGap>> {
        Ok(Survey::take(&self.cluster, &self.history(kinds).await?, positions)?.gaps)
    }

    pub async fn in_kafka(&self, kinds: Vec<Kind>) -> Result<Extents> {
        kafka::ask(&self.cluster, move |cluster| kafka::extents(cluster, &kinds)).await
    }

    pub async fn archive(&self) -> Result<Option<Archive>> {
        let Some(lake) = &self.lake else { return Ok(None) };
        lake.archive().await.with_context(|| format!("the archive of {lake}"))
    }

    async fn combine(&self, in_kafka: Extents, archive: Option<Archive>) -> History {
        let Some(archive) = archive else { return History::of_kafka(in_kafka) };
        let mut kinds: Vec<_> = in_kafka.keys().map(|source| source.kind).collect();
        kinds.dedup();
        // A consumer needs no right to read a topic's settings.
        let compacted = self.compacted(kinds).await.unwrap_or_default();
        History::new(in_kafka, archive.partitions(), &compacted).with_archive(archive)
    }

    /// The kinds whose topics may lose records from the middle, where offsets do not show it.
    pub async fn compacted(&self, kinds: Vec<Kind>) -> Result<Vec<Kind>> {
        let ask = move |cluster: &Cluster| {
            let mut compacted = Vec::new();
            for kind in kinds {
                if cluster.is_compacted(&cluster.settings().namespace.topic(kind))? {
                    compacted.push(kind);
                }
            }
            Ok(compacted)
        };
        kafka::ask(&self.cluster, ask).await
    }
}
