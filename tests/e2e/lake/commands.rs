//! The operator's commands on a lake, and the settings that it refuses.

use serde_json::json;
use sparkify_tests::{Pipeline, Store};

use super::{catch_up, consumer, filled, json_of, on_disk, on_s3};

fn damage_is_named_and_repaired(pipeline: &Pipeline) {
    let (model, lake) = (filled(pipeline), pipeline.lake());
    lake.overwrite("users", "SELECT * REPLACE (if(user_id = 3, 'gold', level) AS level) FROM {users}");
    lake.overwrite("artists", "FROM {artists} UNION ALL BY NAME SELECT 'stray' AS artist_id");
    lake.overwrite("songplays", "FROM {songplays} UNION ALL FROM {songplays} WHERE session_id = 30");
    lake.overwrite("staging_events", "FROM {staging_events} WHERE sessionId <> 30");
    for table in ["time", "staging_songs"] {
        lake.delete(&lake.table(table).files[0]);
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

    let unreadable = lake.table("users").files.remove(0);
    lake.put(&unreadable, "not Parquet");
    consumer(pipeline, &["verify"]).finish().expect_status(1).expect_stderr(unreadable.rsplit('/').next().unwrap());
    consumer(pipeline, &["verify", "--repair"]).succeed();
    pipeline.assert_store_matches(Store::Lake, &model);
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

    lake.delete_folder("delta/songplays");
    assert_eq!(json_of(pipeline, "status", 0)["lag"], 509);
    lake.delete("_state.json");
    catch_up(pipeline);
    is_whole();

    lake.put(&lake.table("users").files[0], "not Parquet");
    consumer(pipeline, &["rebuild", "--yes"]).succeed();
    is_whole();

    let mine = ["delta/users/mine.parquet", "notes.txt"];
    mine.iter().for_each(|name| lake.put(name, "not ours"));
    assert!(consumer(pipeline, &["drop", "--yes"]).succeed().stdout.contains("table staging_songs in the lake at"));
    assert_eq!(lake.files(""), mine);

    lake.delete_folder("");
    lake.overwrite("users", "SELECT 'of another job' AS note");
    let theirs = lake.files("");
    for command in [&["--until-caught-up"][..], &["rebuild", "--yes"]] {
        consumer(pipeline, command).finish().expect_status(1).expect_stderr("not ours (users)");
    }
    consumer(pipeline, &["drop", "--yes"]).finish();
    assert_eq!(lake.files(""), theirs);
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
