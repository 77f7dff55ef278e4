//! Membership of a store's consumer group, which decides who reads which partitions and shows progress to lag tools.
//!
//! The member fetches nothing and is polled by a thread of its own, so no write, however slow, gets it evicted.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::mpsc::{self, TryRecvError};
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use prometheus::IntCounter;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer, ConsumerContext};
use rdkafka::error::KafkaResult;
use rdkafka::types::RDKafkaRespErr;
use rdkafka::{ClientContext, Offset, TopicPartitionList};
use sparkify_runtime::{KafkaSettings, Namespace};
use sparkify_schemas::Kind;
use tokio::sync::{oneshot, watch};

use crate::store::contract::Profile;
use crate::store::position::{Positions, Source};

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

const COMMIT_EVERY: Duration = Duration::from_secs(2);
const ANSWER_WITHIN: Duration = Duration::from_secs(3);

/// The partitions that this process reads.
#[derive(Clone, PartialEq)]
pub enum Share {
    /// The group has not said yet, or has evicted us.
    Unknown,
    Partitions(BTreeSet<(Kind, i32)>),
    Everything,
}

impl Share {
    /// Where a store has one writer, it is the member that was given the first partition of the events.
    fn of(given: BTreeSet<(Kind, i32)>, has_sole_writer: bool) -> Share {
        match has_sole_writer {
            false => Share::Partitions(given),
            true if given.contains(&(Kind::Event, 0)) => Share::Everything,
            true => Share::Partitions(BTreeSet::new()),
        }
    }

    pub fn covers(&self, kind: Kind, partition: i32) -> bool {
        match self {
            Share::Unknown => false,
            Share::Partitions(partitions) => partitions.contains(&(kind, partition)),
            Share::Everything => true,
        }
    }
}

pub struct Group {
    pub share: watch::Receiver<Share>,
    pub offsets: Offsets,
    /// Dropping this makes the member leave.
    stay: mpsc::Sender<()>,
    left: oneshot::Receiver<()>,
}

impl Group {
    /// The topics must exist.
    pub fn join(settings: &KafkaSettings, profile: &'static Profile, rebalances: IntCounter) -> Result<Group> {
        let (assign, share) = watch::channel(Share::Unknown);
        let namespace = settings.namespace.clone();
        let topics: Vec<_> = profile.kinds().into_iter().map(|kind| namespace.topic(kind)).collect();
        let mut config = settings.client(TUNING, REQUIRED);
        config.set("group.id", namespace.group(profile.name));
        let member = Member { namespace, profile, rebalances, share: assign, stored: Mutex::default() };
        let client: Arc<BaseConsumer<Member>> = Arc::new(config.create_with_context(member)?);
        topics.iter().for_each(|topic| super::look_up(client.client(), topic));
        client.subscribe(&topics.iter().map(String::as_str).collect::<Vec<_>>())?;

        let offsets = Offsets(Arc::downgrade(&client));
        let (stay, staying) = mpsc::channel();
        let (say_left, left) = oneshot::channel();
        thread::spawn(move || {
            take_part(&client, &staying);
            commit(&client);
            // Closing the client is what leaves the group.
            drop(client);
            _ = say_left.send(());
        });
        Ok(Group { share, offsets, stay, left })
    }

    /// Hands the partitions over at once, unless Kafka is down.
    pub async fn leave(self) {
        drop(self.stay);
        _ = tokio::time::timeout(ANSWER_WITHIN, self.left).await;
    }
}

/// Answers rebalances and commits offsets until the other end of `staying` is dropped.
fn take_part(client: &BaseConsumer<Member>, staying: &mpsc::Receiver<()>) {
    let (mut last_refusal, mut committed_at) = (None, Instant::now());
    while staying.try_recv() == Err(TryRecvError::Empty) {
        if let Some(Err(error)) = client.poll(Duration::from_millis(100)) {
            // A broker that cannot be reached is reported by the worker. Codes from 1 up are a broker's refusals.
            let refusal = error.rdkafka_error_code().filter(|&code| code as i32 > 0);
            if refusal.is_some() && refusal != last_refusal {
                tracing::warn!("cannot take part in the {} group: {error}", client.context().profile.name);
                last_refusal = refusal;
            }
        }
        if committed_at.elapsed() >= COMMIT_EVERY {
            commit(client);
            committed_at = Instant::now();
        }
    }
}

/// Only lag tools read the group's offsets, so a failure does no harm.
fn commit(client: &BaseConsumer<Member>) {
    let send = |list: TopicPartitionList| match list.count() {
        0 => Ok(()),
        _ => client.commit(&list, CommitMode::Async),
    };
    if let Err(error) = client.context().offsets_to_commit().and_then(send) {
        tracing::debug!("the group's offsets were not committed: {error}");
    }
}

struct Member {
    namespace: Namespace,
    profile: &'static Profile,
    rebalances: IntCounter,
    share: watch::Sender<Share>,
    /// The store's offsets, as last known to this process.
    stored: Mutex<BTreeMap<(Kind, i32), i64>>,
}

impl Member {
    fn stored(&self) -> MutexGuard<'_, BTreeMap<(Kind, i32), i64>> {
        self.stored.lock().expect("no holder panics")
    }

    fn set_share(&self, share: Share) {
        if *self.share.borrow() != share {
            self.share.send_replace(share);
        }
    }

    fn offsets_to_commit(&self) -> KafkaResult<TopicPartitionList> {
        let mut list = TopicPartitionList::new();
        for (&(kind, partition), &offset) in self.stored().iter() {
            if self.share.borrow().covers(kind, partition) {
                list.add_partition_offset(&self.namespace.topic(kind), partition, Offset::Offset(offset))?;
            }
        }
        Ok(list)
    }
}

impl ClientContext for Member {}

impl ConsumerContext for Member {
    fn rebalance(&self, client: &BaseConsumer<Self>, event: RDKafkaRespErr, partitions: &mut TopicPartitionList) {
        let answered = if event == RDKafkaRespErr::RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS {
            let kind = |topic: &str| if topic == self.namespace.topic(Kind::Song) { Kind::Song } else { Kind::Event };
            let given = partitions.elements().iter().map(|it| (kind(it.topic()), it.partition())).collect();
            self.rebalances.inc();
            self.set_share(Share::of(given, self.profile.has_sole_writer));
            client.assign(&TopicPartitionList::new())
        } else {
            // Through an orderly rebalance the work goes on: the stores' positions make an overlap harmless.
            if client.assignment_lost() {
                self.set_share(Share::Unknown);
            }
            client.unassign()
        };
        if let Err(error) = answered {
            tracing::debug!("rebalance not answered: {error}");
        }
    }
}

/// How far the member has got in its partitions. Holding this does not keep it in the group.
#[derive(Clone)]
pub struct Offsets(Weak<BaseConsumer<Member>>);

impl Offsets {
    /// Has the group's offsets follow these, shortly and on leaving.
    pub fn mirror(&self, positions: &Positions) {
        if let Some(client) = self.0.upgrade() {
            let offsets = positions.iter().map(|(source, at)| ((source.kind, source.partition), at.next_offset));
            *client.context().stored() = offsets.collect();
        }
    }

    pub fn is_ours(&self, source: &Source) -> bool {
        self.0.upgrade().is_some_and(|client| client.context().share.borrow().covers(source.kind, source.partition))
    }

    /// Where the store has not been reached since the partition was assigned, the group's offset stands in for it.
    pub fn next_offset(&self, &Source { kind, partition, .. }: &Source) -> KafkaResult<i64> {
        let Some(client) = self.0.upgrade() else { return Ok(0) };
        if let Some(&offset) = client.context().stored().get(&(kind, partition)) {
            return Ok(offset);
        }
        let (topic, mut wanted) = (client.context().namespace.topic(kind), TopicPartitionList::new());
        wanted.add_partition(&topic, partition);
        let found = client.committed_offsets(wanted, ANSWER_WITHIN)?;
        Ok(found.find_partition(&topic, partition).and_then(|element| element.offset().to_raw()).unwrap_or(0))
    }
}
