//! Membership of a store's consumer group, which decides who reads which partitions and shows progress to lag tools.
//!
//! The member fetches nothing and is polled by a thread of its own, so no write, however slow, gets it evicted.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::mpsc::{self, RecvTimeoutError, TryRecvError};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer, ConsumerContext};
use rdkafka::error::KafkaResult;
use rdkafka::types::RDKafkaRespErr;
use rdkafka::{ClientContext, Offset, TopicPartitionList};
use sparkify_runtime::{Cluster, Namespace};
use sparkify_schemas::Kind;
use tokio::sync::{oneshot, watch};

use crate::store::contract::Profile;
use crate::store::position::{Extents, Positions};
use crate::worker::metrics::Metrics;

/// A killed member's partitions move after the session timeout.
const TUNING: &[(&str, &str)] = &[
    ("session.timeout.ms", "9000"),
    ("heartbeat.interval.ms", "1000"),
    // Also how long a request to join may go unanswered.
    ("max.poll.interval.ms", "60000"),
    ("topic.metadata.refresh.interval.ms", "5000"),
];

const REQUIRED: &[(&str, &str)] =
    &[("group.protocol", "classic"), ("partition.assignment.strategy", "roundrobin"), ("enable.auto.commit", "false")];

const WATCH_EVERY: Duration = Duration::from_secs(2);
const COUNT_DEAD_LETTERS_EVERY: Duration = Duration::from_secs(10);
const LEAVE_WITHIN: Duration = Duration::from_secs(3);

/// The partitions that this process reads; `None` until the group has said.
pub type Assignment = Option<Share>;

#[derive(Clone, Default, PartialEq)]
pub enum Share {
    #[default]
    Nothing,
    Partitions(BTreeSet<(Kind, i32)>),
    Everything,
}

impl Share {
    /// Where a store has one writer, it is the member that was given the first partition of the events.
    fn of(given: BTreeSet<(Kind, i32)>, has_sole_writer: bool) -> Share {
        match has_sole_writer {
            false => Share::Partitions(given),
            true if given.contains(&(Kind::Event, 0)) => Share::Everything,
            true => Share::Nothing,
        }
    }

    pub fn covers(&self, kind: Kind, partition: i32) -> bool {
        match self {
            Share::Nothing => false,
            Share::Partitions(partitions) => partitions.contains(&(kind, partition)),
            Share::Everything => true,
        }
    }
}

/// The latest look at the topics, or why there was none.
pub type Sighting = Option<Result<Extents, String>>;

pub struct Group {
    pub assignment: watch::Receiver<Assignment>,
    pub topics: watch::Receiver<Sighting>,
    shared: Arc<Shared>,
    /// Dropping these stops the two threads.
    stop: [mpsc::Sender<()>; 2],
    left: oneshot::Receiver<()>,
}

struct Shared {
    namespace: Namespace,
    profile: &'static Profile,
    metrics: Arc<Metrics>,
    assignment: watch::Sender<Assignment>,
    /// The store's positions, as last known to this process.
    stored: Mutex<BTreeMap<(Kind, i32), i64>>,
}

struct Member(Arc<Shared>);

impl ClientContext for Member {}

impl ConsumerContext for Member {
    fn rebalance(&self, client: &BaseConsumer<Self>, event: RDKafkaRespErr, partitions: &mut TopicPartitionList) {
        let Member(shared) = self;
        let answered = if event == RDKafkaRespErr::RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS {
            let kind = |topic: &str| if topic == shared.namespace.topic(Kind::Song) { Kind::Song } else { Kind::Event };
            shared.metrics.rebalances.inc();
            let given = partitions.elements().iter().map(|it| (kind(it.topic()), it.partition())).collect();
            shared.assign(Some(Share::of(given, shared.profile.has_sole_writer)));
            client.assign(&TopicPartitionList::new())
        } else {
            // Through an orderly rebalance the work goes on: the stores' positions make an overlap harmless.
            if client.assignment_lost() {
                shared.assign(None);
            }
            client.unassign()
        };
        if let Err(error) = answered {
            tracing::debug!("rebalance not answered: {error}");
        }
    }
}

impl Group {
    /// The topics must exist.
    pub fn join(cluster: &Arc<Cluster>, profile: &'static Profile, metrics: Arc<Metrics>) -> Result<Group> {
        let (namespace, kinds) = (cluster.settings().namespace.clone(), profile.kinds);
        let (assign, assignment) = watch::channel(None);
        let shared = Arc::new(Shared { namespace, profile, metrics, assignment: assign, stored: Mutex::default() });
        let mut config = cluster.settings().client(TUNING, REQUIRED);
        config.set("group.id", shared.namespace.group(profile.name));
        let client: Arc<BaseConsumer<Member>> = Arc::new(config.create_with_context(Member(shared.clone()))?);
        let names: Vec<_> = kinds.iter().map(|&kind| shared.namespace.topic(kind)).collect();
        names.iter().for_each(|name| super::look_up(client.client(), name));
        client.subscribe(&names.iter().map(String::as_str).collect::<Vec<_>>())?;

        let ((stop_watching, watching), (stop_polling, polling)) = (mpsc::channel(), mpsc::channel());
        let (sight, topics) = watch::channel(None);
        let (cluster, member, state) = (cluster.clone(), Arc::downgrade(&client), shared.clone());
        let (mut letters, mut counted) = (dead_letters_end(&cluster), Instant::now());
        thread::spawn(move || {
            while watching.recv_timeout(WATCH_EVERY) == Err(RecvTimeoutError::Timeout) {
                let extents = super::extents(&cluster, kinds);
                state.metrics.kafka_up.set(extents.is_ok().into());
                if let (Ok(extents), Some(client)) = (&extents, member.upgrade())
                    && let Err(error) = state.measure_lag(&client, extents).and_then(|()| state.commit(&client))
                {
                    tracing::debug!("group offsets not brought up to date: {error}");
                }
                sight.send_replace(Some(extents.map_err(|error| error.root_cause().to_string())));
                // A brief replay ends before anyone scrapes it, so its bad lines are seen only on the topic.
                if counted.elapsed() >= COUNT_DEAD_LETTERS_EVERY
                    && state.metrics.kafka_up.get() == 1
                    && let Some(now) = dead_letters_end(&cluster)
                {
                    state.metrics.all_dead_letters.inc_by(now.saturating_sub(letters.unwrap_or(now)));
                    (letters, counted) = (Some(now), Instant::now());
                }
            }
        });
        let (has_left, left) = oneshot::channel::<()>();
        thread::spawn(move || {
            let mut last_error = None;
            while polling.try_recv() == Err(TryRecvError::Empty) {
                if let Some(Err(error)) = client.poll(Duration::from_millis(100)) {
                    // A broker that cannot be reached is reported by the worker. Codes from 1 up are a broker's refusals.
                    let refusal = error.rdkafka_error_code().filter(|&code| code as i32 > 0);
                    if refusal.is_some() && std::mem::replace(&mut last_error, refusal) != refusal {
                        tracing::warn!("cannot take part in the {} group: {error}", profile.name);
                    }
                }
            }
            drop((client.context().0.commit(&client), client, has_left));
        });
        Ok(Group { assignment, topics, shared, stop: [stop_watching, stop_polling], left })
    }

    /// Has the group's offsets follow these, shortly and on leaving.
    pub fn mirror(&self, positions: &Positions) {
        let offsets = positions.iter().map(|(source, at)| ((source.kind, source.partition), at.next_offset));
        *self.shared.stored() = offsets.collect();
    }

    /// Hands the partitions over at once, unless Kafka is down.
    pub async fn leave(self) {
        drop(self.stop);
        _ = tokio::time::timeout(LEAVE_WITHIN, self.left).await;
    }
}

impl Shared {
    fn stored(&self) -> MutexGuard<'_, BTreeMap<(Kind, i32), i64>> {
        self.stored.lock().expect("no holder panics")
    }

    fn assign(&self, partitions: Assignment) {
        match &partitions {
            None | Some(Share::Nothing) => self.metrics.assigned_partitions.set(0),
            Some(Share::Partitions(partitions)) => self.metrics.assigned_partitions.set(partitions.len() as i64),
            // They are counted when the lag is next measured.
            Some(Share::Everything) => {}
        }
        self.assignment.send_if_modified(|current| std::mem::replace(current, partitions.clone()) != partitions);
    }

    fn assigned(&self) -> Share {
        self.assignment.borrow().clone().unwrap_or_default()
    }

    fn commit(&self, client: &BaseConsumer<Member>) -> KafkaResult<()> {
        let (assigned, mut list) = (self.assigned(), TopicPartitionList::new());
        for (&(kind, partition), &offset) in self.stored().iter().filter(|(key, _)| assigned.covers(key.0, key.1)) {
            list.add_partition_offset(&self.namespace.topic(kind), partition, Offset::Offset(offset))?;
        }
        if list.count() == 0 { Ok(()) } else { client.commit(&list, CommitMode::Async) }
    }

    /// Where the store has not been reached since a partition was assigned, the group's offset stands in for it.
    fn measure_lag(&self, client: &BaseConsumer<Member>, extents: &Extents) -> KafkaResult<()> {
        let (assigned, stored) = (self.assigned(), self.stored().clone());
        if assigned == Share::Everything {
            self.metrics.assigned_partitions.set(extents.len() as i64);
        }
        for &kind in self.profile.kinds {
            let (topic, mut lag) = (self.namespace.topic(kind), 0);
            let ours = extents.iter().filter(|(it, _)| it.kind == kind && assigned.covers(kind, it.partition));
            for (source, held) in ours {
                let next_offset = match stored.get(&(kind, source.partition)) {
                    Some(&offset) => offset,
                    None => committed(client, &topic, source.partition)?,
                };
                lag += held.end - next_offset.clamp(held.start, held.end);
            }
            self.metrics.lag(kind).set(lag);
        }
        Ok(())
    }
}

fn dead_letters_end(cluster: &Cluster) -> Option<u64> {
    let topic = cluster.topic(&cluster.settings().namespace.dead_letters()).ok()??;
    Some(topic.offsets.iter().map(|held| held.end as u64).sum())
}

fn committed(client: &BaseConsumer<Member>, topic: &str, partition: i32) -> KafkaResult<i64> {
    let mut wanted = TopicPartitionList::new();
    wanted.add_partition(topic, partition);
    let found = client.committed_offsets(wanted, WATCH_EVERY)?;
    Ok(found.find_partition(topic, partition).and_then(|element| element.offset().to_raw()).unwrap_or(0))
}
