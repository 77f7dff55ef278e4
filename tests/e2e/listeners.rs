//! Cassandra's listeners and sessions follow its plays, and the usual play is written blind.

use serde_json::{Value, json};
use sparkify_tests::records::{START_MS, jumble, keyed, play, with};
use sparkify_tests::{Finished, Model, Pipeline, Store, Table};

pub const DAY_MS: i64 = 86_400_000;

pub fn run(pipeline: &Pipeline, arguments: &[&str]) -> Finished {
    pipeline.consumer(arguments).args(["--sink", "cassandra"]).finish()
}

/// Catches up, and holds the store against the model and against `verify`.
#[track_caller]
pub fn assert_stores(pipeline: &Pipeline, model: &Model) {
    run(pipeline, &["--until-caught-up"]).expect_status(0);
    pipeline.assert_store_matches(Store::Cassandra, model);
    run(pipeline, &["verify"]).expect_status(0);
}

pub fn titled(play: Value, song: &str, last_name: &str) -> Value {
    with(play, json!({"song": song, "lastName": last_name}))
}

fn send(pipeline: &Pipeline, model: &mut Model, events: &[Value]) {
    pipeline.send_events(events);
    model.add_events(events);
}

#[test]
fn a_listener_goes_with_its_last_play_and_takes_its_name_from_those_that_remain() {
    let (pipeline, mut model) = (Pipeline::new(), Model::default());
    let day: Vec<_> = (10..30).flat_map(|user| (0..3).map(move |item| play(user, 1, item))).collect();
    let undefined: Vec<_> = day.iter().map(|play| titled(play.clone(), "undefined", "Wrong")).collect();
    send(&pipeline, &mut model, &undefined);
    send(&pipeline, &mut model, &[titled(play(1, 1, 0), "Twice", "Maiden"), titled(play(1, 50, 0), "Twice", "Wed")]);
    assert_stores(&pipeline, &model);

    send(&pipeline, &mut model, &day);
    send(&pipeline, &mut model, &[titled(play(1, 50, 0), "Other", "Wed")]);
    run(&pipeline, &["verify"]).expect_status(0);
    assert_stores(&pipeline, &model);
    let listeners = pipeline.rows(Table::SongListeners);
    assert!(listeners.iter().all(|row| row[0] != "undefined"));
    assert!(listeners.contains(&json!(["Twice", 1, "First1", "Maiden"])));

    // The play that was replaced brings the row into its period, and into no other.
    let cassandra = pipeline.cassandra();
    cassandra.execute("INSERT INTO {ns}.song_listeners (song, userid, firstname) VALUES ('undefined', 10, 'First10')");
    cassandra.execute(&format!("DELETE FROM {{ns}}.user_sessions WHERE userid = 11 AND day = {START_MS}"));
    run(&pipeline, &["verify", "--from", "2018-11-02"]).expect_status(0);
    let found = run(&pipeline, &["verify", "--from", "2018-11-01T01:00:00Z", "--to", "2018-11-01T01:01:00Z"]);
    let found = found.expect_status(1).stdout;
    assert!(found.contains("extra in song_listeners") && found.contains("missing in user_sessions"), "{found}");
    run(&pipeline, &["verify", "--repair"]).expect_status(0);

    send(&pipeline, &mut model, &undefined[..3]);
    assert_stores(&pipeline, &model);
}

#[test]
fn a_batch_that_is_repeated_in_other_parts_leaves_no_listener_of_a_replaced_play() {
    let (pipeline, mut model) = (Pipeline::new(), Model::default());
    for seed in 0..2 {
        send(&pipeline, &mut model, &jumble(seed, 400, 60));
        assert_stores(&pipeline, &model);
    }
    // As after a kill before any position moved, though not every row had been written.
    let cassandra = pipeline.cassandra();
    cassandra.execute("TRUNCATE {ns}.positions");
    cassandra.execute("TRUNCATE {ns}.song_listeners");
    assert_stores(&pipeline, &model);
}

#[test]
fn a_user_in_several_partitions_has_the_listeners_of_the_plays_that_the_store_kept() {
    let pipeline = Pipeline::new();
    let at = |partition, sent_ms, play: Value| sparkify_tests::Record {
        timestamp_ms: START_MS + sent_ms,
        ..keyed(&play, "userId").in_partition(partition)
    };
    let mut consumer = pipeline.consumer(&["--sink", "cassandra"]).spawn();
    consumer.wait_until_ready();
    let (first, late) = (titled(play(1, 1, 0), "A", "Name"), titled(play(1, 2, 0), "A", "Name"));
    let corrected = with(first.clone(), json!({"song": "B", "artist": null}));
    let mut model = Model::default();
    // The correction is the first record of its partition. The last play was sent before it, and is read after it.
    for (partition, sent_ms, play) in [(0, 0, first), (1, 2000, corrected), (0, 1000, late)] {
        model.add_events(std::slice::from_ref(&play));
        pipeline.send("events", [at(partition, sent_ms, play)]);
        pipeline.wait_for_store(Store::Cassandra, &model);
    }
    consumer.stop();

    // Two members race over versions that have no order, so only `verify` can judge.
    let members = [(); 2].map(|()| pipeline.consumer(&["--sink", "cassandra"]).spawn());
    sparkify_tests::wait_until("both members", || pipeline.kafka().members(&pipeline.name("cassandra")) == Some(2));
    for events in jumble(3, 900, 200).chunks(90) {
        let scattered = events.iter().zip((0..3).cycle()).map(|(event, to)| keyed(event, "userId").in_partition(to));
        pipeline.send("events", scattered);
    }
    members.into_iter().for_each(|member| drop(member.stop()));
    run(&pipeline, &["--until-caught-up"]).expect_status(0);
    run(&pipeline, &["verify"]).expect_status(0);
}

#[test]
fn new_plays_in_slight_disorder_are_written_with_no_read_and_no_tombstone() {
    let (pipeline, mut model) = (Pipeline::new(), Model::default());
    let mut consumer = pipeline.consumer(&["--sink", "cassandra"]).spawn();
    consumer.wait_until_ready();
    let cassandra = pipeline.cassandra();
    // A tombstone at a record's stamp would delete these old values.
    let probe = format!("userid = 9 AND sessionid = 1 AND iteminsession = 3 AND ts = {}", play(9, 1, 3)["ts"]);
    cassandra.execute(&format!("UPDATE {{ns}}.session_library USING TIMESTAMP 1 SET artist = 'old' WHERE {probe}"));
    let listener = "song = 'Song 3' AND userid = 9";
    cassandra.execute(&format!("UPDATE {{ns}}.song_listeners USING TIMESTAMP 1 SET lastname = 'old' WHERE {listener}"));
    let reads = || {
        let cql = "SELECT table_name, count FROM system_views.local_read_latency WHERE keyspace_name = '{ns}'";
        cassandra.query(cql).into_iter().filter(|row| row[0].as_str().unwrap().starts_with("user_")).collect::<Vec<_>>()
    };

    let mut reads_of_meeting = None;
    for item in 0..4 {
        // Each play is older than the one before it, which is another user's.
        for user in (1..10).rev() {
            send(&pipeline, &mut model, &[with(play(user, 1, item), json!({"artist": null, "lastName": null}))]);
        }
        let stored = || cassandra.query("SELECT sum(next_offset) FROM {ns}.positions") == [json!([9 * (item + 1)])];
        sparkify_tests::wait_until("the plays", stored);
        assert_eq!(*reads_of_meeting.get_or_insert_with(reads), reads());
    }
    assert_eq!(cassandra.query(&format!("SELECT artist FROM {{ns}}.session_library WHERE {probe}")), [json!(["old"])]);
    assert_eq!(cassandra.query(&format!("SELECT lastname FROM {{ns}}.song_listeners WHERE {listener}")), [json!(["old"])]);
}

#[test]
fn a_play_from_a_wrong_clock_is_corrected_like_any_other() {
    let (pipeline, mut model) = (Pipeline::new(), Model::default());
    let ahead = with(play(1, 1, 0), json!({"ts": 3_881_520_000_000_i64}));
    for version in [ahead.clone(), with(ahead, json!({"song": "Other", "artist": null, "lastName": null}))] {
        send(&pipeline, &mut model, &[version]);
        assert_stores(&pipeline, &model);
    }
}
