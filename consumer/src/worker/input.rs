//! All that a worker needs of Kafka. The worker's own tests put topics in memory in its place.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use async_trait::async_trait;
use futures::FutureExt;
use futures::future::LocalBoxFuture;
use futures::stream::{self, LocalBoxStream, StreamExt};
use sparkify_runtime::{Cluster, DeadLetter};
use sparkify_schemas::{Removal, Removals};
use tokio::sync::watch;
use tokio::time::sleep;

use super::metrics::Metrics;
use crate::clock::now_ms;
use crate::ingest::{Filter, History, Known, Load, Loader, NewestPlays, Reader, Records, Survey, Upstream};
use crate::kafka::{self, DeadLetterSender, Group, Share, Sighting};
use crate::store::batch::Batch;
use crate::store::contract::Profile;
use crate::store::position::{Extents, Positions, Source};

const ARCHIVE_EVERY: Duration = Duration::from_secs(30);

pub type Answer = LocalBoxFuture<'static, Result<Batch>>;
pub type Loads = LocalBoxStream<'static, Result<Load>>;

#[async_trait(?Send)]
pub trait Input {
    /// Creates the topics that are missing, and joins the store's group unless it has already. It is called first.
    async fn join(&mut self) -> Result<()>;

    async fn in_kafka(&self) -> Result<Extents>;

    /// Our share of the partitions, and the history as it is now.
    async fn look(&mut self) -> Result<(Share, History)>;

    /// The removals that are known, once those `met` in the store are among them and on their topic.
    async fn removals(&self, met: Vec<Removal>) -> Result<Arc<Removals>>;

    /// Whether the removals' topic has grown since it was `known`. A thorough look also finds any other change.
    async fn has_new_removals(&self, known: &Known, is_thorough: bool) -> Result<bool>;

    /// These users' newest plays among the records that the store has had.
    fn newest_plays(&self, users: Vec<i64>, removals: Arc<Removals>, stored: Positions) -> Answer;

    /// Waits until the share or the set of partitions is no longer as last seen. Cancelling the wait loses nothing.
    async fn changed(&mut self, seen: &History) -> Result<()>;

    async fn survey(&self, history: &History, positions: &Positions) -> Result<Survey>;

    /// The loads that follow these positions, without end.
    fn read(&self, history: &History, from: &Positions, unfinished: Removals) -> Result<Loads>;

    /// Returns once the letters are durable.
    async fn set_aside(&self, letters: Vec<DeadLetter>) -> Result<()>;

    /// Shows the positions of our partitions to lag tools.
    fn mirror(&self, positions: &Positions);

    async fn leave(&mut self);
}

pub struct KafkaInput {
    upstream: Upstream,
    profile: &'static Profile,
    linger: Duration,
    metrics: Arc<Metrics>,
    dead_letters: DeadLetterSender,
    joined: Option<Joined>,
}

struct Joined {
    group: Group,
    sightings: watch::Receiver<Sighting>,
    /// The sources in the archive, when it last answered.
    archived: watch::Receiver<Vec<Source>>,
}

impl KafkaInput {
    /// With no backlog, `linger` is the least time from one load to the next.
    pub fn new(upstream: Upstream, profile: &'static Profile, linger: Duration, metrics: Arc<Metrics>) -> KafkaInput {
        let dead_letters = DeadLetterSender::new(upstream.cluster.settings());
        KafkaInput { upstream, profile, linger, metrics, dead_letters, joined: None }
    }

    fn joined(&mut self) -> &mut Joined {
        self.joined.as_mut().expect("`join` is called first")
    }
}

#[async_trait(?Send)]
impl Input for KafkaInput {
    async fn join(&mut self) -> Result<()> {
        kafka::ask(&self.upstream.cluster, Cluster::ensure_topics).await?;
        kafka::ask(&self.upstream.cluster, Cluster::ensure_removals_topic).await?;
        self.metrics.lag.kafka_up.set(1);
        // After a failure, the old client may hang or be unable to go on.
        self.dead_letters = DeadLetterSender::new(self.upstream.cluster.settings());
        if self.joined.is_none() {
            let group = Group::join(self.upstream.cluster.settings(), self.profile, self.metrics.rebalances.clone())?;
            let sightings =
                kafka::watch_topics(self.upstream.cluster.clone(), group.offsets.clone(), self.metrics.lag.clone());
            self.joined = Some(Joined { group, sightings, archived: watch_archive(self.upstream.clone()) });
        }
        Ok(())
    }

    async fn in_kafka(&self) -> Result<Extents> {
        self.upstream.in_kafka(self.profile.kinds()).await
    }

    async fn look(&mut self) -> Result<(Share, History)> {
        let share = self.joined().group.share.borrow_and_update().clone();
        let history = self.upstream.history_at_hand(self.profile).await?;
        self.joined().archived.mark_unchanged();
        self.joined().sightings.mark_unchanged();
        let ours = history.in_kafka.keys().filter(|source| share.covers(source.kind, source.partition));
        self.metrics.lag.assigned_partitions.set(ours.count() as i64);
        Ok((share, history))
    }

    async fn removals(&self, met: Vec<Removal>) -> Result<Arc<Removals>> {
        Ok(self.upstream.removals(met).await?.removals)
    }

    async fn has_new_removals(&self, known: &Known, is_thorough: bool) -> Result<bool> {
        let known = known.clone();
        let look =
            move |cluster: &Cluster| if is_thorough { known.is_outdated(cluster) } else { known.is_outgrown(cluster) };
        kafka::ask(&self.upstream.cluster, look).await
    }

    fn newest_plays(&self, users: Vec<i64>, removals: Arc<Removals>, stored: Positions) -> Answer {
        let (upstream, profile) = (self.upstream.clone(), self.profile);
        async move {
            NewestPlays::of(&users, Filter::new(profile, removals, now_ms())).search(&upstream, profile, &stored).await
        }
        .boxed_local()
    }

    async fn changed(&mut self, seen: &History) -> Result<()> {
        let (kafka, kinds) = (self.upstream.cluster.settings().describe(), self.profile.kinds());
        let Joined { group, sightings, archived } = self.joined();
        loop {
            tokio::select! {
                changed = group.share.changed() => return Ok(changed?),
                Ok(()) = archived.changed() => {
                    if archived.borrow().iter().any(|source| kinds.contains(&source.kind) && !seen.has(source)) {
                        return Ok(());
                    }
                }
                Ok(()) = sightings.changed() => match &*sightings.borrow() {
                    Some(Ok(now)) if !now.keys().eq(seen.in_kafka.keys()) => return Ok(()),
                    Some(Err(cause)) => return Err(anyhow!("{cause}").context(kafka)),
                    _ => {}
                },
            }
        }
    }

    async fn survey(&self, history: &History, positions: &Positions) -> Result<Survey> {
        let (history, positions) = (history.clone(), positions.clone());
        kafka::ask(&self.upstream.cluster, move |cluster| Survey::take(cluster, &history, &positions)).await
    }

    fn read(&self, history: &History, from: &Positions, unfinished: Removals) -> Result<Loads> {
        if from.is_empty() {
            return Ok(stream::pending().boxed_local());
        }
        let records = Records::open(self.upstream.cluster.settings(), self.profile, history, from)?;
        let reader = Reader::start(records, Loader::new(self.profile, history, from, unfinished), self.linger);
        Ok(stream::unfold(reader, async |reader| Some((reader.next().await, reader))).boxed_local())
    }

    async fn set_aside(&self, letters: Vec<DeadLetter>) -> Result<()> {
        self.dead_letters.send(letters).await
    }

    fn mirror(&self, positions: &Positions) {
        if let Some(joined) = &self.joined {
            joined.group.offsets.mirror(positions);
        }
    }

    async fn leave(&mut self) {
        if let Some(joined) = self.joined.take() {
            joined.group.leave().await;
        }
    }
}

/// Finds earlier topics that the archive could not show when reading began. It ends with the worker's runtime.
fn watch_archive(upstream: Upstream) -> watch::Receiver<Vec<Source>> {
    let (publish, archived) = watch::channel(Vec::new());
    tokio::spawn(async move {
        loop {
            sleep(ARCHIVE_EVERY).await;
            if let Ok(Some(archive)) = upstream.archive().await {
                publish.send_replace(archive.partitions().iter().map(|it| it.source.clone()).collect());
            }
        }
    });
    archived
}
