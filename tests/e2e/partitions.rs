//! Postgres's partitions appear as plays need them, and go when they have expired.

use serde_json::{Value, json};
use sparkify_tests::records::{START_MS, play, with};
use sparkify_tests::{Finished, Model, Pipeline, Postgres, Store};

use crate::foreign_keys::FOREIGN_KEYS;

pub const DAY_MS: i64 = 86_400_000;

pub fn dated(user: i64, ts: i64) -> Value {
    with(play(user, 1, 1), json!({"ts": ts}))
}

/// A command on Postgres alone, which must succeed.
#[track_caller]
pub fn run(pipeline: &Pipeline, arguments: &[&str]) -> Finished {
    pipeline.consumer(arguments).args(["--sink", "postgres"]).succeed()
}

pub fn partitions_before(postgres: &Postgres, year: i32) -> usize {
    postgres.query(&format!("SELECT FROM {{ns}}.partitions() WHERE lower(span) < '{year}-01-01'")).len()
}

#[test]
fn any_date_has_a_place_and_sparse_years_have_a_partition_a_month() {
    let pipeline = Pipeline::new();
    let ends = [946_684_800_000, 4_102_444_799_999];
    let two_years = (0..730).map(|day| START_MS + day * DAY_MS);
    let events: Vec<_> = (0..).zip(two_years.chain(ends)).map(|(user, ts)| dated(user, ts)).collect();
    pipeline.send_events(&events);
    run(&pipeline, &["--until-caught-up"]);
    let model = Model::new(&events, &[]);
    pipeline.assert_store_matches(Store::Postgres, &model);
    let postgres = pipeline.postgres();
    let partitions = partitions_before(&postgres, 2100);
    assert!((2 * 26..2 * 36).contains(&partitions), "{partitions} partitions");

    postgres.execute("DROP TABLE {ns}.songplays_2000_01_01, {ns}.time_2000_01_01");
    run(&pipeline, &["verify", "--repair"]);
    pipeline.assert_store_matches(Store::Postgres, &model);
    let refusal = postgres.try_query("SELECT {ns}.make_room('2100-01-01Z')").unwrap_err();
    assert!(refusal.contains("not in the years 2000 to 2099"), "{refusal}");
}

#[test]
fn the_busier_the_stream_the_fewer_days_a_partition_has() {
    let pipeline = Pipeline::new();
    pipeline.send_events(&[dated(1, START_MS)]);
    run(&pipeline, &["--until-caught-up"]);
    let postgres = pipeline.postgres();
    // A row a page, which fills 130 MB in a moment.
    postgres.execute(
        "ALTER TABLE {ns}.songplays_2018_11_01 SET (fillfactor = 10);
         INSERT INTO {ns}.songplays (songplay_id, start_time, user_id, session_id, item_in_session, song_title)
         SELECT songplay_id, start_time, 2, 2, item, repeat('x', 800) FROM {ns}.songplays, generate_series(1, 16000) item;
         SELECT {ns}.make_room('2018-11-10Z')",
    );
    let days = "SELECT extract(day FROM upper(span) - lower(span))::int FROM {ns}.partitions() ORDER BY span";
    assert_eq!(json!(postgres.query(days)), json!([[1], [1], [2], [2]]));
}

#[test]
fn an_analysts_long_query_holds_up_neither_new_partitions_nor_expiry() {
    let pipeline = Pipeline::new();
    let now = jiff::Timestamp::now().as_millisecond();
    pipeline.send_events(&[dated(1, START_MS), dated(2, START_MS + 1)]);
    run(&pipeline, &["--until-caught-up"]);
    let (postgres, analyst) = (pipeline.postgres(), pipeline.postgres());
    postgres.execute(FOREIGN_KEYS);
    let drop_all = "SELECT count({ns}.drop_partition(partition)) FROM {ns}.partitions()";
    assert_eq!(postgres.query(drop_all), [json!([0])], "nothing has expired");
    analyst
        .execute("BEGIN; SELECT FROM {ns}.songplays JOIN {ns}.time USING (start_time) JOIN {ns}.users USING (user_id)");

    let recent = [dated(1, now)];
    pipeline.send_events(&recent);
    run(&pipeline, &["retain", "postgres=13months", "--yes"]);
    run(&pipeline, &["--until-caught-up", "--give-up-after", "4s"]);
    pipeline.assert_store_matches(Store::Postgres, &Model::new(&recent, &[]));
    assert_eq!(partitions_before(&postgres, 2019), 2);

    analyst.execute("COMMIT");
    run(&pipeline, &["--until-caught-up"]);
    assert_eq!(partitions_before(&postgres, 2019), 0);
    assert_eq!(postgres.query(drop_all), [json!([0])], "the rest has not expired");
    pipeline.assert_store_matches(Store::Postgres, &Model::new(&recent, &[]));
}
