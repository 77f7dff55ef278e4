//! A wrong clock in an app, a producer or a server does no lasting harm.

use jiff::Timestamp;
use serde_json::{Value, json};
use sparkify_tests::records::{keyed, play, with};
use sparkify_tests::{Model, Pipeline, Record, Store, Table};

const MINUTE_MS: i64 = 60_000;
const YEAR_2093_MS: i64 = 3_881_520_000_000;

fn now_ms() -> i64 {
    Timestamp::now().as_millisecond()
}

fn dated(item: i64, ts: i64, level: &str) -> Value {
    with(play(1, 1, item), json!({"ts": ts, "level": level}))
}

/// Postgres has the rule in SQL, and the lake and `verify` have it in Rust. This holds them together.
#[test]
fn a_play_dated_far_ahead_is_its_users_newest_only_until_they_play_again() {
    let pipeline = Pipeline::new().with_lake_on_disk();
    let store = |play: Value, level: &str| {
        pipeline.send_events(&[play]);
        pipeline.consumer(&["--until-caught-up", "--sink", "postgres,lake"]).succeed();
        assert_eq!(pipeline.rows(Table::Users)[0][4], level);
        pipeline.consumer(&["verify", "--sink", "postgres,lake"]).succeed();
    };
    store(dated(0, YEAR_2093_MS, "ahead"), "ahead");
    store(dated(1, now_ms() - 10 * MINUTE_MS, "earlier"), "ahead");
    store(dated(2, now_ms() + MINUTE_MS, "later"), "later");

    assert!(pipeline.rows(Table::Songplays).iter().any(|row| row[0] == YEAR_2093_MS), "it is stored as given");
    assert!(!pipeline.consumer(&["status", "--sink", "postgres"]).succeed().stdout.contains("2093"));
}

#[test]
fn in_cassandra_a_record_stamped_ahead_spoils_no_write_time_and_no_repair() {
    let pipeline = Pipeline::new();
    let run = |arguments: &[&str]| pipeline.consumer(arguments).args(["--sink", "cassandra"]).finish();
    let stamped = |item, minutes_ahead: f64| {
        let timestamp_ms = now_ms() + (minutes_ahead * MINUTE_MS as f64) as i64;
        Record { timestamp_ms, ..keyed(&play(1, 1, item), "userId") }
    };
    pipeline.send("events", [stamped(0, 50.0), stamped(1, 0.0)]);
    run(&["--until-caught-up"]).expect_status(0);
    let cassandra = pipeline.cassandra();
    let write_times = || {
        let times = cassandra.query("SELECT WRITETIME(song) FROM {ns}.session_library");
        times.iter().map(|row| row[0].as_i64().unwrap()).max().unwrap()
    };
    assert!(write_times() <= now_ms() * 1000);

    // A small lead is believed, so the repair has to outrank it, and the next record the repair.
    pipeline.send("events", [stamped(2, 0.9)]);
    run(&["--until-caught-up"]).expect_status(0);
    cassandra
        .execute(&format!("DELETE FROM {{ns}}.session_library USING TIMESTAMP {} WHERE sessionid = 1", write_times()));
    run(&["verify"]).expect_status(1);
    run(&["verify", "--repair"]).expect_status(0);
    let correction = with(play(1, 1, 2), json!({"artist": "Another"}));
    pipeline.send_events(std::slice::from_ref(&correction));
    run(&["--until-caught-up"]).expect_status(0);
    pipeline.assert_store_matches(Store::Cassandra, &Model::new(&[play(1, 1, 0), play(1, 1, 1), correction], &[]));
}

#[test]
fn cassandras_position_moves_on_from_one_that_a_node_with_a_fast_clock_wrote() {
    let pipeline = Pipeline::new();
    let catch_up = || pipeline.consumer(&["--until-caught-up", "--sink", "cassandra"]).succeed().stdout;
    pipeline.send_events(&[play(1, 1, 0)]);
    catch_up();
    let cassandra = pipeline.cassandra();
    let position = cassandra.query("SELECT JSON * FROM {ns}.positions").remove(0);
    let (row, in_an_hour) = (position[0].as_str().unwrap(), (now_ms() + 60 * MINUTE_MS) * 1000);
    cassandra.execute(&format!("INSERT INTO {{ns}}.positions JSON '{row}' USING TIMESTAMP {in_an_hour}"));

    pipeline.send_events(&[play(1, 1, 1)]);
    catch_up();
    assert_eq!(cassandra.query("SELECT next_offset FROM {ns}.positions"), [json!([2])]);
}
