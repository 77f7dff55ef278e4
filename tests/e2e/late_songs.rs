//! The ids of plays, and the artists, follow the catalogue whenever its songs arrive.

use serde_json::{Value, json};
use sparkify_tests::records::{play, playing, song, with};
use sparkify_tests::{Model, Pipeline, Store, eventually, wait_until};

const PARTITIONS_OF_PLAYS: &str = "pg_stat_user_tables JOIN pg_partition_tree('{ns}.songplays') USING (relid)";

/// Sends the records, stores them in Postgres and checks all that has been sent so far.
#[track_caller]
fn store(pipeline: &Pipeline, model: &mut Model, events: &[Value], songs: &[Value]) {
    model.add_events(events);
    model.add_songs(songs);
    pipeline.send_events(events);
    pipeline.send_songs(songs);
    pipeline.consumer(&["--until-caught-up", "--sink", "postgres"]).succeed();
    pipeline.assert_store_matches(Store::Postgres, model);
}

#[test]
fn ids_follow_songs_that_arrive_compete_and_change() {
    let (pipeline, mut model) = (Pipeline::new(), Model::default());
    let ids = || json!(pipeline.postgres().query("SELECT song_id FROM {ns}.songplays ORDER BY item_in_session"));
    let hit = with(song(5), json!({"duration": 200.12345}));
    let plays = [
        playing(play(1, 1, 0), &hit),
        with(playing(play(1, 1, 1), &hit), json!({"length": 200.123_451})),
        with(playing(play(1, 1, 2), &hit), json!({"length": 200.12346})),
    ];
    store(&pipeline, &mut model, &plays, &[]);
    assert_eq!(ids(), json!([[null], [null], [null]]));

    store(&pipeline, &mut model, &[], std::slice::from_ref(&hit));
    assert_eq!(ids(), json!([["SO000005"], ["SO000005"], [null]]));

    let rival = with(hit.clone(), json!({"song_id": "SO000001", "artist_location": "Porto"}));
    store(&pipeline, &mut model, &[], &[rival.clone(), with(hit, json!({"song_id": "SO000009"}))]);
    assert_eq!(ids(), json!([["SO000001"], ["SO000001"], [null]]));

    store(&pipeline, &mut model, &[], &[with(rival, json!({"duration": 200.12346, "artist_id": "AR000099"}))]);
    assert_eq!(ids(), json!([["SO000005"], ["SO000005"], ["SO000001"]]));
}

#[test]
fn a_late_song_does_not_scan_the_plays() {
    const PLAYS: i64 = 10_000;
    let (pipeline, mut model) = (Pipeline::new(), Model::default());
    let consume = || pipeline.consumer(&["--until-caught-up", "--sink", "postgres"]).succeed();
    let postgres = pipeline.postgres();
    // A connection's statistics are published some time after it ends.
    let rows_read_once = |condition: &str| {
        let sql =
            format!("SELECT sum(seq_tup_read + idx_tup_fetch)::bigint FROM {PARTITIONS_OF_PLAYS} HAVING {condition}");
        eventually(condition, || postgres.query(&sql).first().and_then(|row| row[0].as_i64()).ok_or("not yet"))
    };
    let events: Vec<_> = (0..PLAYS).map(|item| play(item % 10, 1, item)).collect();
    model.add_events(&events);
    pipeline.send_events(&events);
    consume();
    let before = rows_read_once(&format!("sum(n_tup_ins) >= {PLAYS}"));

    model.add_songs(&[song(42)]);
    pipeline.send_songs(&[song(42)]);
    consume();
    let read = rows_read_once("sum(n_tup_upd) > 0") - before;
    assert!(read < PLAYS / 10, "one song read {read} of {PLAYS} plays");
    pipeline.assert_store_matches(Store::Postgres, &model);
}

#[test]
fn a_song_finds_a_play_that_another_process_stores_at_the_same_moment() {
    let pipeline = Pipeline::new();
    let consumers = [(); 3].map(|()| pipeline.consumer(&["--sink", "postgres"]).spawn());
    let (kafka, postgres) = (pipeline.kafka(), pipeline.postgres());
    eventually("the tables", || postgres.try_query("SELECT FROM {ns}.songs, {ns}.songplays"));
    wait_until("three members", || kafka.members(&pipeline.name("postgres")) == Some(3));
    // Slow commits make the two transactions overlap, so that neither would see the other's row.
    postgres.execute(
        "CREATE FUNCTION {ns}.linger() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(0.1); RETURN NULL; END'",
    );
    for table in ["songs", "songplays"] {
        postgres.execute(&format!(
            "CREATE CONSTRAINT TRIGGER linger AFTER INSERT ON {{ns}}.{table} INITIALLY DEFERRED \
             FOR EACH ROW EXECUTE FUNCTION {{ns}}.linger()"
        ));
    }

    let mut model = Model::default();
    for number in 0..12 {
        // The keys vary, so most pairs go to two processes.
        let (events, songs) = ([play(number, 1, number)], [song(number)]);
        std::thread::scope(|scope| {
            scope.spawn(|| pipeline.send_events(&events));
            pipeline.send_songs(&songs);
        });
        model.add_events(&events);
        model.add_songs(&songs);
        pipeline.wait_for_store(Store::Postgres, &model);
    }
    for consumer in consumers {
        consumer.stop();
    }
}

#[test]
fn a_song_whose_plays_take_longer_than_the_timeout_to_relink_is_stored_at_the_first_try() {
    let pipeline = Pipeline::new();
    // One song, so that all its plays are one statement.
    let songs = [song(1)];
    let events: Vec<_> = (0..600).map(|user| play(user, 1, 1)).collect();
    pipeline.send_events(&events);
    pipeline.consumer(&["--until-caught-up", "--sink", "postgres"]).succeed();
    pipeline.postgres().execute(
        "CREATE FUNCTION {ns}.dawdle() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(0.01); RETURN NULL; END';
         CREATE TRIGGER dawdle AFTER UPDATE ON {ns}.songplays FOR EACH ROW EXECUTE FUNCTION {ns}.dawdle()",
    );
    pipeline.send_songs(&songs);
    let finished = pipeline.consumer(&["--until-caught-up", "--sink", "postgres", "--give-up-after", "2s"]).succeed();
    assert!(!finished.stderr.contains("no answer"), "{}", finished.stderr);
    assert_eq!(pipeline.postgres().query("SELECT count(song_id) FROM {ns}.songplays")[0][0], 600);
}

#[test]
fn many_songs_with_one_key_are_not_read_for_each_play() {
    const MANY: i64 = 1000;
    let (pipeline, mut model) = (Pipeline::new(), Model::default());
    let twin = |number: i64| with(song(1), json!({"song_id": format!("SO{number:06}")}));
    let plays = |session| (0..MANY).map(|user| play(user, session, 1)).collect::<Vec<_>>();
    store(&pipeline, &mut model, &plays(1), &[]);
    store(&pipeline, &mut model, &[], &(0..MANY).map(twin).collect::<Vec<_>>());
    store(&pipeline, &mut model, &plays(2), &[]);

    // A connection's statistics are published some time after it ends.
    let sql = format!(
        "SELECT sum(idx_tup_read)::bigint FROM pg_stat_user_indexes WHERE relid = '{{ns}}.songs'::regclass
         HAVING (SELECT sum(n_tup_ins) FROM {PARTITIONS_OF_PLAYS}) >= 2 * {MANY}"
    );
    let postgres = pipeline.postgres();
    let read = eventually("statistics", || postgres.query(&sql).first().and_then(|row| row[0].as_i64()).ok_or("none"));
    assert!(read < 20 * MANY, "{read} songs were read for {MANY} songs and twice as many plays");
}
