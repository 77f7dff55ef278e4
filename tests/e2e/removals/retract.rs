//! A period that was sent wrong is taken back, and can be sent again.

use serde_json::{Value, json};
use sparkify_tests::records::{START_MS, jumble, lines, play, song, with};
use sparkify_tests::{Model, Pipeline, Record, Store};

use super::{DAY_MS, assert_all_match, assert_says, delete_topics, json_of, loaded, of_each_store, order};

const SECOND_DAY: [&str; 5] = ["retract", "--from", "2018-11-02", "--to", "2018-11-03"];

fn later_by(millis: i64, events: &[Value]) -> Vec<Value> {
    events.iter().map(|event| with(event.clone(), json!({"ts": event["ts"].as_i64().unwrap() + millis}))).collect()
}

#[test]
fn a_day_that_was_sent_an_hour_late_is_retracted_and_replayed_and_every_table_equals_a_clean_load() {
    let (first_day, songs) = (jumble(2, 300, 12), (0..8).map(song).collect::<Vec<_>>());
    // The right day has fewer users, so that others fall back on the first day, or go.
    let mut right_day = later_by(DAY_MS, &jumble(3, 150, 12));
    right_day.sort_by_key(|event| event["ts"].as_i64());
    let wrong_day = later_by(DAY_MS + 3_600_000, &[jumble(3, 150, 12), jumble(4, 400, 12)].concat());
    let (pipeline, _) = loaded(&[&first_day[..], &wrong_day[..500]].concat(), &songs);
    pipeline.send_events(&wrong_day[500..]);

    let empty = pipeline.consumer(&["retract", "--from", "2019-11-02", "--to", "2019-11-03"]).finish();
    assert_says(&empty.expect_status(1).stdout, &["No plays were found in this period"]);
    assert_says(&order(&pipeline, &SECOND_DAY), &["plays in postgres, and", "that it has yet to store"]);
    pipeline.replay(&[pipeline.write("right.json", lines(&right_day))]);
    pipeline.catch_up();

    let clean = Model::new(&[first_day, right_day].concat(), &songs);
    assert_all_match(&pipeline, &clean);
    assert_eq!(of_each_store(&json_of(&pipeline, &["verify"], 0), "/topics/events/removed"), [wrong_day.len(); 3]);
    // The archive, which then stands in for Kafka, has none of the wrong day.
    pipeline.kafka().expire(&pipeline.name("events"));
    pipeline.consumer(&["rebuild", "--sink", "postgres,cassandra", "--yes"]).succeed();
    assert_all_match(&pipeline, &clean);
}

#[test]
fn a_retraction_is_refused_if_a_users_earlier_play_is_gone_and_takes_it_from_the_archive() {
    let earlier = with(play(1, 1, 0), json!({"lastName": "Earlier"}));
    let (pipeline, mut model) = loaded(&[earlier, play(1, 30, 0), play(2, 30, 1)], &[]);
    pipeline.kafka().expire(&pipeline.name("events"));
    let without_lake = |arguments: &[&str]| pipeline.consumer(arguments).env_remove("SPARKIFY_LAKE");
    let refused = without_lake(&SECOND_DAY).args(["--yes", "--sink", "cassandra"]).finish();
    refused.expect_status(1).expect_stderr("whose record is gone, for user 1.");

    order(&pipeline, &SECOND_DAY);
    // Nothing was sent since, so no lost record can explain these rows.
    let report = without_lake(&["verify", "--from", "2018-11-02", "--format", "json"]).finish().expect_status(1);
    let rows = of_each_store(&serde_json::from_str(&report.stdout).unwrap(), "/tables/0/extra");
    assert_eq!(rows, [2, 2]);
    let unfinished = without_lake(&["--sink", "postgres", "--until-caught-up", "--give-up-after", "1s"]).finish();
    unfinished.expect_status(1).expect_stderr("name this namespace's lake with --lake");
    assert_says(&without_lake(&["removals"]).succeed().stdout, &["running", "not checked: the lake"]);
    pipeline.catch_up();
    model.retract(START_MS + DAY_MS..START_MS + 2 * DAY_MS);
    assert_all_match(&pipeline, &model);

    // Now one can, and a repair must leave its rows.
    let again = [play(2, 30, 1)];
    pipeline.send_events(&again);
    model.add_events(&again);
    pipeline.catch_up();
    pipeline.kafka().expire(&pipeline.name("events"));
    without_lake(&["verify", "--repair"]).finish().expect_status(4);
    assert_all_match(&pipeline, &model);
}

#[test]
fn a_retraction_whose_command_was_killed_before_its_cut_is_given_one_by_the_next_reader() {
    let pipeline = Pipeline::new();
    let catch_up = || pipeline.consumer(&["--until-caught-up", "--sink", "postgres"]).finish();
    pipeline.send_events(&[play(1, 1, 0)]);
    catch_up().expect_status(0);
    let period = json!({"from": START_MS, "to": START_MS + DAY_MS});
    let announced =
        json!({"announced": {"id": "a", "issued_ms": 1, "order": {"retract": {"period": period}}, "cut": {}}});
    pipeline.send("removals", [Record::unkeyed(announced.to_string())]);
    catch_up().expect_status(0);
    pipeline.send_events(&[play(2, 1, 0)]);
    catch_up().expect_status(0);
    pipeline.assert_store_matches(Store::Postgres, &Model::new(&[play(2, 1, 0)], &[]));

    pipeline.send("removals", [Record::unkeyed(r#"{"shred": {}}"#)]);
    catch_up().expect_status(1).expect_stderr("offset 2 is no removal that this release knows");
}

#[test]
fn a_day_that_was_sent_again_to_a_new_topic_outlasts_the_loss_of_the_archive() {
    let events = [play(1, 1, 0), play(1, 30, 0), play(2, 30, 1)];
    let (pipeline, model) = loaded(&events, &[]);
    order(&pipeline, &SECOND_DAY);
    pipeline.catch_up();
    delete_topics(&pipeline, &["events"]);
    pipeline.replay(&[pipeline.write("right.json", lines(&events[1..]))]);
    pipeline.catch_up();

    pipeline.kafka().expire(&pipeline.name("events"));
    pipeline.lake().delete_folder("delta/archive");
    pipeline.catch_up();
    pipeline.consumer(&["verify", "--repair"]).succeed();
    pipeline.assert_store_matches(Store::Postgres, &model);
    pipeline.assert_store_matches(Store::Cassandra, &model);
}
