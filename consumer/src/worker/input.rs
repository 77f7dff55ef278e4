//! All that a worker needs of Kafka. The worker's own tests put topics in memory in its place.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use async_trait::async_trait;
use futures::stream::{self, LocalBoxStream, StreamExt};
use sparkify_runtime::{Cluster, DeadLetter};
use tokio::sync::watch;

use super::metrics::Metrics;
use crate::ingest::{History, Load, Loader, Reader, Records, Survey};
use crate::kafka::{self, DeadLetterSender, Group, Share, Sighting};
use crate::store::contract::Profile;
use crate::store::position::Positions;

pub type Loads = LocalBoxStream<'static, Result<Load>>;

#[async_trait(?Send)]
pub trait Input {
    /// Creates the topics that are missing, and joins the store's group unless it has already. It is called first.
    async fn join(&mut self) -> Result<()>;

    /// Our share of the partitions, and the history as it is now.
    async fn look(&mut self) -> Result<(Share, History)>;

    /// Waits until the share or the set of partitions is no longer as last seen. Cancelling the wait loses nothing.
    async fn changed(&mut self, seen: &History) -> Result<()>;

    async fn survey(&self, history: &History, positions: &Positions) -> Result<Survey>;

    /// The loads that follow these positions, without end.
    fn read(&self, history: &History, from: &Positions) -> Result<Loads>;

    /// Returns once the letters are durable.
    async fn set_aside(&self, letters: Vec<DeadLetter>) -> Result<()>;

    /// Shows the positions of our partitions to lag tools.
    fn mirror(&self, positions: &Positions);

    async fn leave(&mut self);
}

pub struct KafkaInput {
    cluster: Arc<Cluster>,
    profile: &'static Profile,
    linger: Duration,
    metrics: Arc<Metrics>,
    dead_letters: DeadLetterSender,
    joined: Option<Joined>,
}

struct Joined {
    group: Group,
    sightings: watch::Receiver<Sighting>,
}

impl KafkaInput {
    /// With no backlog, `linger` is the least time from one load to the next.
    pub fn new(
        cluster: Arc<Cluster>,
        profile: &'static Profile,
        linger: Duration,
        metrics: Arc<Metrics>,
    ) -> KafkaInput {
        let dead_letters = DeadLetterSender::new(cluster.settings());
        KafkaInput { cluster, profile, linger, metrics, dead_letters, joined: None }
    }

    fn joined(&mut self) -> &mut Joined {
        self.joined.as_mut().expect("`join` is called first")
    }
}

#[async_trait(?Send)]
impl Input for KafkaInput {
    async fn join(&mut self) -> Result<()> {
        kafka::ask(&self.cluster, Cluster::ensure_topics).await?;
        self.metrics.lag.kafka_up.set(1);
        // After a failure, the old client may hang or be unable to go on.
        self.dead_letters = DeadLetterSender::new(self.cluster.settings());
        if self.joined.is_none() {
            let group = Group::join(self.cluster.settings(), self.profile, self.metrics.rebalances.clone())?;
            let sightings = kafka::watch_topics(self.cluster.clone(), group.offsets.clone(), self.metrics.lag.clone());
            self.joined = Some(Joined { group, sightings });
        }
        Ok(())
    }

    async fn look(&mut self) -> Result<(Share, History)> {
        let share = self.joined().group.share.borrow_and_update().clone();
        let kinds = self.profile.kinds();
        let history = kafka::ask(&self.cluster, move |cluster| History::look(cluster, &kinds)).await?;
        self.joined().sightings.mark_unchanged();
        let ours = history.in_kafka.keys().filter(|source| share.covers(source.kind, source.partition));
        self.metrics.lag.assigned_partitions.set(ours.count() as i64);
        Ok((share, history))
    }

    async fn changed(&mut self, seen: &History) -> Result<()> {
        let kafka = self.cluster.settings().describe();
        let Joined { group, sightings } = self.joined();
        loop {
            tokio::select! {
                changed = group.share.changed() => return Ok(changed?),
                changed = sightings.changed() => changed?,
            }
            match &*sightings.borrow() {
                Some(Ok(now)) if !now.keys().eq(seen.in_kafka.keys()) => return Ok(()),
                Some(Err(cause)) => return Err(anyhow!("{cause}").context(kafka)),
                _ => {}
            }
        }
    }

    async fn survey(&self, history: &History, positions: &Positions) -> Result<Survey> {
        let (history, positions) = (history.clone(), positions.clone());
        kafka::ask(&self.cluster, move |cluster| Survey::take(cluster, &history, &positions)).await
    }

    fn read(&self, history: &History, from: &Positions) -> Result<Loads> {
        if from.is_empty() {
            return Ok(stream::pending().boxed_local());
        }
        let records = Records::open(self.cluster.settings(), self.profile, history, from)?;
        let reader = Reader::start(records, Loader::new(self.profile, history, from), self.linger);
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
