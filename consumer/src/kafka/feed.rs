//! Reads chosen partitions from chosen offsets, outside any group.

use std::collections::BTreeSet;
use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::message::BorrowedMessage;
use rdkafka::{Message, Offset, TopicPartitionList};
use sparkify_runtime::KafkaSettings;

use crate::store::position::LastRecord;

/// A fetch is held decompressed, at some ten times its size, so these bound the memory.
const TUNING: &[(&str, &str)] = &[
    ("message.max.bytes", "262144"),
    ("max.partition.fetch.bytes", "262144"),
    ("queued.max.messages.kbytes", "2048"),
    ("fetch.queue.backoff.ms", "2"),
    ("fetch.wait.max.ms", "100"),
    ("fetch.error.backoff.ms", "100"),
    ("check.crcs", "true"),
];

const REQUIRED: &[(&str, &str)] = &[
    ("enable.auto.commit", "false"),
    ("enable.auto.offset.store", "false"),
    ("enable.partition.eof", "false"),
    ("auto.offset.reset", "error"),
    ("isolation.level", "read_committed"),
];

/// A place in one partition.
pub struct Cursor {
    pub topic: String,
    pub partition: i32,
    pub next_offset: i64,
    /// Where the partition ended when it was last looked at. Reading goes on past it.
    pub end: i64,
    /// The record before `next_offset`, if that is known.
    pub last: Option<LastRecord>,
    state: State,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    NotStarted,
    /// This record is fetched again first, to prove that the partition is still the one in which it was read.
    Confirming(LastRecord),
    Reading,
}

impl Cursor {
    pub fn new(topic: String, partition: i32, offsets: Range<i64>, last: Option<LastRecord>) -> Cursor {
        Cursor { topic, partition, next_offset: offsets.start, end: offsets.end, last, state: State::NotStarted }
    }

    pub fn is_behind(&self) -> bool {
        self.next_offset < self.end
    }

    /// Moves past offsets that were read elsewhere, or that nobody has.
    pub fn skip_to(&mut self, offset: i64) {
        if offset > self.next_offset {
            (self.next_offset, self.last) = (offset, None);
        }
    }

    fn is_started(&self) -> bool {
        self.state != State::NotStarted
    }

    /// Returns the offset to fetch from.
    fn begin(&mut self) -> i64 {
        let last = self.last.filter(|last| last.offset < self.next_offset);
        self.state = last.map_or(State::Reading, State::Confirming);
        last.map_or(self.next_offset, |last| last.offset)
    }

    /// Says whether the record is new, and if so moves past it.
    fn take(&mut self, record: LastRecord) -> Result<bool> {
        let Cursor { topic, partition, .. } = self;
        if let State::Confirming(expected) = self.state {
            ensure!(record == expected, "partition {partition} of {topic} has lost offset {}", expected.offset);
            self.state = State::Reading;
            return Ok(false);
        }
        if record.offset < self.next_offset {
            // After a broker loses records, the client goes back by itself to where its log now ends.
            let is_past_last = self.last.is_some_and(|last| record.offset > last.offset);
            ensure!(is_past_last, "partition {partition} of {topic} went back to offset {}", record.offset);
            return Ok(false);
        }
        (self.next_offset, self.last) = (record.offset + 1, Some(record));
        Ok(true)
    }
}

pub struct Feed {
    client: BaseConsumer,
    /// The cursor of the latest record. Records come in runs from one partition.
    latest: usize,
}

impl Feed {
    /// Nothing is read until [`Feed::start`]. The client needs a group's name, but neither joins nor commits.
    pub fn open(settings: &KafkaSettings, group: &str) -> Result<Feed> {
        let mut config = settings.client(TUNING, REQUIRED);
        // librdkafka insists that this is no smaller than the largest message, which the user may have raised.
        if let (None, Some(largest)) = (config.get("fetch.max.bytes"), config.get("message.max.bytes")) {
            config.set("fetch.max.bytes", largest.to_string());
        }
        Ok(Feed { client: config.set("group.id", settings.namespace.group(group)).create()?, latest: 0 })
    }

    pub fn start<'c>(&self, cursors: impl IntoIterator<Item = &'c mut Cursor>) -> Result<()> {
        for topic in assign(&self.client, cursors)? {
            super::look_up(self.client.client(), &topic);
        }
        Ok(())
    }

    /// The next record with the index of its cursor, or `None` if there was none in time.
    pub fn poll(&mut self, cursors: &mut [Cursor], patience: Duration) -> Result<Option<(usize, BorrowedMessage<'_>)>> {
        loop {
            let message = match self.client.poll(patience) {
                Some(Ok(message)) => message,
                None => return pass_markers(&self.client, cursors).map(|()| None),
                // The client reconnects by itself, but perhaps to a broker that was restored from a copy.
                Some(Err(KafkaError::MessageConsumption(
                    Code::BrokerTransportFailure | Code::AllBrokersDown | Code::OperationTimedOut | Code::Resolve,
                ))) => return confirm_again(&self.client, cursors).map(|()| None),
                Some(Err(error)) => return Err(error.into()),
            };
            let (topic, partition) = (message.topic(), message.partition());
            let is_its =
                |cursor: &Cursor| cursor.partition == partition && cursor.topic == topic && cursor.is_started();
            if !is_its(&cursors[self.latest]) {
                self.latest = cursors.iter().position(is_its).context("a record came from an unasked partition")?;
            }
            if cursors[self.latest].take(identify(&message))? {
                return Ok(Some((self.latest, message)));
            }
        }
    }

    /// Closing takes a tenth of a second, and far longer if a broker is down.
    pub fn close_in_background(self) {
        std::thread::spawn(move || drop(self));
    }
}

pub fn identify(message: &BorrowedMessage) -> LastRecord {
    LastRecord::new(message.offset(), message.timestamp().to_millis(), message.payload().unwrap_or_default())
}

/// Returns the cursors' topics.
fn assign<'c>(client: &BaseConsumer, cursors: impl IntoIterator<Item = &'c mut Cursor>) -> Result<BTreeSet<String>> {
    let (mut list, mut topics) = (TopicPartitionList::new(), BTreeSet::new());
    for cursor in cursors {
        let offset = cursor.begin();
        list.add_partition_offset(&cursor.topic, cursor.partition, Offset::Offset(offset))?;
        topics.insert(cursor.topic.clone());
    }
    if !topics.is_empty() {
        client.incremental_assign(&list)?;
    }
    Ok(topics)
}

fn confirm_again(client: &BaseConsumer, cursors: &mut [Cursor]) -> Result<()> {
    client.incremental_unassign(&client.assignment()?)?;
    assign(client, cursors.iter_mut().filter(|cursor| cursor.is_started())).map(drop)
}

/// Transaction markers and aborted records take offsets, but are never handed over.
fn pass_markers(client: &BaseConsumer, cursors: &mut [Cursor]) -> Result<()> {
    let reached = client.position()?;
    for cursor in cursors.iter_mut().filter(|cursor| cursor.state == State::Reading) {
        let offset = reached.find_partition(&cursor.topic, cursor.partition).map(|element| element.offset());
        if let Some(Offset::Offset(offset)) = offset {
            cursor.next_offset = offset.max(cursor.next_offset);
        }
    }
    Ok(())
}

/// Fails a read that has an end to reach, if it gets no nearer for long.
#[derive(Default)]
pub struct Silence(Option<Instant>);

impl Silence {
    const LONGEST: Duration = Duration::from_secs(30);

    pub fn note(&mut self, got_on: bool, settings: &KafkaSettings) -> Result<()> {
        if got_on {
            self.0 = None;
        } else if self.0.get_or_insert_with(Instant::now).elapsed() > Silence::LONGEST {
            bail!("{} sent nothing for {:?}", settings.describe(), Silence::LONGEST);
        }
        Ok(())
    }
}

/// Visits every record up to the cursors' ends, with the index of its cursor. Blocks.
pub fn read_all(
    settings: &KafkaSettings,
    mut cursors: Vec<Cursor>,
    mut visit: impl FnMut(usize, &BorrowedMessage) -> Result<()>,
) -> Result<()> {
    if !cursors.iter().any(Cursor::is_behind) {
        return Ok(());
    }
    let (mut feed, mut silence) = (Feed::open(settings, "reader")?, Silence::default());
    feed.start(cursors.iter_mut().filter(|cursor| cursor.is_behind()))?;
    while cursors.iter().any(Cursor::is_behind) {
        let polled = feed.poll(&mut cursors, Duration::from_millis(20)).with_context(|| settings.describe())?;
        let wanted = polled.filter(|(index, message)| message.offset() < cursors[*index].end);
        silence.note(wanted.is_some(), settings)?;
        if let Some((index, message)) = wanted {
            visit(index, &message)?;
        }
    }
    feed.close_in_background();
    Ok(())
}
