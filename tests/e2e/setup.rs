//! Topics, the keyspace and the tables are made on demand, and those that exist are respected.

use serde_json::json;
use sparkify_tests::records::{lines, play};
use sparkify_tests::{Model, Pipeline};

const REPLICATION: &str = "SELECT replication FROM system_schema.keyspaces WHERE keyspace_name = '{ns}'";

fn replication(pipeline: &Pipeline) -> serde_json::Value {
    pipeline.cassandra().query(REPLICATION)[0][0].take()
}

#[test]
fn the_defaults_suit_a_cluster_of_one() {
    let pipeline = Pipeline::new();
    pipeline.catch_up();

    let kafka = pipeline.kafka();
    for topic in ["events", "songs", "dead-letters"].map(|topic| pipeline.name(topic)) {
        assert_eq!(kafka.replicas(&topic), [1; 6], "{topic}");
        assert_eq!(kafka.topic_setting(&topic, "retention.ms"), "-1", "{topic}");
    }
    let class = "org.apache.cassandra.locator.NetworkTopologyStrategy";
    assert_eq!(replication(&pipeline), json!({"class": class, "datacenter1": "1"}));
    pipeline.assert_stores_match(&Model::default());
}

#[test]
fn fewer_than_three_replicas_are_warned_of_at_every_start() {
    let pipeline = Pipeline::new();
    let topics = format!("topics have fewer than 3 replicas ({} has 1,", pipeline.name("events"));
    let keyspace = format!("keyspace {} has fewer than 3 replicas (1)", pipeline.namespace);
    for _new_then_existing in 0..2 {
        pipeline.consumer(&["--until-caught-up"]).succeed().expect_stderr(&topics).expect_stderr(&keyspace);
    }
    let log = pipeline.write("log.json", lines(&[play(1, 1, 0)]));
    pipeline.producer(&["--replay"]).arg(log).succeed().expect_stderr(&topics);
}

#[test]
fn more_replicas_than_servers_fails_with_the_cause() {
    for (flag, cause) in [("--replication-factor", "replication factor"), ("--cassandra-replication", "has 1 node")] {
        Pipeline::new().consumer(&["--sink", "cassandra", flag, "2"]).finish().expect_status(1).expect_stderr(cause);
    }
}

#[test]
fn existing_topics_and_keyspaces_are_used_as_they_are() {
    let pipeline = Pipeline::new();
    let (kafka, topic) = (pipeline.kafka(), pipeline.name("events"));
    kafka.create_topic(&topic, 2, &[("retention.ms", "3600000"), ("compression.type", "zstd")]);
    let simple = "{'class': 'SimpleStrategy', 'replication_factor': 1}";
    pipeline.cassandra().execute(&format!("CREATE KEYSPACE {{ns}} WITH replication = {simple}"));
    let before = replication(&pipeline);

    let events = [play(1, 1, 0), play(2, 1, 0)];
    pipeline.send_events(&events);
    pipeline.consumer(&["--until-caught-up", "--partitions", "5"]).succeed();

    pipeline.assert_stores_match(&Model::new(&events, &[]));
    assert_eq!(kafka.replicas(&topic).len(), 2);
    assert_eq!(kafka.topic_setting(&topic, "retention.ms"), "3600000");
    assert_eq!(replication(&pipeline), before);
}

#[test]
fn tables_of_a_later_release_are_refused_and_left_alone() {
    let pipeline = Pipeline::new();
    pipeline.catch_up();
    let (postgres, cassandra) = (pipeline.postgres(), pipeline.cassandra());
    let version = "SELECT version FROM {ns}.schema_version";
    assert_eq!([postgres.query(version), cassandra.query(version)], [[json!([2])], [json!([2])]]);

    let upgrade = "INSERT INTO {ns}.schema_version (version) VALUES (99)";
    postgres.execute(upgrade);
    cassandra.execute(upgrade);
    pipeline.send_events(&[play(1, 1, 0)]);
    for sink in ["postgres", "cassandra"] {
        pipeline.consumer(&["--sink", sink]).finish().expect_status(1).expect_stderr("version 99");
    }
    pipeline.assert_stores_match(&Model::default());
}
