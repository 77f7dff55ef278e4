//! Where the history is kept: in Kafka, and with `--lake` in the lake's archive too.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use sparkify_runtime::Cluster;
use sparkify_schemas::{Kind, Removal};
use tokio::time::timeout;

use super::{History, Known, Register, Survey};
use crate::clock::now_ms;
use crate::kafka;
use crate::store::contract::{Profile, Progress, Writer};
use crate::store::lake::{self, Archive};
use crate::store::position::{Extents, Positions, SourceGap};

const ARCHIVE_WITHIN: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Upstream {
    pub cluster: Arc<Cluster>,
    pub lake: Option<lake::Settings>,
    pub register: Arc<Register>,
}

impl Upstream {
    pub fn new(cluster: Arc<Cluster>, lake: Option<lake::Settings>) -> Upstream {
        Upstream { cluster, lake, register: Arc::default() }
    }

    pub async fn history(&self, profile: &Profile) -> Result<History> {
        // Kafka first: the archive only grows, so it then has all that retention had taken by the first look.
        let in_kafka = self.in_kafka(profile.kinds()).await?;
        let (archive, met) = self.look_in_lake().await?;
        if let (Some(lake), None) = (&self.lake, &archive) {
            tracing::warn!("there is nothing in {lake}, so the history is only what Kafka has");
        }
        self.add_removals(self.combine(in_kafka, archive).await, met, profile).await
    }

    /// The same, but without the archive if that does not answer soon. A lake that is down holds up no other store.
    pub async fn history_at_hand(&self, profile: &Profile) -> Result<History> {
        let in_kafka = self.in_kafka(profile.kinds()).await?;
        let found = timeout(ARCHIVE_WITHIN, self.look_in_lake()).await.context("the lake's archive did not answer");
        let (history, met) = match found.flatten() {
            Ok((archive, met)) => (self.combine(in_kafka, archive).await, met),
            Err(error) => (History::without_archive(in_kafka, &error), Vec::new()),
        };
        self.add_removals(history, met, profile).await
    }

    /// Those at which a store with these positions would stop.
    pub async fn gaps(&self, profile: &Profile, positions: &Positions) -> Result<Vec<SourceGap>> {
        Ok(Survey::take(&self.cluster, &self.history(profile).await?, positions)?.gaps)
    }

    /// All the removals, with those `met` in a store, which are known from now on.
    pub async fn removals(&self, met: Vec<Removal>) -> Result<Known> {
        let register = self.register.clone();
        kafka::ask(&self.cluster, move |cluster| register.refresh(cluster, met)).await
    }

    /// The store's progress, once any removal that only it has is known.
    pub async fn meet(&self, store: &mut dyn Writer) -> Result<Progress> {
        let progress = store.progress().await?;
        if progress.knows_more_than(&self.register.removals()) {
            self.removals(store.removals().await?).await?;
        }
        Ok(progress)
    }

    async fn add_removals(&self, history: History, met: Vec<Removal>, profile: &Profile) -> Result<History> {
        let known = self.removals(met).await?;
        let horizon = known.removals.horizon(profile.name, now_ms());
        Ok(history.with_removals(known, horizon))
    }

    pub async fn in_kafka(&self, kinds: Vec<Kind>) -> Result<Extents> {
        kafka::ask(&self.cluster, move |cluster| kafka::extents(cluster, &kinds)).await
    }

    pub async fn archive(&self) -> Result<Option<Archive>> {
        let Some(lake) = &self.lake else { return Ok(None) };
        lake.archive().await.with_context(|| format!("the archive of {lake}"))
    }

    /// Whether the namespace has a lake, which shows by its consumer group, although `--lake` names none.
    pub async fn has_unnamed_lake(&self) -> Result<bool> {
        let group = self.cluster.settings().namespace.group(lake::PROFILE.name);
        Ok(self.lake.is_none() && kafka::ask(&self.cluster, move |cluster| cluster.has_group(&group)).await?)
    }

    /// The same, as what a command's result leaves out.
    pub async fn describe_unnamed_lake(&self) -> Option<&'static str> {
        match self.has_unnamed_lake().await {
            Ok(true) => Some("the lake that this namespace has; name it with --lake"),
            Ok(false) => None,
            Err(_) => Some("any lake: Kafka did not say whether the namespace has one; name it with --lake"),
        }
    }

    async fn look_in_lake(&self) -> Result<(Option<Archive>, Vec<Removal>)> {
        let Some(lake) = &self.lake else { return Ok((None, Vec::new())) };
        Ok((self.archive().await?, lake.removals().await.with_context(|| format!("the removals of {lake}"))?))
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
