//! With `--lake`, the archive stands in for the records that Kafka has dropped.

use serde_json::{Value, json};
use sparkify_tests::records::{jumble, keyed, play, song, with};
use sparkify_tests::{Model, Pipeline, Record, Store, wait_until};

const TOPICS: [&str; 2] = ["events", "songs"];

/// Sends plays that repeat and correct those of other rounds, and songs that come late or replace others. The lake
/// alone stores them.
fn archive_a_round(pipeline: &Pipeline, model: &mut Model, round: i64) {
    let replaced = with(song(round), json!({"artist_id": format!("AR{round}"), "title": format!("Take {round}")}));
    let (events, songs) = (jumble(round as u64, 400, 12), [song(4 + round), song(8 + round), replaced]);
    pipeline.send_events(&events);
    pipeline.send("events", [Record::unkeyed("not JSON")]);
    pipeline.send_songs(&songs);
    pipeline.consumer(&["--until-caught-up", "--sink", "lake"]).finish().expect_caught_up();
    model.add_events(&events);
    model.add_songs(&songs);
}

fn expire(pipeline: &Pipeline) {
    TOPICS.iter().for_each(|topic| pipeline.kafka().expire(&pipeline.name(topic)));
}

/// The new events topic has other partitions, so users move.
fn remake(pipeline: &Pipeline, partitions: i32) {
    pipeline.kafka().delete_topics(&TOPICS.map(|topic| pipeline.name(topic)));
    pipeline.kafka().create_topic(&pipeline.name("events"), partitions, &[]);
}

fn assert_all_is_right_and_proved(pipeline: &Pipeline, model: &Model) {
    pipeline.assert_stores_match(model);
    pipeline.assert_store_matches(Store::Lake, model);
    let report: Value =
        serde_json::from_str(&pipeline.consumer(&["verify", "--format", "json"]).succeed().stdout).unwrap();
    for store in report["stores"].as_array().unwrap() {
        assert_eq!((&store["not_checked"], &store["coverage"]["rows_unproved"]), (&json!([]), &json!(0)));
    }
}

#[test]
fn new_stores_fill_from_trimmed_and_deleted_topics_and_can_be_repaired_and_rebuilt() {
    let (pipeline, mut model) = (Pipeline::new().with_lake_on_disk(), Model::default());
    archive_a_round(&pipeline, &mut model, 0);
    remake(&pipeline, 2);
    archive_a_round(&pipeline, &mut model, 1);
    remake(&pipeline, 4);
    archive_a_round(&pipeline, &mut model, 2);
    expire(&pipeline);
    archive_a_round(&pipeline, &mut model, 3);

    // Two members, so that one has to wait while the other reads the earlier topics.
    for consumer in [(); 2].map(|()| pipeline.consumer(&["--until-caught-up"]).spawn()) {
        consumer.finish().expect_caught_up();
    }
    assert_all_is_right_and_proved(&pipeline, &model);
    pipeline.consumer(&["verify", "--sink", "postgres"]).env_remove("SPARKIFY_LAKE").finish().expect_status(4);

    pipeline.postgres().execute("UPDATE {ns}.songplays SET level = 'gold'; INSERT INTO {ns}.users VALUES (-1)");
    pipeline.cassandra().execute("DELETE FROM {ns}.session_library WHERE sessionid = 3");
    pipeline.lake().overwrite("users", "FROM {users} WHERE user_id <> 1");
    assert_eq!(pipeline.consumer(&["verify"]).finish().expect_status(1).stdout.matches(": differs").count(), 3);
    pipeline.consumer(&["verify", "--repair"]).succeed();
    assert_all_is_right_and_proved(&pipeline, &model);

    pipeline.consumer(&["rebuild", "--sink", "postgres,cassandra,lake", "--yes"]).succeed();
    assert_all_is_right_and_proved(&pipeline, &model);
}

#[test]
fn a_store_that_went_on_without_the_archive_is_made_whole_by_it() {
    let (pipeline, mut model) = (Pipeline::new().with_lake_on_disk(), Model::default());
    let postgres = |arguments: &[&str]| pipeline.consumer(arguments).args(["--sink", "postgres"]);
    let without_lake = |arguments: &[&str]| postgres(arguments).env_remove("SPARKIFY_LAKE").finish();
    archive_a_round(&pipeline, &mut model, 0);
    remake(&pipeline, 2);
    archive_a_round(&pipeline, &mut model, 1);
    without_lake(&["--until-caught-up"]).expect_caught_up();
    postgres(&["--until-caught-up"]).finish().expect_caught_up();
    pipeline.assert_store_matches(Store::Postgres, &model);

    archive_a_round(&pipeline, &mut model, 2);
    expire(&pipeline);
    without_lake(&["--until-caught-up"]).expect_status(1).expect_stderr("retention removed");
    without_lake(&["accept-gap", "--yes"]).expect_status(0);
    postgres(&["verify"]).finish().expect_status(1);
    postgres(&["verify", "--repair"]).succeed();
    pipeline.assert_store_matches(Store::Postgres, &model);
}

#[test]
fn a_gap_is_only_what_neither_has_and_the_records_on_both_sides_of_it_are_stored() {
    let (pipeline, mut model) = (Pipeline::new().with_lake_on_disk(), Model::default());
    let run = |sink, arguments: &[&str]| pipeline.consumer(arguments).args(["--sink", sink]).finish();
    archive_a_round(&pipeline, &mut model, 0);
    pipeline.send_events(&[play(1, 40, 0)]);
    expire(&pipeline);
    run("lake", &["accept-gap", "--yes"]).expect_status(0);
    archive_a_round(&pipeline, &mut model, 1);
    expire(&pipeline);

    let stopped = run("postgres", &["--until-caught-up"]).expect_status(1).stderr;
    assert_eq!(stopped.matches("retention removed").count(), 1, "{stopped}");
    run("postgres", &["accept-gap", "--yes"]).expect_status(0);
    run("postgres", &["--until-caught-up"]).expect_status(0);
    pipeline.assert_store_matches(Store::Postgres, &model);
    assert!(run("postgres", &["verify"]).expect_status(4).stdout.contains("records that are gone: 1 of "));
}

#[test]
fn damage_to_the_archive_is_reported_and_nothing_is_emptied_or_skipped_for_it() {
    let (pipeline, mut model) = (Pipeline::new().with_lake_on_disk(), Model::default());
    let run = |sink, arguments: &[&str]| pipeline.consumer(arguments).args(["--sink", sink]).finish();
    archive_a_round(&pipeline, &mut model, 0);
    run("postgres", &["--until-caught-up"]).expect_caught_up();
    expire(&pipeline);
    let lake = pipeline.lake();
    for file in lake.table("archive").files {
        let mut content = lake.get(&file);
        content[100] ^= 1;
        lake.put(&file, content);
    }

    run("postgres", &["verify"]).expect_status(1).expect_stderr("archive");
    run("postgres", &["rebuild", "--yes"]).expect_status(1).expect_stderr("archive");
    pipeline.assert_store_matches(Store::Postgres, &model);
    run("cassandra", &["--until-caught-up", "--give-up-after", "2s"]).expect_status(1).expect_stderr("archive");
}

#[test]
fn a_lake_that_is_down_holds_up_no_store_but_is_no_reason_to_call_records_lost() {
    let pipeline = Pipeline::new();
    let not_a_folder = pipeline.write("file", "");
    let run =
        |arguments: &[&str]| pipeline.consumer(arguments).args(["--sink", "postgres", "--lake"]).arg(&not_a_folder);
    let events = [play(1, 1, 0)];
    pipeline.send_events(&events);
    run(&["--until-caught-up", "--give-up-after", "2s"]).finish().expect_status(1).expect_stderr("the archive of");
    pipeline.assert_store_matches(Store::Postgres, &Model::new(&events, &[]));

    pipeline.send_events(&events);
    pipeline.kafka().expire(&pipeline.name("events"));
    let status = run(&["status"]).finish().expect_status(1).stdout;
    assert!(status.contains("the archive of") && !status.contains("accept-gap"), "{status}");
}

#[test]
fn records_that_wait_unarchived_for_half_the_retention_are_counted() {
    let pipeline = Pipeline::new();
    pipeline.kafka().create_topic(&pipeline.name("events"), 1, &[("retention.ms", "3600000")]);
    let aged = |item, minutes: i64| {
        let timestamp_ms = jiff::Timestamp::now().as_millisecond() - minutes * 60_000;
        Record { timestamp_ms, ..keyed(&play(1, 1, item), "userId") }
    };
    pipeline.send("events", [aged(0, 50), aged(1, 40), aged(2, 20)]);
    // Nothing listens there, so the lake stores nothing.
    let endpoint = format!("http://127.0.0.1:{}", xtask::ports::free().unwrap());
    let consumer =
        pipeline.consumer(&["--sink", "lake", "--lake", "s3://bucket/lake"]).env("AWS_ENDPOINT_URL", endpoint);
    let mut consumer = consumer.spawn();
    wait_until("two old records", || consumer.metric("sparkify_records_near_expiry", &[]) == Some(2.0));
}

#[test]
fn a_repair_asks_before_it_undoes_what_may_be_a_correction_that_the_archive_missed() {
    let pipeline = Pipeline::new().with_lake_on_disk();
    let run = |sink, arguments: &[&str]| pipeline.consumer(arguments).args(["--sink", sink]).finish();
    let versions = [play(1, 1, 0), with(play(1, 1, 0), json!({"level": "paid"}))];
    for (version, sinks) in versions.iter().zip(["postgres,lake", "postgres"]) {
        pipeline.send_events(std::slice::from_ref(version));
        run(sinks, &["--until-caught-up"]).expect_status(0);
    }
    expire(&pipeline);
    assert!(run("postgres", &["verify", "--repair"]).expect_status(1).stdout.contains("add --yes"));
    pipeline.assert_store_matches(Store::Postgres, &Model::new(&versions, &[]));
    run("postgres", &["verify", "--repair", "--yes"]).expect_status(4);
    pipeline.assert_store_matches(Store::Postgres, &Model::new(&versions[..1], &[]));
}

#[test]
fn an_archive_that_has_lost_its_log_is_left_alone_and_one_made_from_staging_has_every_song_and_correction() {
    let (pipeline, mut model) = (Pipeline::new().with_lake_on_disk(), Model::default());
    let run = |sink, arguments: &[&str]| {
        pipeline.consumer(arguments).args(["--sink", sink, "--give-up-after", "1s"]).finish()
    };
    // The later topic has the older events, so their times would give the wrong order.
    let (first, correction) = ([play(1, 1, 0), play(1, 9, 0)], [with(play(1, 1, 0), json!({"level": "paid"}))]);
    for (events, songs) in [(&first[..], vec![with(song(0), json!({"duration": null}))]), (&correction[..], vec![])] {
        pipeline.send_events(events);
        pipeline.send_songs(&songs);
        run("lake", &["--until-caught-up"]).expect_status(0);
        model.add_events(events);
        model.add_songs(&songs);
        remake(&pipeline, 1);
    }
    let lake = pipeline.lake();
    lake.delete_folder("delta/archive/_delta_log");
    run("lake", &["--until-caught-up"]).expect_status(1).expect_stderr("_delta_log is gone");

    lake.delete_folder("delta/archive");
    run("postgres", &["--until-caught-up"]).expect_status(1).expect_stderr("run the lake's consumer");
    run("lake", &["--until-caught-up"]).expect_status(0);
    run("postgres", &["--until-caught-up"]).expect_status(0);
    pipeline.assert_store_matches(Store::Postgres, &model);
}
