//! The lake, on disk and on S3, as Delta readers that share no code with us see it.

mod commands;
mod conditions;
mod files;
mod readers;
mod removals;
mod tables;
mod upgrade;
mod warehouse;
mod writers;

use serde_json::Value;
use sparkify_tests::records::{jumble, play, song};
use sparkify_tests::{Model, Pipeline, Program, Servers, Store};

/// So that a killed consumer's successor need not wait long for its partitions.
const BRIEF_SESSION: [&str; 4] = ["-X", "session.timeout.ms=1000", "-X", "heartbeat.interval.ms=200"];

fn on_disk() -> Pipeline {
    Pipeline::new().with_lake_on_disk()
}

fn on_s3() -> Pipeline {
    Pipeline::new().with_lake_on_s3(Servers::shared_s3())
}

fn table_names() -> impl Iterator<Item = &'static str> {
    Store::Lake.tables().iter().map(|table| table.name())
}

fn consumer(pipeline: &Pipeline, arguments: &[&str]) -> Program {
    pipeline.consumer(&["--sink", "lake"]).args(arguments)
}

#[track_caller]
fn catch_up(pipeline: &Pipeline) {
    consumer(pipeline, &["--until-caught-up"]).succeed();
}

/// Sends records to Kafka and to the model.
fn send(pipeline: &Pipeline, model: &mut Model, events: &[Value], songs: &[Value]) {
    pipeline.send_songs(songs);
    pipeline.send_events(events);
    model.add_songs(songs);
    model.add_events(events);
}

/// Stores 501 events and 8 songs.
fn filled(pipeline: &Pipeline) -> Model {
    let (mut model, mut events) = (Model::default(), jumble(3, 500, 10));
    events.push(play(1, 30, 0));
    send(pipeline, &mut model, &events, &(0..8).map(song).collect::<Vec<_>>());
    catch_up(pipeline);
    model
}

/// The lake's entry in a command's JSON.
#[track_caller]
fn json_of(pipeline: &Pipeline, command: &str, status: i32) -> Value {
    let finished = consumer(pipeline, &[command, "--format", "json"]).finish().expect_status(status);
    serde_json::from_str::<Value>(&finished.stdout).unwrap()["stores"][0].take()
}
