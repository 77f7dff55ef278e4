//! `status`, `dead-letters`, `rebuild` and `drop`.

use std::fs::File;

use serde_json::{Value, json};
use sparkify_tests::records::{jumble, lines, play, song, with};
use sparkify_tests::{Model, Pipeline, Record, Store, Table, wait_until};

fn json_of(pipeline: &Pipeline, arguments: &[&str]) -> Value {
    serde_json::from_str(&pipeline.consumer(arguments).args(["--format", "json"]).succeed().stdout).unwrap()
}

#[test]
fn status_shows_position_lag_newest_event_members_and_dead_letters() {
    let pipeline = Pipeline::new();
    pipeline.send_events(&[play(1, 2, 0), play(1, 1, 0)]);
    pipeline.send("songs", [Record::unkeyed("{}")]);
    let mut consumer = pipeline.consumer(&["--sink", "postgres"]).spawn();
    wait_until("three records", || consumer.metric("sparkify_records_total", &[]) == Some(3.0));

    let status = json_of(&pipeline, &["status"]);
    let summary = |store: &Value| {
        let members = store["members"].as_array().unwrap().len();
        json!([store["store"], store["position"], store["lag"], store["newest_event"], members, store["dead_letters"]])
    };
    assert_eq!(summary(&status["stores"][0]), json!(["postgres", 3, 0, "2018-11-01T02:00:00.001Z", 1, 1]));
    assert_eq!(summary(&status["stores"][1]), json!(["cassandra", 0, 2, null, 0, 0]));
    assert!(pipeline.consumer(&["status"]).succeed().stdout.contains("cassandra is behind and has no consumer"));
}

#[test]
fn a_dead_letter_is_listed_once_and_can_be_fixed_and_replayed_or_redriven() {
    let pipeline = Pipeline::new();
    let (fixable, accepted_now) = (with(play(1, 1, 1), json!({"sessionId": "one"})), play(2, 1, 1));
    pipeline.send("events", [Record::unkeyed(format!("{fixable:#}")), Record::unkeyed("\u{1b}[2J")]);
    // Both groups meet both records, and Postgres meets them twice.
    pipeline.catch_up();
    pipeline.consumer(&["rebuild", "--sink", "postgres", "--yes"]).succeed();
    assert_eq!(pipeline.kafka().read(&pipeline.name("dead-letters")).len(), 6);
    let list = json_of(&pipeline, &["dead-letters", "list"]);
    assert_eq!((&list["total"], &list["reasons"]["invalid_value"]["count"]), (&json!(2), &json!(1)));
    let text = pipeline.consumer(&["dead-letters", "list"]).succeed().stdout;
    assert!(text.contains("`sessionId` is not a number") && !text.contains('\u{1b}'), "{text}");

    let exported = pipeline.consumer(&["dead-letters", "export", "--reason", "invalid_value"]).succeed().stdout;
    assert_eq!(exported.lines().count(), 1);
    pipeline.replay(&[pipeline.write("fixed.json", exported.replace("\"one\"", "1"))]);

    // As if an earlier release had refused a record that this one accepts.
    let letter = Record { key: Some("earlier".into()), ..Record::unkeyed(lines(std::slice::from_ref(&accepted_now))) };
    pipeline.send("dead-letters", [letter]);
    for sent in [1, 0] {
        let redriven = pipeline.consumer(&["dead-letters", "redrive"]).finish().expect_status(3).stdout;
        assert_eq!(redriven, format!("sent again: {sent}\nstill invalid: 2\n"));
    }
    pipeline.catch_up();
    pipeline.assert_stores_match(&Model::new(&[play(1, 1, 1), accepted_now], &[]));
    assert_eq!(json_of(&pipeline, &["dead-letters", "list"])["total"], 2);
}

#[test]
fn rebuild_asks_first_and_keeps_a_users_view() {
    let pipeline = Pipeline::new();
    let (events, songs) = (jumble(2, 400, 10), [song(1), song(2)]);
    pipeline.send_songs(&songs);
    pipeline.send_events(&events);
    pipeline.catch_up();
    let model = Model::new(&events, &songs);
    pipeline.postgres().execute("CREATE VIEW {ns}.mine AS TABLE {ns}.users; INSERT INTO {ns}.users VALUES (-1)");
    pipeline.cassandra().execute("INSERT INTO {ns}.song_listeners (song, userid) VALUES ('stray', 1)");

    pipeline.consumer(&["rebuild", "--yes"]).finish().expect_status(2);
    let answering = |answer: &str| {
        let rebuild = pipeline.consumer(&["rebuild", "--sink", "postgres,cassandra"]);
        rebuild.stdin(File::open(pipeline.write("answer", answer)).unwrap()).finish()
    };
    for refusal in ["", "n\n"] {
        assert!(answering(refusal).expect_status(1).stdout.contains(&pipeline.name("songplays")));
        assert_eq!(pipeline.rows(Table::Users).len(), model.rows(Table::Users).len() + 1);
    }
    answering("y\n").expect_status(0);
    pipeline.assert_stores_match(&model);
    assert_eq!(pipeline.postgres().query("SELECT 1 FROM {ns}.mine").len(), model.rows(Table::Users).len());
}

#[test]
fn drop_removes_what_we_made_and_nothing_else() {
    let exists = |pipeline: &Pipeline| {
        let schemas = format!("SELECT 1 FROM pg_namespace WHERE nspname = '{}'", pipeline.namespace);
        let keyspaces =
            format!("SELECT keyspace_name FROM system_schema.keyspaces WHERE keyspace_name = '{}'", pipeline.namespace);
        (!pipeline.postgres().query(&schemas).is_empty(), !pipeline.cassandra().query(&keyspaces).is_empty())
    };
    let has_topic = |pipeline: &Pipeline, topic| !pipeline.kafka().replicas(&pipeline.name(topic)).is_empty();

    let ours = Pipeline::new();
    let mut consumer = ours.consumer(&[]).spawn();
    consumer.wait_until_ready();
    ours.consumer(&["drop", "--yes"]).finish().expect_status(1).expect_stderr("has members");
    let only_lake = ours.consumer(&["drop", "--yes", "--topics", "--sink", "lake", "--lake", "lake"]);
    only_lake.finish().expect_status(1).expect_stderr("has members");
    consumer.stop();
    ours.consumer(&["drop"]).finish().expect_status(1).expect_stderr("nothing was changed");
    assert_eq!(exists(&ours), (true, true));
    ours.consumer(&["drop", "--yes"]).succeed();
    assert_eq!(exists(&ours), (false, false));
    wait_until("no topics", || !["events", "songs", "dead-letters"].iter().any(|topic| has_topic(&ours, topic)));

    let shared = Pipeline::new();
    shared.send_events(&[play(1, 1, 1)]);
    shared.catch_up();
    shared.postgres().execute("CREATE TABLE {ns}.mine AS SELECT 1");
    shared.cassandra().execute("CREATE TABLE {ns}.mine (id int PRIMARY KEY)");
    shared.consumer(&["drop", "--yes"]).succeed();
    assert_eq!(shared.postgres().query("TABLE {ns}.mine").len(), 1);
    assert!(shared.cassandra().query("SELECT id FROM {ns}.mine").is_empty());
    assert!(shared.postgres().try_query("SELECT 1 FROM {ns}.songplays").is_err());
    assert!(shared.cassandra().try_query("SELECT song FROM {ns}.song_listeners").is_err());
    assert!(has_topic(&shared, "events"), "the test made this topic, not the consumer");
    assert_eq!(shared.kafka().committed(&shared.name("postgres"), &shared.name("events")), [0, 0, 0]);
    shared.catch_up();
    shared.assert_store_matches(Store::Cassandra, &Model::new(&[play(1, 1, 1)], &[]));
}

#[test]
fn a_users_table_that_took_one_of_our_names_is_never_emptied_or_dropped() {
    let pipeline = Pipeline::new();
    let consumer = |arguments: &[&str]| pipeline.consumer(arguments).args(["--sink", "postgres"]);
    consumer(&["--until-caught-up"]).succeed();
    pipeline.postgres().execute("COMMENT ON TABLE {ns}.songplays IS 'Documented by a catalogue tool'");
    consumer(&["--until-caught-up"]).succeed();

    pipeline.postgres().execute("DROP TABLE {ns}.users; CREATE TABLE {ns}.users AS SELECT 'mine' AS name");
    consumer(&["rebuild", "--yes"]).finish().expect_status(1).expect_stderr("not ours (users)");
    consumer(&["drop", "--yes"]).succeed();
    assert_eq!(pipeline.postgres().query("TABLE {ns}.users"), [json!(["mine"])]);
    assert!(pipeline.postgres().try_query("SELECT 1 FROM {ns}.songplays").is_err());
}

#[test]
fn tables_restored_without_their_comments_are_still_ours() {
    let pipeline = Pipeline::new();
    pipeline.send_events(&[play(1, 1, 1)]);
    pipeline.catch_up();
    for table in ["schema_version", "positions", "songplays", "users", "songs", "artists", "time"] {
        pipeline.postgres().execute(&format!("COMMENT ON TABLE {{ns}}.{table} IS NULL"));
    }
    for table in ["schema_version", "positions", "song_listeners"] {
        pipeline.cassandra().execute(&format!("ALTER TABLE {{ns}}.{table} WITH comment = ''"));
    }
    pipeline.send_events(&[play(2, 1, 1)]);
    let caught_up = pipeline.consumer(&["--until-caught-up"]).succeed().stdout;
    assert_eq!(caught_up.matches("after 1 records").count(), 2, "{caught_up}");
    pipeline.assert_stores_match(&Model::new(&[play(1, 1, 1), play(2, 1, 1)], &[]));
}

#[test]
fn a_command_that_is_declined_has_changed_nothing() {
    let pipeline = Pipeline::new();
    pipeline.send_events(&[play(1, 1, 1)]);
    pipeline.consumer(&["--until-caught-up", "--sink", "postgres"]).succeed();
    pipeline.kafka().expire(&pipeline.name("events"));
    let postgres = pipeline.postgres();
    postgres.execute("DROP TABLE {ns}.artists");
    for command in ["rebuild", "accept-gap"] {
        let declined = pipeline.consumer(&[command, "--sink", "postgres"]).finish();
        declined.expect_status(1).expect_stderr("nothing was changed");
        let state = "SELECT sum(next_offset)::bigint, to_regclass('{ns}.artists') IS NULL FROM {ns}.positions";
        assert_eq!(postgres.query(state), [json!([1, true])], "after {command}");
    }
}
