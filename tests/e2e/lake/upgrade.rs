//! A lake of format 1, written by the released consumer, becomes Delta tables.

use serde_json::{Value, json};
use sparkify_tests::records::{jumble, song, with};
use sparkify_tests::{Model, Pipeline, Record, Store, Table, difference, wait_until};

use super::{BRIEF_SESSION, catch_up, consumer, on_disk, on_s3, send};

const RELEASED_RUN: &[&str] = &["--sink", "lake", "--until-caught-up"];

/// Has the released consumer store repeats, corrections, late and replaced songs, and then empties Kafka.
fn released_lake(pipeline: &Pipeline) -> Model {
    let mut model = Model::default();
    send(pipeline, &mut model, &jumble(5, 600, 20), &(0..10).map(song).collect::<Vec<_>>());
    // It leaves an offset that has no row in staging.
    pipeline.send("events", [Record::unkeyed("not json")]);
    pipeline.released_consumer(RELEASED_RUN).finish().expect_status(3);
    let songs: Vec<_> = (10..15).map(song).chain([with(song(1), json!({"title": "Another"}))]).collect();
    send(pipeline, &mut model, &jumble(6, 600, 20), &songs);
    pipeline.released_consumer(RELEASED_RUN).succeed();
    ["events", "songs"].iter().for_each(|topic| pipeline.kafka().expire(&pipeline.name(topic)));
    model
}

/// Staging did not keep the records' text, so the archive is right if its records call for the model's rows.
#[track_caller]
fn assert_is_whole(pipeline: &Pipeline, model: &Model) {
    let lake = pipeline.lake();
    let archived = lake.query("SELECT value FROM {archive} ORDER BY topic, partition, \"offset\"");
    let records = archived.iter().map(|row| serde_json::from_str::<Value>(row[0].as_str().unwrap()).unwrap());
    let (songs, events): (Vec<_>, Vec<_>) = records.partition(|record| record.get("song_id").is_some());
    let from_archive = Model::new(&events, &songs);
    for &table in Store::Lake.tables().iter().filter(|&&table| table != Table::Archive) {
        let expected = model.rows(table);
        difference(table, &expected, &lake.try_rows(table).unwrap()).unwrap();
        difference(table, &expected, &from_archive.rows(table)).expect("the archive's records");
    }
    let mut old_files = lake.files("");
    old_files.retain(|name| name.ends_with(".parquet") && !name.starts_with("delta/"));
    assert!(old_files.is_empty(), "a reader of the old paths would get stale rows from {old_files:?}");
}

#[test]
fn on_disk_a_released_lake_is_migrated_whole_without_kafka_and_goes_on() {
    let pipeline = on_disk();
    let mut model = released_lake(&pipeline);
    catch_up(&pipeline);
    assert_is_whole(&pipeline, &model);

    let files = pipeline.lake().files("");
    pipeline.released_consumer(RELEASED_RUN).finish().expect_status(1).expect_stderr("schema version 2");
    assert_eq!(pipeline.lake().files(""), files);

    send(&pipeline, &mut model, &jumble(7, 300, 20), &(15..20).map(song).collect::<Vec<_>>());
    catch_up(&pipeline);
    assert_is_whole(&pipeline, &model);
    consumer(&pipeline, &["verify"]).succeed();
}

#[test]
fn on_s3_a_migration_survives_kills_of_the_old_writer_and_of_the_new() {
    let pipeline = on_s3();
    let (mut model, lake) = (released_lake(&pipeline), pipeline.lake());
    // As after a kill between the old writer's files and its position.
    let position = lake.get("_state.json");
    send(&pipeline, &mut model, &jumble(7, 300, 20), &[song(16)]);
    pipeline.released_consumer(RELEASED_RUN).succeed();
    lake.put("_state.json", position);

    let old_files = || lake.files("").iter().filter(|name| !name.starts_with("delta/")).count();
    let at_first = old_files();
    let moments: [&dyn Fn() -> bool; 3] =
        [&|| !lake.files("delta").is_empty(), &|| lake.files("delta").len() > 10, &|| old_files() < at_first];
    for has_come in moments {
        let running = consumer(&pipeline, &BRIEF_SESSION).spawn();
        wait_until("the migration to go on", has_come);
        drop(running);
    }
    catch_up(&pipeline);
    assert_is_whole(&pipeline, &model);
}
