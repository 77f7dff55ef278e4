//! Talks to Kafka as any other client would.

use std::collections::BTreeMap;
use std::time::Duration;

use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, ResourceSpecifier, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::Headers;
use rdkafka::producer::{FutureProducer, FutureRecord};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};

use crate::{block_on, eventually};

const TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Record {
    pub key: Option<Vec<u8>>,
    /// `None` is a tombstone.
    pub value: Option<Vec<u8>>,
    /// When sending, `None` leaves the choice to Java's partitioner.
    pub partition: Option<i32>,
    /// When sending, 0 is now.
    pub timestamp_ms: i64,
    /// This and the field below are filled in by reading, and ignored by sending.
    pub offset: i64,
    pub headers: BTreeMap<String, String>,
}

impl Record {
    pub fn unkeyed(value: impl Into<Vec<u8>>) -> Self {
        Self { value: Some(value.into()), ..Self::default() }
    }

    #[must_use]
    pub fn in_partition(self, partition: i32) -> Self {
        Self { partition: Some(partition), ..self }
    }

    pub fn json(&self) -> serde_json::Value {
        serde_json::from_slice(self.value.as_ref().unwrap()).unwrap()
    }

    fn read(message: &impl Message) -> Self {
        let headers = message.headers().into_iter().flat_map(Headers::iter);
        let text = |bytes: Option<&[u8]>| String::from_utf8_lossy(bytes.unwrap_or_default()).into_owned();
        Self {
            key: message.key().map(Vec::from),
            value: message.payload().map(Vec::from),
            partition: Some(message.partition()),
            offset: message.offset(),
            timestamp_ms: message.timestamp().to_millis().unwrap(),
            headers: headers.map(|header| (header.key.to_owned(), text(header.value))).collect(),
        }
    }
}

pub struct Kafka {
    /// The settings of every client made here, for a test that needs more or a client of its own.
    pub config: ClientConfig,
}

impl Kafka {
    pub fn new(servers: &str) -> Self {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", servers).set("allow.auto.create.topics", "false");
        config.set("enable.metrics.push", "false");
        Self { config }
    }

    pub fn admin(&self) -> AdminClient<DefaultClientContext> {
        self.config.create().unwrap()
    }

    /// Makes the topic, unless it exists, and waits for its leaders.
    pub fn create_topic(&self, topic: &str, partitions: i32, settings: &[(&str, &str)]) {
        if self.replicas(topic).is_empty() {
            let mut new = NewTopic::new(topic, partitions, TopicReplication::Fixed(-1));
            new.config = settings.to_vec();
            match block_on(self.admin().create_topics([&new], &AdminOptions::new())).unwrap().remove(0) {
                Ok(_) | Err((_, RDKafkaErrorCode::TopicAlreadyExists)) => {}
                Err(error) => panic!("cannot create a topic: {error:?}"),
            }
            self.ends(topic);
        }
    }

    /// Deletes those of `topics` that exist.
    /// Waits until they are gone, since the controller answers before the broker has heard.
    pub fn delete_topics(&self, topics: &[String]) {
        self.begin_deleting_topics(topics);
        crate::wait_until("the topics to go", || topics.iter().all(|topic| self.replicas(topic).is_empty()));
    }

    /// For topics that a running consumer may make again at once.
    pub fn begin_deleting_topics(&self, topics: &[String]) {
        let topics: Vec<_> = topics.iter().map(String::as_str).collect();
        for outcome in block_on(self.admin().delete_topics(&topics, &AdminOptions::new())).unwrap() {
            assert!(matches!(outcome, Ok(_) | Err((_, RDKafkaErrorCode::UnknownTopicOrPartition))), "{outcome:?}");
        }
    }

    /// Removes all that the topic holds now, as retention would.
    pub fn expire(&self, topic: &str) {
        let mut ends = rdkafka::TopicPartitionList::new();
        for (partition, end) in (0..).zip(self.ends(topic)) {
            ends.add_partition_offset(topic, partition, rdkafka::Offset::Offset(end)).unwrap();
        }
        block_on(self.admin().delete_records(&ends, &AdminOptions::new())).unwrap();
    }

    /// The number of replicas of each partition; empty if there is no such topic.
    pub fn replicas(&self, topic: &str) -> Vec<usize> {
        replicas(&self.reader("tests"), topic)
    }

    pub fn topic_setting(&self, topic: &str, key: &str) -> String {
        let topic = [ResourceSpecifier::Topic(topic)];
        let settings = block_on(self.admin().describe_configs(&topic, &AdminOptions::new())).unwrap().remove(0);
        settings.unwrap().get(key).unwrap().value.clone().unwrap()
    }

    /// Sends in order, and returns once all are acknowledged.
    pub fn send(&self, topic: &str, records: impl IntoIterator<Item = Record>) {
        let mut config = self.config.clone();
        config.set("partitioner", "murmur2_random").set("queue.buffering.max.messages", "0");
        // Keeps order as idempotence would, without the half second that it takes to get a producer id.
        config.set("max.in.flight", "1").set("message.max.bytes", "2000000");
        let producer: FutureProducer = config.create().unwrap();
        let send = |record: Record| {
            let mut message = FutureRecord::<Vec<u8>, Vec<u8>>::to(topic);
            (message.key, message.payload) = (record.key.as_ref(), record.value.as_ref());
            message.partition = record.partition;
            message.timestamp = Some(record.timestamp_ms).filter(|&time| time != 0);
            producer.send_result(message).map_err(|(error, _)| error).unwrap()
        };
        for delivery in records.into_iter().map(send).collect::<Vec<_>>() {
            block_on(delivery).unwrap().map_err(|(error, _)| error).unwrap();
        }
    }

    /// All that the topic holds, by partition and offset.
    pub fn read(&self, topic: &str) -> Vec<Record> {
        let mut unfinished = self.ends(topic).len();
        let reader = self.reader("tests");
        reader.assign(&all_partitions(topic, unfinished, Offset::Beginning)).unwrap();
        let mut records = Vec::new();
        while unfinished > 0 {
            match eventually("a record", || reader.poll(Duration::from_millis(200)).ok_or("none came")) {
                Ok(message) => records.push(Record::read(&message)),
                Err(KafkaError::PartitionEOF(partition)) => {
                    let mut finished = TopicPartitionList::new();
                    finished.add_partition(topic, partition);
                    reader.pause(&finished).unwrap();
                    unfinished -= 1;
                }
                Err(error) => panic!("cannot read {topic}: {error}"),
            }
        }
        records.sort_by_key(|record| (record.partition, record.offset));
        records
    }

    /// The next offset of each partition. It waits for the topic to exist.
    pub fn ends(&self, topic: &str) -> Vec<i64> {
        let reader = self.reader("tests");
        eventually(&format!("topic {topic}"), || match replicas(&reader, topic).len() as i32 {
            0 => Err(KafkaError::MetadataFetch(RDKafkaErrorCode::UnknownTopic)),
            count => (0..count).map(|partition| Ok(reader.fetch_watermarks(topic, partition, TIMEOUT)?.1)).collect(),
        })
    }

    /// The group's offset in each partition, or 0 where it has none.
    pub fn committed(&self, group: &str, topic: &str) -> Vec<i64> {
        let partitions = all_partitions(topic, self.ends(topic).len(), Offset::Invalid);
        let committed = self.reader(group).committed_offsets(partitions, TIMEOUT).unwrap();
        committed.elements().iter().map(|partition| partition.offset().to_raw().unwrap().max(0)).collect()
    }

    /// How many members the group has, or `None` while it rebalances.
    pub fn members(&self, group: &str) -> Option<usize> {
        let list = self.reader("tests").fetch_group_list(Some(group), TIMEOUT).unwrap();
        match list.groups().first() {
            None => Some(0),
            Some(group) if group.state() == "Stable" => Some(group.members().len()),
            Some(group) => ["Empty", "Dead"].contains(&group.state()).then_some(0),
        }
    }

    fn reader(&self, group: &str) -> BaseConsumer {
        let mut config = self.config.clone();
        config.set("group.id", group).set("enable.auto.commit", "false").set("enable.partition.eof", "true");
        config.set("fetch.wait.max.ms", "10").create().unwrap()
    }
}

fn replicas(reader: &BaseConsumer, topic: &str) -> Vec<usize> {
    let metadata = reader.fetch_metadata(Some(topic), TIMEOUT).unwrap();
    metadata.topics()[0].partitions().iter().map(|partition| partition.replicas().len()).collect()
}

fn all_partitions(topic: &str, count: usize, offset: Offset) -> TopicPartitionList {
    let mut partitions = TopicPartitionList::new();
    partitions.add_partition_range(topic, 0, count as i32 - 1);
    partitions.set_all_offsets(offset).unwrap();
    partitions
}
