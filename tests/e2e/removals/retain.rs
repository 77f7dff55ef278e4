//! Each store, and Kafka, keeps events for a time of its own.

use jiff::Timestamp;
use serde_json::{Value, json};
use sparkify_tests::records::{play, song, with};
use sparkify_tests::{Model, Pipeline, Store};

use super::{DAY_MS, assert_all_match, assert_says, json_of, loaded, of_each_store, order};

fn days_ago(days: i64) -> i64 {
    Timestamp::now().as_millisecond() - days * DAY_MS
}

/// User 1 has a play of each age, and each age has a user of its own too.
fn plays_aged(ages: &[i64]) -> Vec<Value> {
    let aged = |user, days| with(play(user, days, days % 3), json!({"ts": days_ago(days)}));
    ages.iter().flat_map(|&days| [aged(1, days), aged(1 + days, days)]).collect()
}

fn keeping(days: i64, model: &Model) -> Model {
    let mut model = model.clone();
    model.expire_before(days_ago(days));
    model
}

#[test]
fn a_shorter_retention_reaches_stored_rows_and_a_longer_one_brings_them_back_by_rebuild() {
    let events = plays_aged(&[500, 200, 10]);
    let (pipeline, mut model) = loaded(&events, &[song(0), song(1)]);
    let said = order(&pipeline, &["retain", "postgres=13months", "cassandra=90days", "lake=forever"]);
    assert_says(&said, &["2 plays in postgres", "4 plays in cassandra", "lake keeps events for ever"]);
    pipeline.consumer(&["verify"]).finish().expect_status(1);

    pipeline.send_events(&events);
    model.add_events(&events);
    pipeline.catch_up();
    pipeline.assert_store_matches(Store::Postgres, &keeping(400, &model));
    pipeline.assert_store_matches(Store::Cassandra, &keeping(90, &model));
    pipeline.assert_store_matches(Store::Lake, &model);
    assert_eq!(of_each_store(&json_of(&pipeline, &["verify", "--repair"], 0), "/topics/events/removed"), [4, 8, 0]);

    pipeline.kafka().expire(&pipeline.name("events"));
    // Only the lake has this user, and only the lake can say what it would lose.
    let asked = pipeline.consumer(&["forget", "--user", "501"]).finish().expect_status(1);
    assert_says(&asked.stdout, &["user 501: 1 play in lake"]);
    let uncounted = pipeline.consumer(&["retain", "lake=1day", "--yes"]).env_remove("SPARKIFY_LAKE").finish();
    uncounted.expect_status(1).expect_stderr("name it with --lake");

    let said = order(&pipeline, &["retain", "postgres=forever", "cassandra=2years"]);
    assert_says(&said, &["`consumer rebuild --sink postgres` brings back", "--sink cassandra` brings back"]);
    pipeline.consumer(&["rebuild", "--sink", "postgres,cassandra", "--yes"]).succeed();
    assert_all_match(&pipeline, &model);
    pipeline.consumer(&["verify"]).succeed();
}

#[test]
fn a_play_within_a_day_past_the_horizon_may_be_there_or_not() {
    let hours_ago = |user, hours: i64| with(play(user, 1, 0), json!({"ts": days_ago(0) - hours * 3_600_000}));
    let (pipeline, _) = loaded(&[hours_ago(1, 1), hours_ago(2, 49), hours_ago(3, 71)], &[]);
    order(&pipeline, &["retain", "postgres=2days", "cassandra=2days", "lake=2days"]);
    let report = json_of(&pipeline, &["verify"], 0);
    assert_eq!(of_each_store(&report, "/tables/0/unchecked"), [2; 3]);
    pipeline.catch_up();
    assert_eq!(of_each_store(&json_of(&pipeline, &["verify"], 0), "/tables/0/right"), [1; 3]);
}

#[test]
fn what_the_lakes_retention_took_is_lost_only_to_a_store_that_keeps_longer() {
    let (pipeline, model) = loaded(&plays_aged(&[200, 10]), &[]);
    order(&pipeline, &["retain", "lake=100days", "cassandra=90days"]);
    pipeline.catch_up();
    pipeline.assert_store_matches(Store::Lake, &keeping(100, &model));
    pipeline.consumer(&["verify"]).succeed();

    pipeline.kafka().expire(&pipeline.name("events"));
    let report = json_of(&pipeline, &["verify", "--repair"], 4);
    assert_eq!(of_each_store(&report, "/result"), ["unproved", "proved", "proved"]);
    pipeline.assert_store_matches(Store::Postgres, &model);

    order(&pipeline, &["drop", "--sink", "postgres,cassandra"]);
    let stopped = pipeline.consumer(&["--until-caught-up"]).finish().expect_status(1);
    stopped.expect_stderr("the lake's retention removed").expect_stderr("accept-gap --sink postgres");
    pipeline.assert_store_matches(Store::Cassandra, &keeping(90, &model));
    order(&pipeline, &["accept-gap", "--sink", "postgres"]);
    pipeline.catch_up();
    pipeline.assert_store_matches(Store::Postgres, &keeping(100, &model));
}

#[test]
fn kafkas_retention_is_set_only_on_our_events_and_dead_letters() {
    let pipeline = Pipeline::new();
    let retain = |limit| pipeline.consumer(&["retain", limit, "--yes", "--sink", "postgres"]).finish();
    let retention = |topic| pipeline.kafka().topic_setting(&pipeline.name(topic), "retention.ms");
    pipeline.kafka().create_topic(&pipeline.name("dead-letters"), 1, &[("retention.ms", "1000000")]);
    pipeline.consumer(&["--until-caught-up", "--sink", "postgres"]).succeed();
    let said = retain("kafka=7days").expect_status(0).stdout;
    assert_says(&said, &["dead-letters stays as it is: we did not create it", "cannot be proved or rebuilt"]);
    sparkify_tests::wait_until("the setting", || retention("events") == "604800000");
    assert_eq!(["dead-letters", "songs", "removals"].map(retention), ["1000000", "-1", "-1"]);
    // This also shows that the topic has kept the setting that marks it as ours.
    retain("kafka=forever").expect_status(0);
    sparkify_tests::wait_until("the setting", || retention("events") == "-1");

    for (limit, cause) in [("postgres=13m", "months or minutes"), ("postgres=0days", "90days"), ("pg=1day", "lake or")]
    {
        retain(limit).expect_status(2).expect_stderr(cause);
    }
}
