//! What operators and other clients do to the topics.

use std::time::Duration;

use rand::prelude::*;
use rdkafka::admin::{AdminOptions, NewPartitions, NewTopic, TopicReplication};
use rdkafka::producer::{FutureProducer, Producer};
use rustix::process::Signal;
use serde_json::Value;
use sparkify_tests::records::{keyed, play};
use sparkify_tests::{Model, Record, block_on, wait_until};

use super::servers::{drop_store, return_to_snapshot, take_snapshot};
use crate::feed::{USERS, enqueue};
use crate::lab::Service;
use crate::stores::SINKS;
use crate::storm::Storm;

const TIMEOUT: Duration = Duration::from_secs(60);

/// The last transaction leaves the partitions ending in offsets that hold no record.
pub fn abort_transactions(storm: &mut Storm) {
    let mut config = storm.pipeline.kafka().config;
    let producer: FutureProducer = config.set("transactional.id", &storm.pipeline.namespace).create().unwrap();
    producer.init_transactions(TIMEOUT).unwrap();
    for (commits, is_last) in [(false, false), (true, false), (false, true)] {
        // Users of its own, since two clients' records have no order that the model could know.
        let session = storm.random.random_range(1..50_000);
        let plays: Vec<Value> = (1..=40).map(|user| play(USERS + user, session, 0)).collect();
        producer.begin_transaction().unwrap();
        for play in &plays {
            drop(enqueue(&producer, &storm.pipeline.name("events"), &keyed(play, "userId")));
        }
        producer.flush(TIMEOUT).unwrap();
        storm.feed.surge();
        if is_last {
            storm.feed.pause();
        }
        if commits {
            producer.commit_transaction(TIMEOUT).unwrap();
            storm.feed.source().model.add_events(&plays);
        } else {
            producer.abort_transaction(TIMEOUT).unwrap();
        }
    }
}

/// Users move to other partitions. Their earlier records are stored first, or either version could win.
pub fn add_partitions(storm: &mut Storm) {
    storm.settle();
    let kafka = storm.pipeline.kafka();
    for topic in ["events", "songs"].map(|topic| storm.pipeline.name(topic)) {
        let count = kafka.replicas(&topic).len() + 3;
        let more = [NewPartitions::new(&topic, count)];
        block_on(kafka.admin().create_partitions(&more, &AdminOptions::new())).unwrap().remove(0).unwrap();
        wait_until("the new partitions", || kafka.replicas(&topic).len() == count);
    }
    resume_feed(storm);
}

/// Offsets start again from 0, so a position that was not tied to its topic would skip records.
pub fn remake(storm: &mut Storm) {
    storm.settle();
    storm.verify();
    let (kafka, topics) = (storm.pipeline.kafka(), ["events", "songs"].map(|topic| storm.pipeline.name(topic)));
    kafka.begin_deleting_topics(&topics);
    // The test makes one again at once, unless a consumer is quicker, and leaves the other to them.
    let options = AdminOptions::new();
    let events = NewTopic::new(&topics[0], 4, TopicReplication::Fixed(-1));
    block_on(kafka.admin().create_topics([&events], &options)).unwrap();
    for topic in &topics {
        wait_until("an empty topic", || kafka.ends(topic).iter().all(|&end| end == 0));
    }
    resume_feed(storm);
    drop_databases(storm);
}

/// Records are removed before any store has them. Nothing may move until the operator accepts that.
pub fn open_and_accept_gap(storm: &mut Storm) {
    storm.settle();
    storm.verify();
    let count = storm.members.len();
    storm.members.drain(..).for_each(|member| _ = member.stop());
    let before = storm.feed.source().model.clone();
    let lost: Vec<_> = (0..50).map(|_| storm.feed.source().new_play()).collect();
    storm.pipeline.send_events(&lost);
    storm.pipeline.kafka().expire(&storm.pipeline.name("events"));
    resume_feed(storm);

    storm.pipeline.consumer(&["--until-caught-up"]).finish().expect_status(1).expect_stderr("retention removed");
    (0..count).for_each(|_| storm.join());
    accept_gaps(storm, &before);
}

/// Retention removes records that every store has. That is no gap, and the stores go on.
pub fn trim(storm: &mut Storm) {
    storm.settle();
    expire(storm);
    resume_feed(storm);
    drop_databases(storm);
}

/// Postgres goes back to a snapshot, and Kafka no longer has the records since.
pub fn restore_past_retention(storm: &mut Storm) {
    take_snapshot(&storm.lab.nodes[&Service::Postgres]);
    storm.settle();
    expire(storm);
    resume_feed(storm);
    return_to_snapshot(&storm.lab.nodes[&Service::Postgres]);
}

fn expire(storm: &Storm) {
    for topic in ["events", "songs"] {
        storm.pipeline.kafka().expire(&storm.pipeline.name(topic));
    }
}

/// They have to fill again from the archive, and go on into Kafka's records.
fn drop_databases(storm: &mut Storm) {
    storm.wait_for_progress(SINKS);
    drop_store(storm, "postgres");
    drop_store(storm, "cassandra");
}

/// The brokers go back to a snapshot, and new records take the lost ones' offsets before any member looks.
pub fn lose_tail(storm: &mut Storm) {
    // Users of their own, since reading a partition again undoes a lost correction.
    let plays = |session, count| (1..=count).map(|user| play(2 * USERS + user, session, 0)).collect::<Vec<_>>();
    let (lost, later) = (plays(1, 20), [plays(2, 20), plays(3, 20)].concat());
    storm.settle();
    take_snapshot(&storm.lab.nodes[&Service::Kafka]);
    let (kafka, topic) = (storm.pipeline.kafka(), storm.pipeline.name("events"));
    let (mut read_again, ends_before) = (kafka.read(&topic), kafka.ends(&topic));
    storm.pipeline.send_events(&lost);
    storm.feed.source().model.add_events(&lost);
    storm.settle();
    let ends = kafka.ends(&topic);
    let loses_its_tail = |partition: i32| ends[partition as usize] > ends_before[partition as usize];
    read_again.retain(|record| loses_its_tail(record.partition.unwrap()));
    read_again.retain(|record| !storm.feed.source().bad.contains(record.value.as_ref().unwrap()));
    read_again.retain(|record| !storm.feed.source().was_cut_off(record));

    storm.members.iter_mut().for_each(|member| member.signal(Signal::Stop));
    return_to_snapshot(&storm.lab.nodes[&Service::Kafka]);
    storm.pipeline.send_events(&later);
    storm.members.iter_mut().for_each(|member| member.signal(Signal::Cont));

    let found = storm.pipeline.consumer(&["verify"]).finish().expect_status(1).stdout;
    assert_eq!(found.matches("stopped at a gap").count(), SINKS.len(), "{found}");
    let before = storm.feed.source().model.clone();
    accept_gaps(storm, &before);
    storm.feed.source().model.add_events(&read_again.iter().map(Record::json).chain(later).collect::<Vec<_>>());
    resume_feed(storm);
}

/// Every member must have stopped every store, with the rows that it had `before`.
fn accept_gaps(storm: &mut Storm, before: &Model) {
    // The lake first, so that the others find in its archive at once what Kafka has lost.
    for sink in SINKS.iter().rev() {
        for member in &mut storm.members {
            member.wait_for_log(&format!("accept-gap --sink {}", sink.name));
            assert_eq!(member.metric("sparkify_retention_gap", &[("sink", sink.name)]), Some(1.0));
        }
        storm.pipeline.assert_store_matches(sink.store, before);
        storm.pipeline.consumer(&["accept-gap", "--yes", "--sink", sink.name]).succeed();
    }
    storm.has_lost_records = true;
}

fn resume_feed(storm: &Storm) {
    storm.feed.source().reconnect();
    storm.feed.source().is_flowing = true;
    storm.feed.surge();
    storm.feed.flush();
}
