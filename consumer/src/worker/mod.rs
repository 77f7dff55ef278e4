//! One store's loop: find its position, read from there, write, advance. After any failure, start again.

mod goal;
pub mod metrics;
mod reader;

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use hashbrown::HashSet;
use sparkify_runtime::{Cluster, Outage, Permanent, Shutdown, grouped};
use tokio::time::{MissedTickBehavior, interval, sleep, timeout};

use self::goal::Goal;
use self::reader::{Load, Reader};
use crate::kafka::{self, Assignment, DeadLetterSender, Group};
use crate::store::Store;
use crate::store::contract::{NoTables, Pulse, Sink};
use crate::store::position::{Extents, Gap, Moved, Positions, next_offset};
use crate::worker::metrics::Metrics;

/// How often the store's position is compared with ours, which finds a store that was restored or dropped while idle.
const CHECK_EVERY: Duration = Duration::from_secs(2);
/// The same when waiting to exit, perhaps on another member's partitions.
const CHECK_GOAL_EVERY: Duration = Duration::from_millis(250);
/// How long a store may take to answer. It doubles after each timeout, so that a write which is only slow gets through.
const PATIENCE: Duration = Duration::from_secs(20);

pub struct Worker {
    store: Store,
    cluster: Arc<Cluster>,
    metrics: Arc<Metrics>,
    shutdown: Shutdown,
    /// Set by `--until-caught-up`.
    give_up_after: Option<Duration>,
    goal: Option<Goal>,
    outage: Outage,
    patience: Duration,
    /// The last write failed, so a store that merely answers is not yet back.
    write_failed: bool,
    /// The ids of the dead letters sent for writes that failed, which every retry would otherwise send again.
    sent_letters: HashSet<String>,
    records: u64,
}

enum Next {
    Stop,
    Resume,
}

fn usual_patience(give_up_after: Option<Duration>) -> Duration {
    give_up_after.unwrap_or(PATIENCE).clamp(Duration::from_secs(2), PATIENCE)
}

impl Worker {
    pub fn new(
        store: Store,
        cluster: Arc<Cluster>,
        metrics: Arc<Metrics>,
        shutdown: Shutdown,
        give_up_after: Option<Duration>,
    ) -> Worker {
        Worker {
            store,
            cluster,
            metrics,
            shutdown,
            give_up_after,
            goal: None,
            outage: Outage::new(give_up_after),
            patience: usual_patience(give_up_after),
            write_failed: false,
            sent_letters: HashSet::new(),
            records: 0,
        }
    }

    /// Returns the number of records dealt with.
    pub async fn run(mut self) -> Result<u64> {
        let mut group = None;
        let outcome = loop {
            let Err(error) = self.attempt(&mut group).await else { break Ok(self.records) };
            self.metrics.set_awaited(Some(error.to_string()));
            match self.outage.failed(error) {
                Ok(pause) => tokio::select! {
                    () = sleep(pause) => self.metrics.retries.inc(),
                    () = self.shutdown.requested() => break Ok(self.records),
                },
                Err(error) => break Err(error),
            }
        };
        if let Some(group) = group {
            group.leave().await;
        }
        outcome
    }

    async fn attempt(&mut self, group: &mut Option<Group>) -> Result<()> {
        kafka::ask(&self.cluster, Cluster::ensure_topics).await?;
        self.metrics.kafka_up.set(1);
        let group = match group {
            Some(group) => group,
            None => group.insert(Group::join(&self.cluster, self.store.profile(), self.metrics.clone())?),
        };
        if let (Some(limit), None) = (self.give_up_after, &self.goal) {
            self.goal = Some(Goal::new(self.extents().await?, limit));
        }
        let store = self.store.clone();
        let mut sink = self.in_time(store.open()).await?;
        loop {
            match self.follow(&mut *sink, group).await {
                Ok(Next::Stop) => return Ok(()),
                Ok(Next::Resume) => {}
                Err(error) if error.is::<Moved>() || error.is::<NoTables>() => tracing::debug!("resuming: {error:#}"),
                Err(error) => return Err(error),
            }
        }
    }

    /// Stores batches until the partitions, the topics or the store's position change under us.
    async fn follow(&mut self, sink: &mut dyn Sink, group: &mut Group) -> Result<Next> {
        self.in_time(sink.prepare()).await?;
        if self.give_up_after.is_none() {
            self.outage.retry_everything();
        }
        let assignment = group.assignment.borrow_and_update().clone();
        let mut stored = self.in_time(sink.positions()).await?;
        let extents = self.extents().await?;
        group.topics.mark_unchanged();
        let mut ours = self.starting_points(&assignment, &extents, &stored)?;
        let has_work = ours.iter().any(|(source, position)| position.next_offset < extents[source].end);
        self.write_failed &= has_work || assignment.is_none();

        let settings = self.cluster.settings();
        let mut reader = Reader::start(settings, self.store.profile(), self.store.linger(), &ours, &extents)?;
        let dead_letters = DeadLetterSender::new(settings);
        let mut checks = interval(if self.goal.is_some() { CHECK_GOAL_EVERY } else { CHECK_EVERY });
        checks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        checks.reset();
        let mut is_finishing = false;
        self.goal.iter_mut().for_each(Goal::resume);
        loop {
            group.mirror(&ours);
            self.report_health(assignment.is_some());
            if let Some(goal) = &mut self.goal
                && goal.is_reached(&extents, &stored, assignment.is_some())?
            {
                if !self.in_time(sink.has_deferred_work()).await? {
                    return Ok(Next::Stop);
                }
                is_finishing = true;
            }
            tokio::select! {
                biased;
                () = self.shutdown.requested() => return Ok(Next::Stop),
                _ = group.assignment.changed() => return Ok(Next::Resume),
                _ = group.topics.changed() => match &*group.topics.borrow() {
                    Some(Ok(now)) if !now.keys().eq(extents.keys()) => return Ok(Next::Resume),
                    Some(Err(cause)) => return Err(anyhow!("{cause}").context(self.cluster.settings().describe())),
                    _ => {}
                },
                _ = checks.tick() => {
                    stored = self.in_time(sink.positions()).await?;
                    if ours.iter().any(|(source, position)| position.next_offset != next_offset(&stored, source)) {
                        bail!(Moved);
                    }
                    if !ours.is_empty() {
                        let written = self.in_time(sink.do_deferred_work(is_finishing)).await?;
                        self.metrics.count_rows(&written);
                        // However long that took, the records get their turn.
                        checks.reset();
                    }
                }
                load = reader.next() => {
                    let load = load.with_context(|| self.cluster.settings().describe())?;
                    let reached = self.write(sink, &dead_letters, load).await?;
                    stored.extend(reached.clone());
                    ours.extend(reached);
                }
            }
        }
    }

    /// Dead letters go first: once the position has passed a record, nobody reads it again.
    async fn write(&mut self, sink: &mut dyn Sink, sender: &DeadLetterSender, load: Load) -> Result<Positions> {
        let Load { batch, mut dead_letters, advances, tally, .. } = load;
        let began = Instant::now();
        dead_letters.retain(|letter| !self.sent_letters.contains(&letter.id));
        if let Some(first) = dead_letters.first() {
            tracing::warn!(count = dead_letters.len(), first = first.source, cause = first.detail, "dead letters");
        }
        self.write_failed = true;
        let ids: Vec<_> = dead_letters.iter().map(|letter| letter.id.clone()).collect();
        sender.send(dead_letters).await?;
        self.sent_letters.extend(ids);
        let written = self.while_alive(sink.pulse(), sink.write(batch, &advances)).await?;
        self.write_failed = false;
        self.sent_letters.clear();
        self.patience = usual_patience(self.give_up_after).max(2 * began.elapsed());
        self.metrics.stored(&tally, &written, began.elapsed());
        self.records += tally.records();
        tracing::debug!("stored {} records in {:.1?}", grouped(tally.records()), began.elapsed());
        Ok(advances.into_iter().map(|advance| (advance.source, advance.to)).collect())
    }

    /// The store's position in each of our partitions, unless the records there are gone.
    fn starting_points(&self, assignment: &Assignment, extents: &Extents, stored: &Positions) -> Result<Positions> {
        let gaps: Vec<_> = Gap::find(extents, stored).iter().map(Gap::to_string).collect();
        self.metrics.retention_gap.set((!gaps.is_empty()).into());
        if !gaps.is_empty() {
            let name = self.store.profile().name;
            let remedy = format!("`consumer accept-gap --sink {name}` goes on without them");
            let cause = format!("{}; {remedy}", gaps.join("; "));
            return Err(anyhow!(Permanent(cause)).context(format!("records that {name} needs and Kafka has lost")));
        }
        let assigned = assignment.clone().unwrap_or_default();
        let ours = extents.keys().filter(|source| assigned.covers(source.kind, source.partition));
        Ok(ours.map(|source| (source.clone(), stored.get(source).copied().unwrap_or_default())).collect())
    }

    fn report_health(&mut self, has_joined: bool) {
        if !self.write_failed {
            self.outage.succeeded();
            self.metrics.store_up.set(1);
            let group = || format!("group {}", self.cluster.settings().namespace.group(self.store.profile().name));
            self.metrics.set_awaited((!has_joined).then(group));
        }
    }

    async fn extents(&self) -> Result<Extents> {
        let kinds = self.store.profile().kinds;
        kafka::ask(&self.cluster, move |cluster| kafka::extents(cluster, kinds)).await
    }

    /// Every call to the store goes through here, since a connection can hang without ever failing.
    async fn in_time<T>(&mut self, call: impl Future<Output = Result<T>>) -> Result<T> {
        self.while_alive(Pulse::default(), call).await
    }

    async fn while_alive<T>(&mut self, pulse: Pulse, call: impl Future<Output = Result<T>>) -> Result<T> {
        let mut call = std::pin::pin!(call);
        pulse.set(false);
        let outcome = loop {
            match timeout(self.patience, &mut call).await {
                Err(_) if pulse.take() => {}
                outcome => break outcome,
            }
        };
        let outcome = outcome.unwrap_or_else(|_| {
            let error = anyhow!("no answer in {:?}", self.patience);
            self.patience = (self.patience * 2).min(30 * PATIENCE);
            Err(error)
        });
        if outcome.as_ref().is_err_and(|error| !error.is::<Moved>()) {
            self.metrics.store_up.set(0);
        }
        outcome.with_context(|| self.store.to_string())
    }
}
