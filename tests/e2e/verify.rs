//! `consumer verify` finds real damage, raises no false alarm, and repairs without undoing newer work.

use serde_json::{Value, json};
use sparkify_tests::records::{jumble, play, song, with};
use sparkify_tests::{Model, Pipeline, Record, Store, Table};

#[track_caller]
fn verify(pipeline: &Pipeline, arguments: &[&str], status: i32) -> Value {
    let finished = pipeline.consumer(&["verify", "--format", "json"]).args(arguments).finish().expect_status(status);
    serde_json::from_str(&finished.stdout).unwrap()
}

/// Each difference as `problem table`, sorted and without repeats.
fn problems(report: &Value) -> Vec<String> {
    let differences = report["stores"].as_array().unwrap().iter().flat_map(|it| it["differences"].as_array().unwrap());
    let name = |it: &Value| format!("{} {}", it["problem"].as_str().unwrap(), it["table"].as_str().unwrap());
    let mut problems: Vec<_> = differences.map(name).collect();
    problems.sort();
    problems.dedup();
    problems
}

#[test]
fn every_record_is_accounted_for_and_damage_in_any_table_is_named_and_repaired() {
    let pipeline = Pipeline::new();
    let (events, songs) = (jumble(1, 1500, 30), (0..20).map(song).collect::<Vec<_>>());
    pipeline.send_songs(&songs);
    pipeline.send_events(&events);
    pipeline.send("events", [Record::unkeyed("not json")]);
    pipeline.catch_up();

    let model = Model::new(&events, &songs);
    let plays = events.iter().filter(|event| event["page"] == "NextSong").count();
    let distinct = model.rows(Table::Songplays).len();
    let report = verify(&pipeline, &[], 0);
    let account = json!({
        "records": 1501, "stored": distinct, "duplicate": plays - distinct, "not_a_play": 1500 - plays,
        "dead_letter": 1, "removed": 0, "pending": 0, "missing": 0,
    });
    for store in report["stores"].as_array().unwrap() {
        assert_eq!((&store["topics"]["events"], &store["not_checked"]), (&account, &json!([])));
    }
    let matched = pipeline.postgres().query("SELECT count(song_id) FROM {ns}.songplays");
    assert_eq!(report["stores"][0]["quality"]["matched_plays"], matched[0][0]);

    pipeline.postgres().execute(
        "DELETE FROM {ns}.songplays WHERE user_id = 1;
         UPDATE {ns}.songplays SET song_id = NULL, artist_id = NULL WHERE user_id = 2;
         UPDATE {ns}.users SET level = 'gold' WHERE user_id = 3;
         INSERT INTO {ns}.users (user_id) VALUES (-1);
         UPDATE {ns}.songs SET year = 1 WHERE song_id = 'SO000004';
         DELETE FROM {ns}.artists WHERE artist_id = 'AR000002';
         SELECT {ns}.make_room('2020-01-01Z');
         INSERT INTO {ns}.time (start_time) VALUES ('2020-01-01 00:00:00.000001Z')",
    );
    let cassandra = pipeline.cassandra();
    cassandra.execute("DELETE FROM {ns}.session_library WHERE sessionid = 3");
    cassandra
        .execute("INSERT INTO {ns}.user_session_library (userid, sessionid, iteminsession, ts) VALUES (0, 0, 0, 0)");
    let listener = &model.rows(Table::SongListeners)[0];
    let (title, user) = (listener[0].as_str().unwrap(), &listener[1]);
    cassandra.execute(&format!(
        "UPDATE {{ns}}.song_listeners SET lastname = 'X' WHERE song = '{title}' AND userid = {user}"
    ));
    let dead_letters = pipeline.name("dead-letters");
    pipeline.kafka().delete_topics(std::slice::from_ref(&dead_letters));
    pipeline.kafka().create_topic(&dead_letters, 1, &[]);

    let expected = [
        "different song_listeners",
        "different songplays",
        "different songs",
        "different users",
        "extra time",
        "extra user_session_library",
        "extra users",
        "missing artists",
        "missing dead-letters",
        "missing session_library",
        "missing songplays",
    ];
    assert_eq!(problems(&verify(&pipeline, &[], 1)), expected);
    let text = pipeline.consumer(&["verify", "--sink", "postgres"]).finish().expect_status(1).stdout;
    assert!(text.contains("different in users: user_id=3 (record events/"), "{text}");

    verify(&pipeline, &["--repair"], 0);
    pipeline.assert_stores_match(&model);
    assert_eq!(pipeline.kafka().read(&dead_letters).len(), 1);

    // The repair's own writes must not outrank what comes after them.
    let corrections: Vec<_> = events.iter().map(|event| with(event.clone(), json!({"lastName": "Later"}))).collect();
    pipeline.send_events(&corrections);
    pipeline.catch_up();
    pipeline.assert_stores_match(&Model::new(&[events, corrections].concat(), &songs));
}

#[test]
fn records_in_flight_are_no_difference_and_repair_waits_for_consumers_to_stop() {
    let pipeline = Pipeline::new();
    let mut consumer = pipeline.consumer(&[]).spawn();
    consumer.wait_until_ready();
    std::thread::scope(|scope| {
        let feeding = scope.spawn(|| {
            for round in 0..25 {
                pipeline.send_events(&jumble(round, 300, 30));
                pipeline.send_songs(&[with(song(round as i64 % 7), json!({"artist_id": format!("AR{round}")}))]);
            }
        });
        while {
            verify(&pipeline, &[], 0);
            !feeding.is_finished()
        } {}
    });
    pipeline.consumer(&["verify", "--repair"]).finish().expect_status(1).expect_stderr("has members");
    consumer.stop().expect_status(0);

    pipeline.catch_up();
    pipeline.send_events(&[play(900, 1, 1)]);
    let report = verify(&pipeline, &[], 0);
    assert_eq!(report["stores"][1]["topics"]["events"]["pending"], 1);
    assert_eq!(report["stores"][1]["not_checked"], json!(["1 records on events that are not stored yet"]));
}

#[test]
fn either_version_from_two_partitions_is_accepted() {
    let pipeline = Pipeline::new();
    let version = |record: Value, partition| Record::unkeyed(record.to_string()).in_partition(partition);
    pipeline.send("events", [0, 1].map(|n| version(with(play(1, 1, 1), json!({"level": format!("v{n}")})), n)));
    pipeline.consumer(&["--until-caught-up", "--sink", "postgres"]).succeed();
    for (level, status) in [("v0", 0), ("v1", 0), ("v2", 1)] {
        pipeline.postgres().execute(&format!("UPDATE {{ns}}.songplays SET level = '{level}'"));
        verify(&pipeline, &["--sink", "postgres"], status);
    }
}

#[test]
fn once_records_are_gone_their_rows_are_unproved_and_a_repair_keeps_them() {
    for remakes_topic in [false, true] {
        let pipeline = Pipeline::new();
        let (old, songs) = ([play(1, 9, 1), with(play(1, 9, 2), json!({"level": "paid"}))], [song(1), song(3)]);
        pipeline.send_songs(&songs);
        pipeline.send_events(&old);
        pipeline.catch_up();
        let topics = ["events", "songs"].map(|topic| pipeline.name(topic));
        if remakes_topic {
            pipeline.kafka().delete_topics(&topics);
        } else {
            topics.iter().for_each(|topic| pipeline.kafka().expire(topic));
        }
        // Sent later but played earlier, so the user's level comes from a record that is gone.
        let kept = [play(1, 1, 3), play(1, 1, 4)];
        pipeline.send_events(&kept);
        pipeline.catch_up();

        let report = verify(&pipeline, &[], 4);
        assert_eq!((&report["ok"], &report["stores"][0]["tables"][0]["unchecked"]), (&json!(false), &json!(2)));
        let coverage = json!({"records": 4, "records_gone": 2, "rows": 14, "rows_unproved": 7});
        assert_eq!(report["stores"][1]["coverage"], coverage);
        pipeline
            .consumer(&["rebuild", "--sink", "cassandra", "--yes"])
            .finish()
            .expect_status(1)
            .expect_stderr("no longer");

        pipeline.postgres().execute("DELETE FROM {ns}.songplays WHERE session_id = 1");
        pipeline.cassandra().execute("DELETE FROM {ns}.session_library WHERE sessionid = 1");
        assert_eq!(problems(&verify(&pipeline, &[], 1)), ["missing session_library", "missing songplays"]);
        verify(&pipeline, &["--repair"], 4);
        let model = Model::new(&[old, kept].concat(), &songs);
        pipeline.assert_store_matches(Store::Postgres, &model);
        pipeline.assert_store_matches(Store::Cassandra, &model);
    }
}

#[test]
fn a_gap_fails_until_it_is_accepted_and_a_mass_deletion_needs_consent() {
    let pipeline = Pipeline::new();
    let postgres = |arguments: &[&str]| pipeline.consumer(arguments).args(["--sink", "postgres"]);
    postgres(&["--until-caught-up"]).succeed();
    pipeline.postgres().execute("INSERT INTO {ns}.users SELECT generate_series(1, 101)");
    postgres(&["verify", "--repair"]).finish().expect_status(1).expect_stderr("would delete 101 rows");
    assert_eq!(pipeline.rows(Table::Users).len(), 101);
    postgres(&["verify", "--repair", "--yes"]).succeed();
    assert_eq!(pipeline.rows(Table::Users).len(), 0);

    pipeline.send_events(&[play(1, 1, 1)]);
    pipeline.kafka().expire(&pipeline.name("events"));
    assert!(postgres(&["verify"]).finish().expect_status(1).stdout.contains("accept-gap"));
    postgres(&["accept-gap", "--yes"]).succeed();
    let accepted = "retention removed offsets 0 to 0";
    assert!(postgres(&["verify"]).finish().expect_status(4).stdout.contains(accepted));
    assert!(postgres(&["status"]).succeed().stdout.contains(accepted));
}

#[test]
fn neither_lost_nor_pending_records_hide_a_wrong_row() {
    let pipeline = Pipeline::new();
    let first: Vec<_> = (1..=9).map(|user| play(user, 0, 0)).collect();
    pipeline.send_events(&first);
    pipeline.catch_up();
    pipeline.kafka().expire(&pipeline.name("events"));
    let kept: Vec<_> = (1..=9).map(|user| play(user, 1, 1)).collect();
    pipeline.send_events(&kept);
    pipeline.send_songs(&[song(1)]);
    pipeline.catch_up();
    // Every kept play is on its way a second time, and so are their song and one that none of them matches.
    pipeline.send_events(&kept);
    pipeline.send_songs(&[song(1), song(7)]);
    verify(&pipeline, &[], 4);

    let postgres = pipeline.postgres();
    for (damage, table) in [
        ("UPDATE {ns}.songplays SET level = 'gold' WHERE session_id = 1", 0),
        ("UPDATE {ns}.songplays SET song_id = NULL, artist_id = NULL", 0),
        ("UPDATE {ns}.users SET level = 'gold'", 1),
    ] {
        postgres.execute(damage);
        assert_eq!(verify(&pipeline, &["--sink", "postgres"], 1)["stores"][0]["tables"][table]["different"], 9);
        verify(&pipeline, &["--sink", "postgres", "--repair"], 4);
    }
    pipeline.assert_store_matches(Store::Postgres, &Model::new(&[first, kept].concat(), &[song(1)]));
}

#[test]
fn a_period_is_proved_by_itself_unless_its_records_may_be_gone() {
    let pipeline = Pipeline::new();
    // A session starts every hour.
    let day = |day: i64| (1..=5).map(|user| play(user, 24 * day + 1, user)).collect::<Vec<_>>();
    pipeline.send_events(&day(0));
    pipeline.catch_up();
    pipeline.kafka().expire(&pipeline.name("events"));
    // A straggler from long ago says nothing of the records that are gone.
    let straggler = with(play(9, 1, 1), json!({"ts": 1_000_000_000_000_i64}));
    pipeline.send_events(&[day(1), day(2), vec![straggler]].concat());
    pipeline.catch_up();
    let (first, second) = (["--to", "2018-11-02"], ["--from", "2018-11-02", "--to", "2018-11-03"]);
    verify(&pipeline, &first, 4);
    assert_eq!(verify(&pipeline, &second, 0)["stores"][1]["tables"][0]["right"], 5);

    let postgres = pipeline.postgres();
    postgres.execute("UPDATE {ns}.songplays SET level = 'gold' WHERE session_id = 49");
    verify(&pipeline, &second, 0);
    assert_eq!(problems(&verify(&pipeline, &["--from", "2018-11-03"], 1)), ["different songplays"]);
    // With both the records and the rows gone, nothing is left to differ.
    postgres.execute("DELETE FROM {ns}.songplays WHERE session_id = 1; DELETE FROM {ns}.time WHERE day = 1");
    verify(&pipeline, &["--sink", "postgres", "--from", "2018-11-01"], 1);
    verify(&pipeline, &["--sink", "postgres", "--from", "2018-11-01", "--to", "2018-11-02"], 4);
}

#[test]
fn a_closed_pipe_hides_no_difference_and_stops_no_repair() {
    let pipeline = Pipeline::new();
    let events = [play(1, 1, 1)];
    pipeline.send_events(&events);
    pipeline.catch_up();
    pipeline.cassandra().execute("DELETE FROM {ns}.session_library WHERE sessionid = 1");
    assert_eq!(pipeline.consumer(&["verify"]).status_with_closed_output(), Some(1));
    assert_eq!(pipeline.consumer(&["verify", "--repair"]).status_with_closed_output(), Some(0));
    pipeline.assert_stores_match(&Model::new(&events, &[]));
}

#[test]
fn a_lake_that_is_not_named_is_said_to_be_unchecked() {
    let pipeline = Pipeline::new().with_lake_on_disk();
    pipeline.send_events(&[play(1, 1, 1)]);
    let without_lake = || pipeline.consumer(&["verify"]).env_remove("SPARKIFY_LAKE").succeed().stdout;
    pipeline.consumer(&["--until-caught-up", "--sink", "postgres,cassandra"]).succeed();
    assert!(!without_lake().contains("lake"));
    pipeline.consumer(&["--until-caught-up", "--sink", "lake"]).succeed();
    assert!(without_lake().contains("not checked: the lake"));
}
