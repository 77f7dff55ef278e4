//! Asks the brokers about topics and groups, and explains their failures. Every call blocks.

use std::ops::Range;
use std::sync::Mutex;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, anyhow};
use futures::executor::block_on;
use rdkafka::admin::{AdminClient, AdminOptions, ResourceSpecifier};
use rdkafka::client::{Client, DefaultClientContext};
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::metadata::Metadata;
use rdkafka::{ClientContext, Offset, TopicPartitionList};

use crate::kafka::KafkaSettings;
use crate::outage::{Permanent, is_permanent, tls_refusal};
use crate::requests::{self, Failure};

const TIMEOUT: Duration = Duration::from_secs(5);
/// A new cluster makes its topic of offsets when it is first asked for a coordinator.
const COORDINATOR_TIMEOUT: Duration = Duration::from_secs(15);

/// A topic as it is now.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TopicState {
    pub name: String,
    /// Changes when the topic is deleted and made again.
    pub id: String,
    /// By partition, from the oldest record kept to the end of the committed ones.
    pub offsets: Vec<Range<i64>>,
}

pub struct Cluster {
    settings: KafkaSettings,
    client: BaseConsumer<LastFault>,
}

/// Keeps the cause of the latest connection failure, since a failed request only says that it timed out.
#[derive(Default)]
struct LastFault(Mutex<Option<Failure>>);

impl ClientContext for LastFault {
    fn error(&self, error: KafkaError, cause: &str) {
        if let Some(code) = error.rdkafka_error_code().filter(|&code| code != Code::AllBrokersDown) {
            *self.0.lock().expect("no holder panics") = Some(Failure { code, explanation: cause.into() });
        }
    }
}

impl ConsumerContext for LastFault {}

impl Cluster {
    /// Does not connect yet, so it fails only on bad settings.
    pub fn new(settings: &KafkaSettings) -> Result<Cluster> {
        let mut config = settings.client(&[], &[("isolation.level", "read_committed")]);
        let client = config.remove("group.id").create_with_context(LastFault::default());
        Ok(Cluster { settings: settings.clone(), client: client.map_err(|error| Permanent(error.to_string()))? })
    }

    pub fn settings(&self) -> &KafkaSettings {
        &self.settings
    }

    pub(crate) fn client(&self) -> &Client<impl ClientContext> {
        self.client.client()
    }

    /// The topic as it is now, or `None` if there is none of that name.
    pub fn topic(&self, name: &str) -> Result<Option<TopicState>> {
        let metadata = self.metadata(name)?;
        let partitions = metadata.topics().first().map_or(0, |topic| topic.partitions().len());
        let id = match requests::topic_id(self.client(), name, TIMEOUT) {
            Ok(_) if partitions == 0 => return Ok(None),
            Ok(Some(id)) => id,
            Ok(None) => {
                let cause = format!(
                    "the broker gives no id for topic {name}, so a topic that is deleted and made again could not be \
                     told from the old one; this needs Kafka 2.8 or later, and inter.broker.protocol.version to match"
                );
                return Err(anyhow!(Permanent(cause)).context(self.settings.describe()));
            }
            Err(failure) if failure.code == Code::UnknownTopicOrPartition => return Ok(None),
            Err(failure) => return Err(self.cause_of(failure).context(self.settings.describe())),
        };
        let starts = self.offsets(name, partitions, Offset::Beginning)?;
        let ends = self.offsets(name, partitions, Offset::End)?;
        let offsets = starts.into_iter().zip(ends).map(|(start, end)| start..end).collect();
        Ok(Some(TopicState { name: name.into(), id, offsets }))
    }

    /// Cheaper than [`Cluster::topic`], by three requests.
    pub fn end_of_first_partition(&self, topic: &str) -> Result<i64> {
        Ok(self.offsets(topic, 1, Offset::End)?[0])
    }

    /// Whether the topic may lose records from its middle, where its offsets do not show it.
    pub fn is_compacted(&self, name: &str) -> Result<bool> {
        let policy = self.setting(ResourceSpecifier::Topic(name), "cleanup.policy")?;
        Ok(policy.with_context(|| format!("topic {name} shows no cleanup.policy"))?.contains("compact"))
    }

    /// By partition, the offset before which records have used half of the topic's retention, by age or by size.
    pub fn half_expired(&self, name: &str, held: &[Range<i64>]) -> Result<Vec<i64>> {
        let limit = |key| {
            let value = self.setting(ResourceSpecifier::Topic(name), key)?;
            anyhow::Ok(value.and_then(|value| value.parse::<i64>().ok()).filter(|&limit| limit >= 0))
        };
        let mut offsets: Vec<_> = held.iter().map(|held| held.start).collect();
        if let Some(retention_ms) = limit("retention.ms")? {
            let now_ms = SystemTime::UNIX_EPOCH.elapsed()?.as_millis() as i64;
            offsets = self.first_sent_since(name, held, now_ms - retention_ms / 2)?;
        }
        // A partition's size is not to be had, but one that has been cut is about as large as it may be.
        if limit("retention.bytes")?.is_some() {
            for (offset, held) in offsets.iter_mut().zip(held).filter(|(_, held)| held.start > 0) {
                *offset = held.start.midpoint(held.end).max(*offset);
            }
        }
        Ok(offsets)
    }

    /// By partition, the offset of the first record that is no older than this time, or else the end.
    pub fn first_sent_since(&self, name: &str, held: &[Range<i64>], time_ms: i64) -> Result<Vec<i64>> {
        let found = self.offsets(name, held.len(), Offset::Offset(time_ms.max(0)))?;
        Ok(found.iter().zip(held).map(|(&first, held)| first.clamp(held.start, held.end)).collect())
    }

    /// The replicas of the topic's weakest partition, or `None` if there is no such topic.
    pub(crate) fn replicas(&self, name: &str) -> Result<Option<i32>> {
        let metadata = self.metadata(name)?;
        let partitions = metadata.topics().iter().flat_map(|topic| topic.partitions());
        Ok(partitions.map(|partition| partition.replicas().len() as i32).min())
    }

    /// The id of a broker that is up.
    pub(crate) fn any_broker(&self) -> Result<i32> {
        // Asking about no topic at all would fetch them all.
        let metadata = self.metadata(&self.settings.namespace.dead_letters())?;
        Ok(metadata.brokers().first().context("no broker is up")?.id())
    }

    /// A setting of a topic or a broker, or `None` if this kind of broker has none of that name.
    pub(crate) fn setting(&self, owner: ResourceSpecifier, key: &str) -> Result<Option<String>> {
        let answers = self.administer(|admin, options| block_on(admin.describe_configs([&owner], options)))?;
        // rdkafka turns a refusal into an empty list.
        let settings = answers.into_iter().flatten().find(|settings| !settings.entries.is_empty());
        let settings =
            settings.with_context(|| format!("cannot read {key} of {owner:?}; is DescribeConfigs allowed?"))?;
        Ok(settings.get(key).and_then(|entry| entry.value.clone()))
    }

    /// Runs one administrative request.
    pub fn administer<T>(
        &self,
        request: impl FnOnce(&AdminClient<DefaultClientContext>, &AdminOptions) -> KafkaResult<T>,
    ) -> Result<T> {
        let admin = self.settings.client(&[], &[]).create()?;
        let options = AdminOptions::new().request_timeout(Some(6 * TIMEOUT)).operation_timeout(Some(4 * TIMEOUT));
        request(&admin, &options).map_err(|error| self.explain(error))
    }

    /// The host of each member of a consumer group. It fails unless the group's coordinator answers.
    pub fn members(&self, group: &str) -> Result<Vec<String>> {
        Ok(self.group(group)?.unwrap_or_default())
    }

    pub fn has_group(&self, group: &str) -> Result<bool> {
        Ok(self.group(group)?.is_some())
    }

    fn group(&self, group: &str) -> Result<Option<Vec<String>>> {
        // This tells sooner of a cluster that is down or refuses us.
        self.any_broker()?;
        requests::group_members(self.client(), group, COORDINATOR_TIMEOUT).map_err(|failure| {
            let unknown = format!("cannot learn the members of group {group} from its coordinator");
            self.cause_of(failure).context(unknown).context(self.settings.describe())
        })
    }

    /// Waits in short steps, so that a refused password or certificate is told at once.
    fn metadata(&self, topic: &str) -> Result<Metadata> {
        let started = Instant::now();
        let mut step = Duration::from_millis(250);
        let metadata = loop {
            match self.client.fetch_metadata(Some(topic), step).map_err(|error| self.explain(error)) {
                Ok(metadata) => break metadata,
                Err(error) if is_permanent(&error) || started.elapsed() > TIMEOUT / 2 => return Err(error),
                Err(_) => step *= 2,
            }
        };
        // An earlier fault must not be given as the cause of a later failure.
        self.take_fault();
        match metadata.topics().first().and_then(|topic| topic.error()).map(Code::from) {
            Some(code @ Code::TopicAuthorizationFailed) => Err(Permanent(format!("{topic}: {code}")).into()),
            _ => Ok(metadata),
        }
    }

    fn offsets(&self, topic: &str, partitions: usize, which: Offset) -> Result<Vec<i64>> {
        let mut wanted = TopicPartitionList::new();
        for partition in 0..partitions {
            wanted.add_partition_offset(topic, partition as i32, which)?;
        }
        let found = self.client.offsets_for_times(wanted, TIMEOUT).map_err(|error| self.explain(error))?;
        let elements = found.elements();
        let offsets = elements.iter().map(|element| match (element.error(), element.offset()) {
            (Ok(()), Offset::Offset(offset)) => Ok(offset),
            // No record is as late as the time that was asked for.
            (Ok(()), Offset::End) if matches!(which, Offset::Offset(_)) => Ok(i64::MAX),
            _ => Err(anyhow!("partition {} of {topic} has no leader", element.partition())),
        });
        offsets.collect()
    }

    fn take_fault(&self) -> Option<Failure> {
        // Faults reach the context only while the client is polled.
        while self.client.poll(Duration::from_millis(1)).is_some() {}
        self.client.context().0.lock().expect("no holder panics").take()
    }

    fn explain(&self, error: KafkaError) -> anyhow::Error {
        let code = match error {
            KafkaError::AdminOp(code) => code,
            _ => error.rdkafka_error_code().unwrap_or(Code::Unknown),
        };
        self.cause_of(Failure { code, explanation: error.to_string() }).context(self.settings.describe())
    }

    /// The best account of why a request failed, which is [`Permanent`] if waiting cannot help.
    pub(crate) fn cause_of(&self, failure: Failure) -> anyhow::Error {
        let connection_fault = self.take_fault();
        if is_forbidden(failure.code) {
            return Permanent(failure.explanation).into();
        }
        let Some(fault) = connection_fault else { return anyhow!(failure.explanation) };
        if let Some(refusal) = tls_refusal(&fault.explanation) {
            return refusal.into();
        }
        // librdkafka gives the same code to a connection that broke during the handshake. Only its words differ.
        if fault.code == Code::Authentication && !fault.explanation.contains("Local: ") {
            return Permanent(fault.explanation).into();
        }
        anyhow!(fault.explanation)
    }
}

fn is_forbidden(code: Code) -> bool {
    matches!(
        code,
        Code::TopicAuthorizationFailed
            | Code::GroupAuthorizationFailed
            | Code::ClusterAuthorizationFailed
            | Code::InvalidPartitions
            | Code::InvalidTopic
            | Code::InvalidRequest
            | Code::PolicyViolation
    )
}
