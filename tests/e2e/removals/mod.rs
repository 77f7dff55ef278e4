//! `forget`, `retract`, `retain` and `removals`, on all three stores at once.

mod forget;
mod retain;
mod retract;

use serde_json::Value;
use sparkify_tests::{Model, Pipeline, Store};

const DAY_MS: i64 = 86_400_000;
const STORES: [Store; 3] = [Store::Postgres, Store::Cassandra, Store::Lake];

/// A pipeline with a lake, whose stores hold these records.
fn loaded(events: &[Value], songs: &[Value]) -> (Pipeline, Model) {
    let pipeline = Pipeline::new().with_lake_on_disk();
    pipeline.send_songs(songs);
    pipeline.send_events(events);
    pipeline.catch_up();
    (pipeline, Model::new(events, songs))
}

/// Runs a command that asks, agrees, and returns what it said.
#[track_caller]
fn order(pipeline: &Pipeline, arguments: &[&str]) -> String {
    pipeline.consumer(arguments).arg("--yes").succeed().stdout
}

#[track_caller]
fn json_of(pipeline: &Pipeline, arguments: &[&str], status: i32) -> Value {
    let finished = pipeline.consumer(arguments).args(["--format", "json"]).finish().expect_status(status);
    serde_json::from_str(&finished.stdout).unwrap()
}

/// One field of each store's findings.
fn of_each_store(report: &Value, pointer: &str) -> Vec<Value> {
    report["stores"].as_array().unwrap().iter().map(|store| store.pointer(pointer).unwrap().clone()).collect()
}

#[track_caller]
fn assert_all_match(pipeline: &Pipeline, model: &Model) {
    STORES.into_iter().for_each(|store| pipeline.assert_store_matches(store, model));
}

#[track_caller]
fn assert_says(text: &str, phrases: &[&str]) {
    phrases.iter().for_each(|phrase| assert!(text.contains(phrase), "{phrase:?} is not in:\n{text}"));
}

fn delete_topics(pipeline: &Pipeline, topics: &[&str]) {
    pipeline.kafka().delete_topics(&topics.iter().map(|topic| pipeline.name(topic)).collect::<Vec<_>>());
}
