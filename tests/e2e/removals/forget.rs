//! A forgotten user leaves every store, and nothing brings them back.

use serde_json::json;
use sparkify_tests::records::{jumble, keyed, lines, play, song, with};
use sparkify_tests::{Model, Pipeline, Record, Store, Table, wait_until};

use super::{STORES, assert_all_match, assert_says, delete_topics, json_of, loaded, of_each_store, order};

#[test]
fn a_user_is_forgotten_in_every_store_whatever_is_replayed_repaired_or_rebuilt_until_that_is_lifted() {
    let events = jumble(1, 400, 12);
    let (pipeline, mut model) = loaded(&events, &(0..8).map(song).collect::<Vec<_>>());
    let plays = model.rows(Table::Songplays).iter().filter(|row| row[1] == 2 || row[1] == 3).count();

    let unanswered = pipeline.consumer(&["forget", "--user", "2,3,777"]).finish().expect_status(1).stdout;
    let count = format!("users 2, 3, 777: {plays} plays in postgres");
    assert_says(
        &unanswered,
        &["check the id: user 777", &count, ".events, until 2", ".dead-letters, for ever", "tombstones", "back-ups"],
    );
    assert_eq!(json_of(&pipeline, &["removals"], 0)["removals"], json!([]));
    let counted_elsewhere = order(&pipeline, &["forget", "--user", "2,3", "--sink", "cassandra"]);
    assert_says(&counted_elsewhere, &[&format!("{plays} plays in cassandra")]);

    let unfinished = pipeline.consumer(&["verify"]).finish().expect_status(1).stdout;
    assert_eq!(unfinished.matches(": has not finished a removal yet").count(), 3, "{unfinished}");
    assert_eq!(json_of(&pipeline, &["removals"], 0)["removals"][0]["stores"]["lake"]["state"], "waiting");
    pipeline.catch_up();
    model.forget(&[2, 3]);
    assert_all_match(&pipeline, &model);
    let done = json!({"state": "finished", "plays": plays});
    let listed = json_of(&pipeline, &["removals"], 0);
    assert_eq!(listed["removals"][0]["stores"], json!({"postgres": done, "cassandra": done, "lake": done}));
    assert_says(&pipeline.consumer(&["removals"]).succeed().stdout, &["forget users 2, 3", "finished"]);

    let theirs: Vec<_> = events.iter().filter(|it| it["userId"] == "2" || it["userId"] == "3").cloned().collect();
    let log = pipeline.write("old.json", lines(&theirs));
    let replayed = pipeline.producer(&["--replay"]).arg(&log).succeed().stdout;
    assert_says(&replayed, &["Sent 0 events", &format!("Left out {} events of forgotten users", theirs.len())]);
    pipeline.send_events(&theirs);
    pipeline.catch_up();
    let report = json_of(&pipeline, &["verify", "--repair"], 0);
    assert_eq!(of_each_store(&report, "/topics/events/removed"), [2 * theirs.len(); 3]);
    assert_eq!(of_each_store(&report, "/repaired"), [0; 3]);

    order(&pipeline, &["forget", "--user", "2", "--lift"]);
    model.lift(&[2]);
    let later = [play(2, 1, 0), play(3, 1, 0)];
    pipeline.replay(&[pipeline.write("later.json", lines(&later))]);
    model.add_events(&later);
    pipeline.catch_up();
    assert_all_match(&pipeline, &model);
    pipeline.consumer(&["rebuild", "--sink", "postgres,cassandra,lake", "--yes"]).succeed();
    assert_all_match(&pipeline, &model);
    pipeline.consumer(&["verify"]).succeed();
}

#[test]
fn a_row_of_a_forgotten_user_fails_verify_in_any_period_even_when_their_records_are_gone() {
    let (pipeline, mut model) = loaded(&[play(1, 1, 0), play(2, 1, 1)], &[]);
    order(&pipeline, &["forget", "--user", "2"]);
    model.forget(&[2]);
    // No consumer has run, so the repair has to carry out the removal.
    pipeline.consumer(&["verify", "--repair"]).succeed();
    assert_all_match(&pipeline, &model);

    pipeline.kafka().expire(&pipeline.name("events"));
    pipeline.postgres().execute("INSERT INTO {ns}.users (user_id) VALUES (2)");
    pipeline.cassandra().execute("INSERT INTO {ns}.song_listeners (song, userid) VALUES ('Song 1', 2)");
    pipeline.lake().overwrite("users", "FROM {users} UNION ALL SELECT * REPLACE (2::BIGINT AS user_id) FROM {users}");
    assert_eq!(of_each_store(&json_of(&pipeline, &["verify", "--from", "2020-01-01"], 1), "/rows_not_removed"), [1; 3]);
    pipeline.consumer(&["verify", "--repair", "--sink", "lake"]).succeed();

    // Without the archive, the other user's rows cannot be proved, and must stay.
    let without_lake = |arguments| pipeline.consumer(arguments).env_remove("SPARKIFY_LAKE").finish();
    assert_says(&without_lake(&["verify"]).expect_status(1).stdout, &["1 rows are still there that are forgotten"]);
    without_lake(&["verify", "--repair"]).expect_status(4);
    assert_all_match(&pipeline, &model);
}

#[test]
fn removals_outlive_their_topic_and_reach_a_new_store_from_any_other() {
    let events = [play(1, 1, 0), play(2, 1, 1)];
    let (pipeline, mut model) = loaded(&events, &[]);
    order(&pipeline, &["forget", "--user", "2"]);
    model.forget(&[2]);
    pipeline.catch_up();
    let topic = pipeline.name("removals");
    assert_eq!(
        (pipeline.kafka().ends(&topic).len(), &*pipeline.kafka().topic_setting(&topic, "retention.ms")),
        (1, "-1")
    );

    // Only the lake has it, and no consumer of the lake runs.
    delete_topics(&pipeline, &["removals"]);
    pipeline.postgres().execute("DROP SCHEMA {ns} CASCADE");
    pipeline.consumer(&["--until-caught-up", "--sink", "postgres"]).succeed();
    pipeline.assert_store_matches(Store::Postgres, &model);

    delete_topics(&pipeline, &["removals"]);
    pipeline.postgres().execute("DROP SCHEMA {ns} CASCADE");
    for store in ["cassandra", "postgres"] {
        pipeline.consumer(&["--until-caught-up", "--sink", store]).env_remove("SPARKIFY_LAKE").succeed();
    }
    assert_all_match(&pipeline, &model);
    let partly = order(&pipeline, &["drop", "--sink", "cassandra", "--topics"]);
    assert_says(&partly, &[&format!("Topic {topic} stays")]);
    assert_says(&order(&pipeline, &["drop"]), &[&format!("topic {topic}"), "can then bring back forgotten users"]);
    wait_until("the topic to go", || pipeline.kafka().replicas(&topic).is_empty());
}

#[test]
fn a_forgotten_users_bad_records_are_neither_set_aside_shown_exported_nor_redriven() {
    let pipeline = Pipeline::new();
    let consumer = |arguments: &[&str]| pipeline.consumer(arguments).args(["--sink", "postgres"]);
    let invalid = |user| with(play(user, 1, 0), json!({"sessionId": null}));
    let cut_short = |user| Record::unkeyed(format!(r#"{{"userId": "{user}", "firstName": "First{user}", "so"#));
    let send_bad_records = || pipeline.send("events", [keyed(&invalid(2), "userId"), cut_short(2)]);
    let table = pipeline.write("log.csv", "ts,userId,firstName,page,song\n1541030400000,2,First2,NextSong,Title\n");
    send_bad_records();
    pipeline.send("events", [cut_short(21)]);
    pipeline
        .producer(&["--replay"])
        .arg(&table)
        .arg(pipeline.write("a.json", lines(&[play(1, 1, 0)])))
        .finish()
        .expect_status(3);
    // It stands for a letter that an upgrade has made valid.
    pipeline.send("dead-letters", [keyed(&play(2, 1, 0), "userId")]);
    consumer(&["--until-caught-up"]).finish().expect_status(3);
    assert_eq!(json_of(&pipeline, &["dead-letters", "list"], 0)["total"], 5);

    consumer(&["forget", "--user", "2", "--yes"]).succeed();
    send_bad_records();
    pipeline.producer(&["--replay"]).arg(&table).arg("a.json").finish().expect_status(3);
    consumer(&["--until-caught-up"]).succeed();
    assert_eq!(pipeline.kafka().read(&pipeline.name("dead-letters")).len(), 5);
    assert_eq!(json_of(&pipeline, &["status", "--sink", "postgres"], 0)["dead_letters"], 1);
    assert_eq!(of_each_store(&json_of(&pipeline, &["verify", "--sink", "postgres"], 0), "/topics/events/removed"), [4]);

    consumer(&["forget", "--user", "2", "--lift", "--yes"]).succeed();
    assert_eq!(consumer(&["dead-letters", "export"]).succeed().stdout.trim().as_bytes(), cut_short(21).value.unwrap());
    assert_says(&consumer(&["dead-letters", "redrive"]).finish().expect_status(3).stdout, &["sent again: 0"]);
}

#[test]
fn a_user_is_forgotten_while_consumers_and_a_producer_run() {
    let pipeline = Pipeline::new().with_lake_on_disk();
    let mut consumer = pipeline.consumer(&[]).spawn();
    let mut events = vec![play(1, 1, 0), play(2, 1, 1)];
    let log = pipeline.write("logs/1.json", lines(&events));
    let mut producer =
        pipeline.producer(&["--follow", "--listen", "127.0.0.1:0", "--replay"]).arg(log.parent().unwrap()).spawn();
    let mut model = Model::new(&events, &[]);
    pipeline.wait_for_stores(&model);

    order(&pipeline, &["forget", "--user", "2"]);
    model.forget(&[2]);
    // It waits for the running consumer instead of raising an alarm.
    pipeline.consumer(&["verify"]).succeed();
    STORES.into_iter().for_each(|store| pipeline.wait_for_store(store, &model));

    let mut session = 1;
    wait_until("the producer to learn of it", || {
        session += 1;
        pipeline.write(&format!("logs/{session}.json"), lines(&[play(2, session, 0)]));
        producer.metric("sparkify_producer_forgotten_events_total", &[]) > Some(0.0)
    });
    events = vec![play(2, 1, 5), play(1, 1, 5)];
    pipeline.send_events(&events);
    model.add_events(&events);
    STORES.into_iter().for_each(|store| pipeline.wait_for_store(store, &model));
    for sink in ["postgres", "cassandra", "lake"].map(|sink| ("sink", sink)) {
        wait_until("the metrics", || {
            consumer.metric("sparkify_records_total", &[sink, ("outcome", "removed")]) >= Some(1.0)
                && consumer.metric("sparkify_removed_plays", &[sink]) >= Some(1.0)
                && consumer.metric("sparkify_unfinished_removals", &[sink]) == Some(0.0)
        });
    }
    consumer.stop();
}

#[test]
fn a_hundred_thousand_users_are_forgotten_from_a_file() {
    let pipeline = Pipeline::new();
    let consumer = |arguments: &[&str]| pipeline.consumer(arguments).args(["--sink", "postgres"]);
    let forget = || consumer(&["forget", "--yes", "--users-from", "list.csv"]).finish();
    let last = with(play(3, 1, 2), json!({"userId": i64::MAX - 1}));
    pipeline.send_events(&[play(1, 1, 0), play(2, 1, 1), last]);
    consumer(&["--until-caught-up"]).succeed();

    pipeline.write("list.csv", "userId\r\n1\r\n\r\n3x\r\n");
    forget().expect_status(2).expect_stderr("list.csv:4: \"3x\" is not a user id");
    let ids: String = (i64::MAX - 99_999..i64::MAX).map(|id| format!("{id}\r\n")).collect();
    pipeline.write("list.csv", format!("\u{feff}User ID\r\n2\r\n\r\n{ids}"));
    assert_says(
        &forget().expect_status(0).stdout,
        &["check the id: 99,998 users", "100,000 users", "2 plays in postgres"],
    );
    consumer(&["--until-caught-up"]).succeed();
    pipeline.assert_store_matches(Store::Postgres, &Model::new(&[play(1, 1, 0)], &[]));
}
