//! Stores that the last release filled, in format 1, are upgraded whole. The lake has more tests of its own.

use serde_json::{Value, json};
use sparkify_tests::records::{jumble, play, song, with};
use sparkify_tests::{Model, Pipeline, Store, Table, block_on, public_data, wait_until};

use crate::foreign_keys::FOREIGN_KEYS;

use crate::listeners::{assert_stores, run, titled};

const VERSION: &str = "SELECT max(version) FROM {ns}.schema_version";

fn filled_by_the_release(pipeline: &Pipeline, sinks: &str) -> Model {
    let (events, songs) = (jumble(1, 500, 10), (0..8).map(song).collect::<Vec<_>>());
    pipeline.send_songs(&songs);
    pipeline.send_events(&events);
    pipeline.released_consumer(&["--until-caught-up", "--sink", sinks]).succeed();
    Model::new(&events, &songs)
}

fn versions(pipeline: &Pipeline) -> Value {
    json!([pipeline.postgres().query(VERSION)[0][0], pipeline.cassandra().query(VERSION)[0][0]])
}

/// Postgres's tables, columns, indexes, constraints and functions. Partitions follow the plays, and are left out.
fn shape(pipeline: &Pipeline) -> Vec<Value> {
    pipeline.postgres().query(
        "WITH tables AS (SELECT * FROM pg_class WHERE relnamespace = '{ns}'::regnamespace AND NOT relispartition)
         SELECT replace(item, '{ns}', '') FROM (
             SELECT concat_ws(' ', relname, pg_get_partkeydef(oid), obj_description(oid, 'pg_class')) FROM tables
             UNION ALL SELECT concat_ws(' ', table_name, ordinal_position, column_name, data_type, is_nullable)
             FROM information_schema.columns JOIN tables ON relname = table_name WHERE table_schema = '{ns}'
             UNION ALL SELECT indexdef FROM pg_indexes JOIN tables ON relname = tablename WHERE schemaname = '{ns}'
             UNION ALL SELECT pg_get_constraintdef(it.oid) FROM pg_constraint it JOIN tables ON tables.oid = conrelid
             UNION ALL SELECT pg_get_functiondef(oid) FROM pg_proc WHERE pronamespace = '{ns}'::regnamespace
         ) items (item) ORDER BY 1",
    )
}

#[test]
fn an_upgrade_needs_no_records_and_keeps_the_rows_and_all_that_users_added() {
    let pipeline = Pipeline::new().with_lake_on_disk();
    let mut model = filled_by_the_release(&pipeline, "postgres,cassandra,lake");
    let postgres = pipeline.postgres();
    postgres.execute(
        "CREATE VIEW {ns}.mine AS TABLE {ns}.users; CREATE INDEX my_index ON {ns}.songs (match_key);
         ALTER TABLE {ns}.users ADD COLUMN note text DEFAULT 'kept'; GRANT SELECT ON {ns}.users TO PUBLIC",
    );
    pipeline.cassandra().execute("ALTER TABLE {ns}.song_listeners ADD note text");
    for reading in [&["verify"][..], &["status"], &["query", "levels"], &["query", "listeners", "Song 1"]] {
        pipeline.consumer(reading).env_remove("SPARKIFY_LAKE").succeed();
    }
    assert_eq!(versions(&pipeline), json!([1, 1]), "commands that only read upgrade nothing");

    ["events", "songs"].iter().for_each(|topic| pipeline.kafka().expire(&pipeline.name(topic)));
    let later = [play(1, 30, 1), play(99, 30, 2)];
    pipeline.send_events(&later);
    model.add_events(&later);
    // One is killed as soon as it has begun, and two more start at once.
    pipeline.consumer(&[]).args(["-X", "session.timeout.ms=2000"]).spawn().wait_for_log("upgraded");
    for consumer in [(); 2].map(|()| pipeline.consumer(&["--until-caught-up"]).spawn()) {
        consumer.finish().expect_status(0);
    }

    assert_eq!(versions(&pipeline), json!([2, 2]));
    pipeline.assert_stores_match(&model);
    let kept = "SELECT (SELECT count(*) FROM {ns}.mine) = count(*), bool_and(note = 'kept'),
                       to_regclass('{ns}.my_index') IS NOT NULL, has_table_privilege('public', '{ns}.users', 'SELECT')
                FROM {ns}.users";
    assert_eq!(postgres.query(kept), [json!([true, true, true, true])]);
    assert!(!pipeline.cassandra().query("SELECT note FROM {ns}.song_listeners").is_empty());
    // The archive was made from the lake's staging tables, so all is proved.
    pipeline.consumer(&["verify"]).succeed();
}

#[test]
fn the_printed_scripts_give_the_same_tables_as_a_first_start() {
    let (upgraded, new) = (Pipeline::new(), Pipeline::new());
    let model = filled_by_the_release(&upgraded, "postgres,cassandra");
    let script = |store| upgraded.consumer(&["schema", store, "--upgrade"]).succeed().stdout;
    for _twice in 0..2 {
        upgraded.postgres().execute(&script("postgres"));
        let cassandra = upgraded.cassandra();
        script("cassandra").split(';').filter(|cql| !cql.trim().is_empty()).for_each(|cql| cassandra.execute(cql));
    }
    let caught_up = upgraded.consumer(&["--until-caught-up"]).succeed();
    assert!(!caught_up.stderr.contains("upgraded") && caught_up.stdout.matches("after 0 records").count() == 2);
    upgraded.assert_stores_match(&model);
    let blind = "SELECT FROM {ns}.positions WHERE details::jsonb ->> 'last' IS NULL";
    assert!(upgraded.postgres().query(blind).is_empty(), "each position has learnt its last record");

    new.consumer(&["--until-caught-up", "--sink", "postgres"]).succeed();
    assert_eq!(shape(&upgraded), shape(&new));
}

#[test]
fn what_users_added_to_the_plays_passes_to_the_partitioned_table() {
    let pipeline = Pipeline::new();
    let mut model = filled_by_the_release(&pipeline, "postgres");
    let dated = |user, ts: i64| with(play(user, 1, 1), json!({"ts": ts}));
    let (misdated, later) = ([dated(98, 3_881_520_000_000)], [dated(99, 1_600_000_000_000)]);
    pipeline.send_events(&misdated);
    pipeline.released_consumer(&["--until-caught-up", "--sink", "postgres"]).succeed();
    let postgres = pipeline.postgres();
    postgres.execute(FOREIGN_KEYS);
    postgres.execute(
        "ALTER TABLE {ns}.songplays ADD n serial, ADD shout text GENERATED ALWAYS AS (upper(level)) STORED,
             ADD CONSTRAINT sane CHECK (length > 0);
         CREATE INDEX by_user ON {ns}.songplays (user_id) WHERE level = 'paid';
         CREATE VIEW {ns}.heard WITH (security_barrier)
             AS SELECT n, hour FROM {ns}.songplays JOIN {ns}.time USING (start_time);
         CREATE TABLE {ns}.notes (at timestamptz REFERENCES {ns}.time);
         GRANT SELECT ON {ns}.time, {ns}.heard TO PUBLIC; GRANT SELECT (level) ON {ns}.songplays TO PUBLIC;
         COMMENT ON TABLE {ns}.time IS 'Ours'; COMMENT ON COLUMN {ns}.songplays.level IS 'Paid or free';
         COMMENT ON INDEX {ns}.by_user IS 'For billing'",
    );
    let additions = "
        SELECT concat_ws(' ', relname, reloptions, obj_description(oid, 'pg_class'), pg_get_viewdef(oid),
                         replace(pg_get_indexdef(oid), 'ONLY ', ''), coalesce(relacl, acldefault('r', relowner)))
        FROM pg_class WHERE relnamespace = '{ns}'::regnamespace AND relname IN ('songplays', 'time', 'heard', 'by_user')
        UNION ALL SELECT concat_ws(' ', attname, attacl, attgenerated, col_description(attrelid, attnum),
                                   pg_get_serial_sequence('{ns}.songplays', attname))
        FROM pg_attribute WHERE attrelid = '{ns}.songplays'::regclass AND attnum > 0
        UNION ALL SELECT conname || pg_get_constraintdef(oid) FROM pg_constraint
        WHERE conrelid IN ('{ns}.songplays'::regclass, '{ns}.notes'::regclass) AND conparentid = 0
        ORDER BY 1";
    let before = postgres.query(additions);

    pipeline.send_events(&later);
    pipeline.consumer(&["--until-caught-up", "--sink", "postgres"]).succeed();
    model.add_events(&[misdated, later].concat());
    pipeline.assert_store_matches(Store::Postgres, &model);
    assert_eq!(postgres.query(additions), before);
    assert_eq!(postgres.query("TABLE {ns}.heard").len(), model.rows(Table::Songplays).len());
    let partitions = postgres.query("SELECT FROM {ns}.songplays GROUP BY tableoid");
    assert_eq!(partitions.len(), 3, "the old table does not stretch to the play from a wrong clock");
}

#[test]
fn what_cannot_be_carried_over_is_named_and_nothing_is_changed() {
    let pipeline = Pipeline::new();
    let model = filled_by_the_release(&pipeline, "postgres");
    let postgres = pipeline.postgres();
    let upgrade = || pipeline.consumer(&["--until-caught-up", "--sink", "postgres"]).finish();
    postgres.execute(
        "CREATE MATERIALIZED VIEW {ns}.hourly AS SELECT hour FROM {ns}.time;
         CREATE UNIQUE INDEX by_id ON {ns}.songplays (songplay_id);
         CREATE FUNCTION {ns}.title({ns}.songplays) RETURNS text RETURN $1.song_title;
         CREATE POLICY paying ON {ns}.songplays USING (level = 'paid')",
    );
    let before = shape(&pipeline);
    let refusal = upgrade().expect_status(1).stderr;
    assert!(["hourly", "by_id", "title", "paying"].iter().all(|name| refusal.contains(name)), "{refusal}");
    assert_eq!(shape(&pipeline), before);

    postgres.execute(
        "DROP MATERIALIZED VIEW {ns}.hourly; DROP INDEX {ns}.by_id; DROP FUNCTION {ns}.title;
         DROP POLICY paying ON {ns}.songplays; CREATE TABLE {ns}.removals (reason text)",
    );
    upgrade().expect_status(1).expect_stderr("not ours (removals)");
    let script = pipeline.consumer(&["schema", "postgres", "--upgrade"]).succeed().stdout;
    let refusal = block_on(pipeline.postgres().client.batch_execute(&script)).unwrap_err();
    assert!(format!("{refusal:?}").contains("removals; rename it"), "{refusal:?}");

    postgres.execute("DROP TABLE {ns}.removals");
    upgrade().expect_status(0);
    pipeline.assert_store_matches(Store::Postgres, &model);
}

#[test]
fn a_released_consumer_that_still_runs_writes_nothing_more() {
    let pipeline = Pipeline::new();
    let mut model = filled_by_the_release(&pipeline, "postgres");
    let mut old = pipeline.released_consumer(&["--sink", "postgres"]).spawn();
    old.wait_until_ready();
    // It is held in mid-write, after its last look at the version, while the tables are upgraded.
    let (postgres, upgrade) = (pipeline.postgres(), pipeline.consumer(&["schema", "postgres", "--upgrade"]).succeed());
    let later = [play(99, 1, 1)];
    postgres.execute("BEGIN; LOCK {ns}.positions IN SHARE MODE");
    pipeline.send_events(&later);
    let waiters = "SELECT FROM pg_locks WHERE relation = '{ns}.positions'::regclass AND NOT granted";
    wait_until("its write", || !postgres.query(waiters).is_empty());
    postgres.execute(&upgrade.stdout);

    old.wait_for_log("schema version 2");
    pipeline.assert_store_matches(Store::Postgres, &model);
    old.stop();
    pipeline.consumer(&["--until-caught-up", "--sink", "postgres"]).succeed();
    model.add_events(&later);
    pipeline.assert_store_matches(Store::Postgres, &model);
}

#[test]
fn cassandras_summaries_are_put_right_again_when_a_released_consumer_writes_after_the_upgrade() {
    let pipeline = Pipeline::new();
    let mut model = filled_by_the_release(&pipeline, "cassandra");
    // The repair's rows have stamps of their own, which a removal has to outrank.
    let cassandra = pipeline.cassandra();
    cassandra.execute("DELETE FROM {ns}.session_library WHERE sessionid = 1");
    pipeline.released_consumer(&["verify", "--repair", "--sink", "cassandra"]).succeed();
    assert_stores(&pipeline, &model);
    for (round, moves_its_position) in [(1, true), (2, false)] {
        let later = [titled(play(90 + round, 1, 0), "Replaced", "Name"), play(90 + round, 1, 0)];
        let positions = cassandra.query("SELECT JSON * FROM {ns}.positions");
        pipeline.send_events(&later);
        model.add_events(&later);
        // It stands for one that was frozen after its last look at the version.
        let version = cassandra.query("SELECT JSON * FROM {ns}.schema_version WHERE version = 2");
        cassandra.execute("DELETE FROM {ns}.schema_version WHERE version = 2");
        pipeline.released_consumer(&["--until-caught-up", "--sink", "cassandra"]).succeed();
        let restore = |table: &str, rows: &[Value]| {
            for row in rows {
                cassandra.execute(&format!("INSERT INTO {{ns}}.{table} JSON '{}'", row[0].as_str().unwrap()));
            }
        };
        restore("schema_version", &version);
        if !moves_its_position {
            restore("positions", &positions);
        }
        assert_stores(&pipeline, &model);
    }
    run(&pipeline, &["forget", "--user", "1", "--yes"]).expect_status(0);
    run(&pipeline, &["--until-caught-up"]).expect_status(0);
    assert!(pipeline.rows(Table::SessionLibrary).iter().all(|row| row[2] != 1));
}

#[test]
fn a_user_whose_level_a_wrong_clock_had_fixed_is_put_right() {
    let pipeline = Pipeline::new().with_lake_on_disk();
    let sinks = ["--sink", "postgres,lake"];
    let soon = jiff::Timestamp::now().as_millisecond() + 600_000;
    let dated = |user, item, ts: i64, level| with(play(user, 1, item), json!({"ts": ts, "level": level}));
    // Kafka still has the second user's wrong play, and only the lake the first's.
    pipeline.send_events(&[dated(1, 0, 3_881_520_000_000, "wrong")]);
    pipeline.released_consumer(&["--until-caught-up"]).args(sinks).succeed();
    pipeline.kafka().expire(&pipeline.name("events"));
    pipeline.send_events(&[
        dated(2, 0, 3_881_520_000_000, "wrong"),
        dated(1, 1, soon, "right"),
        dated(2, 1, soon, "right"),
    ]);
    pipeline.released_consumer(&["--until-caught-up"]).args(sinks).succeed();
    let levels = || pipeline.rows(Table::Users).iter().map(|user| user[4].clone()).collect::<Value>();
    assert_eq!(levels(), json!(["wrong", "wrong"]));

    pipeline.consumer(&["--until-caught-up"]).args(sinks).succeed();
    assert_eq!(levels(), json!(["right", "right"]));
    pipeline.consumer(&["verify"]).args(sinks).succeed();
}

#[test]
fn a_rebuild_upgrades_every_store_before_it_empties_any() {
    let pipeline = Pipeline::new();
    let model = filled_by_the_release(&pipeline, "postgres,cassandra");
    pipeline.consumer(&["rebuild", "--sink", "postgres,cassandra", "--yes"]).succeed();
    pipeline.assert_stores_match(&model);
}

#[test]
#[ignore = "needs --public-data"]
fn the_public_month_is_exact_when_the_release_stored_its_plays_and_its_songs_come_later() {
    let pipeline = Pipeline::new().with_lake_on_disk();
    let inputs = [public_data("log_data"), public_data("song_data")];
    pipeline.replay(&inputs[..1]);
    pipeline.released_consumer(&["--until-caught-up"]).succeed();
    pipeline.replay(&inputs[1..]);
    pipeline.catch_up();
    let model = Model::of_files(&inputs);
    pipeline.assert_stores_match(&model);
    pipeline.assert_store_matches(Store::Lake, &model);
    pipeline.consumer(&["verify"]).succeed();
}
