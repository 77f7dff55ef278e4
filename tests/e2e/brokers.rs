//! Brokers that are old or managed. A relay makes the real one act like them.

use sparkify_tests::records::{lines, play};
use sparkify_tests::{Model, Pipeline, Program, Relay, Servers, Store};

fn relay(in_requests: Vec<(Vec<u8>, Vec<u8>)>, in_replies: Vec<(Vec<u8>, Vec<u8>)>) -> (Relay, Pipeline) {
    let relay = Relay::kafka(Servers::shared().kafka.parse().unwrap(), in_requests, in_replies);
    let pipeline = Pipeline::on(Servers { kafka: relay.address.to_string(), ..Servers::shared() });
    (relay, pipeline)
}

/// The broker gets these settings' names in capitals, and refuses them as unknown.
fn refusing(keys: &[&str]) -> (Relay, Pipeline) {
    relay(keys.iter().map(|&key| (key.into(), key.to_uppercase().into())).collect(), Vec::new())
}

fn both_binaries(pipeline: &Pipeline) -> [Program; 2] {
    let log = pipeline.write("log.json", lines(&[play(1, 1, 0)]));
    [pipeline.producer(&["--replay"]).arg(log), pipeline.consumer(&["--until-caught-up", "--sink", "postgres"])]
}

#[test]
fn a_broker_without_topic_ids_is_refused() {
    // The broker lists each request's number, lowest version and highest. Metadata, number 3, has ids from version 10.
    let metadata_up_to = |version| vec![0, 3, 0, 0, 0, version, 0];
    let (_relay, pipeline) = relay(Vec::new(), vec![(metadata_up_to(13), metadata_up_to(9))]);
    // The first creates the topics, and the second finds them.
    for program in both_binaries(&pipeline) {
        let refused = program.finish().expect_status(1).expect_stderr("the broker gives no id for topic");
        assert!(!refused.stderr.contains("waiting"), "{}", refused.stderr);
    }
    assert_eq!(pipeline.kafka().read(&pipeline.name("events")), []);
}

#[test]
fn topics_are_made_without_settings_that_can_be_spared_and_still_dropped() {
    let (_relay, pipeline) = refusing(&["delete.retention.ms", "min.insync.replicas"]);
    let [producer, consumer] = both_binaries(&pipeline);
    let sent = producer.succeed().expect_stderr("delete.retention.ms=86400001 (Unknown topic config name");
    sent.expect_stderr("min.insync.replicas=2 (Unknown topic config name");
    consumer.succeed();
    pipeline.assert_store_matches(Store::Postgres, &Model::new(&[play(1, 1, 0)], &[]));
    let (kafka, topic) = (pipeline.kafka(), pipeline.name("events"));
    assert_eq!(kafka.topic_setting(&topic, "retention.ms"), "-1");
    assert_eq!(kafka.topic_setting(&topic, "message.timestamp.type"), "LogAppendTime");

    pipeline.consumer(&["drop", "--yes"]).succeed();
    sparkify_tests::wait_until("the topic to go", || kafka.replicas(&topic).is_empty());
}

#[test]
fn a_refused_setting_that_keeps_records_safe_stops_both_binaries() {
    let (_relay, pipeline) = refusing(&["message.timestamp.type"]);
    for program in both_binaries(&pipeline) {
        let refused = program.finish().expect_status(1).expect_stderr("message.timestamp.type=LogAppendTime");
        let refused = refused.expect_stderr("Unknown topic config name: MESSAGE.TIMESTAMP.TYPE");
        assert!(!refused.stderr.contains("waiting"), "{}", refused.stderr);
    }
    assert!(pipeline.kafka().replicas(&pipeline.name("events")).is_empty());
}
