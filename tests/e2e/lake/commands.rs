//! The operator's commands on a lake, and the settings that it refuses.

use serde_json::{Value, json};
use sparkify_tests::records::{jumble, play, song};
use sparkify_tests::{Model, Pipeline, Store};

use super::{catch_up, consumer, on_disk, on_s3};

fn filled(pipeline: &Pipeline) -> Model {
    let (mut events, songs) = (jumble(3, 500, 10), (0..8).map(song).collect::<Vec<_>>());
    events.push(play(1, 30, 0));
    pipeline.send_songs(&songs);
    pipeline.send_events(&events);
    catch_up(pipeline);
    Model::new(&events, &songs)
}

fn json_of(pipeline: &Pipeline, command: &str, status: i32) -> Value {
    let finished = consumer(pipeline, &[command, "--format", "json"]).finish().expect_status(status);
    serde_json::from_str::<Value>(&finished.stdout).unwrap()["stores"][0].take()
}

fn damage_is_named_and_repaired(pipeline: &Pipeline) {
    let (model, lake) = (filled(pipeline), pipeline.lake());
    let edit = |name: &str, query: &str| {
        let edited = pipeline.folder().join("edited.parquet");
        lake.query(&format!(
            "COPY ({}) TO '{}'; SELECT 1",
            query.replace("{}", &format!("'{name}'")),
            edited.display()
        ));
        lake.put(name, std::fs::read(edited).unwrap());
    };
    edit("users/part-00000.parquet", "SELECT * REPLACE (if(user_id = 3, 'gold', level) AS level) FROM {}");
    edit("artists/part-00000.parquet", "FROM {} UNION ALL BY NAME SELECT 'stray' AS artist_id");
    lake.put("songplays/date=2018-11-09/copy.parquet", lake.get("songplays/date=2018-11-02/part-00000.parquet"));
    for name in ["time/date=2018-11-01", "staging_events/date=2018-11-02", "staging_songs"] {
        lake.delete(&format!("{name}/part-00000.parquet"));
    }

    let report = json_of(pipeline, "verify", 1);
    let mut found: Vec<_> =
        report["differences"].as_array().unwrap().iter().map(|it| [&it["table"], &it["problem"]]).collect();
    found.dedup();
    let expected = json!([
        ["artists", "extra"],
        ["songplays", "different"],
        ["staging_events", "missing"],
        ["staging_songs", "missing"],
        ["time", "missing"],
        ["users", "different"],
    ]);
    assert_eq!(json!(found), expected);
    assert!(report["faults"].to_string().contains("songplays.start_time is in time"), "{report}");
    consumer(pipeline, &["verify", "--repair"]).succeed();
    pipeline.assert_store_matches(Store::Lake, &model);

    lake.put("users/part-00000.parquet", "not Parquet");
    consumer(pipeline, &["verify"]).finish().expect_status(1).expect_stderr("cannot read users/part-00000.parquet");
}

#[test]
fn on_disk_damage_is_named_and_repaired() {
    damage_is_named_and_repaired(&on_disk());
}

#[test]
fn on_s3_damage_is_named_and_repaired() {
    damage_is_named_and_repaired(&on_s3());
}

fn is_refilled_rebuilt_and_dropped(pipeline: &Pipeline) {
    let (model, lake) = (filled(pipeline), pipeline.lake());
    let status = json_of(pipeline, "status", 0);
    assert_eq!(
        json!([status["position"], status["lag"], status["newest_event"]]),
        json!([509, 0, "2018-11-02T06:00:00.001Z"])
    );
    let is_whole = || pipeline.assert_store_matches(Store::Lake, &model);

    lake.delete_folder("songplays");
    assert_eq!(json_of(pipeline, "status", 0)["lag"], 509);
    // All that a write can leave if the lake is deleted under it.
    ["_state.json", "time/_table"].iter().for_each(|name| lake.delete(name));
    catch_up(pipeline);
    is_whole();

    lake.put("users/part-00000.parquet", "not Parquet");
    consumer(pipeline, &["rebuild", "--yes"]).succeed();
    is_whole();

    let mine = ["notes.txt", "users/mine.parquet"];
    mine.iter().for_each(|name| lake.put(name, "not ours"));
    consumer(pipeline, &["rebuild", "--yes"]).finish().expect_status(1).expect_stderr("users/mine.parquet is not ours");
    // As after another job has overwritten the table.
    lake.delete("users/_table");
    consumer(pipeline, &["--until-caught-up"]).finish().expect_status(1).expect_stderr("not ours (users)");
    lake.put("users/_table", "");
    assert!(consumer(pipeline, &["drop", "--yes"]).succeed().stdout.contains("table staging_songs in the lake at"));
    assert_eq!(lake.files(""), mine);
    consumer(pipeline, &["--until-caught-up"]).finish().expect_status(1).expect_stderr("not ours (users)");
    assert_eq!(lake.files(""), mine);
}

#[test]
fn on_disk_a_lake_is_refilled_rebuilt_and_dropped() {
    is_refilled_rebuilt_and_dropped(&on_disk());
}

#[test]
fn on_s3_a_lake_is_refilled_rebuilt_and_dropped() {
    is_refilled_rebuilt_and_dropped(&on_s3());
}

#[test]
fn a_wrong_place_or_key_fails_at_once_with_the_cause() {
    let pipeline = on_s3();
    let run = || consumer(&pipeline, &["--until-caught-up"]);
    run().env_remove("SPARKIFY_LAKE").finish().expect_status(2).expect_stderr("--lake is not set");
    run().args(["--lake", "gs://bucket"]).finish().expect_status(2).expect_stderr("unknown scheme");
    run().arg("--lake").arg(pipeline.write("file", "")).finish().expect_status(1).expect_stderr("is not a folder");
    run().args(["--lake", "s3://absent/lake"]).finish().expect_status(1).expect_stderr("no such bucket");
    let refused = run().env("AWS_SECRET_ACCESS_KEY", "hunter2").finish().expect_status(1);
    assert!(!refused.expect_stderr("access was refused").stderr.contains("hunter2"));
}
