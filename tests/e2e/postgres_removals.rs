//! What is particular to removals in Postgres: steps, shared instants, foreign keys and wrong clocks.

use serde_json::{Value, json};
use sparkify_tests::records::{START_MS, with};
use sparkify_tests::{Model, Pipeline, Store, Table, wait_until};

use crate::foreign_keys::FOREIGN_KEYS;
use crate::partitions::{DAY_MS, dated, run};

fn stored_with_foreign_keys(events: &[Value]) -> Pipeline {
    let pipeline = Pipeline::new();
    pipeline.send_events(events);
    run(&pipeline, &["--until-caught-up"]);
    pipeline.postgres().execute(FOREIGN_KEYS);
    pipeline
}

fn plays_removed(pipeline: &Pipeline) -> Value {
    pipeline.postgres().query("SELECT plays FROM {ns}.removals")[0][0].clone()
}

#[test]
fn forgetting_takes_several_steps_and_leaves_the_instants_that_others_share() {
    // User 2 shares every hundredth of user 1's instants.
    let at = |user, step: i64| dated(user, START_MS + step * 60_000);
    let kept: Vec<_> = (0..110).map(|step| at(2, 100 * step)).collect();
    let forgotten: Vec<_> = (0..11_000).map(|step| at(1, step)).collect();
    let pipeline = Pipeline::new();
    pipeline.send_events(&[&kept[..], &forgotten].concat());
    run(&pipeline, &["--until-caught-up"]);
    run(&pipeline, &["forget", "--user", "1", "--yes"]);

    // The last play is locked, so the consumer is killed with one step done.
    let (postgres, blocker) = (pipeline.postgres(), pipeline.postgres());
    blocker.execute("BEGIN; SELECT FROM {ns}.songplays ORDER BY start_time DESC LIMIT 1 FOR UPDATE");
    let killed = pipeline.consumer(&["--sink", "postgres", "-X", "session.timeout.ms=2000"]).spawn();
    wait_until("a step", || {
        !postgres.query("SELECT FROM {ns}.removals WHERE plays > 0 AND stage = 'deleting'").is_empty()
    });
    drop(killed);
    blocker.execute("COMMIT");

    run(&pipeline, &["--until-caught-up"]);
    pipeline.assert_store_matches(Store::Postgres, &Model::new(&kept, &[]));
    assert_eq!(plays_removed(&pipeline), 11_000);
}

#[test]
fn a_retraction_gives_users_the_rows_of_their_remaining_plays() {
    let named = |user, day: i64, name| with(dated(user, START_MS + day * DAY_MS), json!({"lastName": name}));
    let kept = [named(1, 0, "older"), named(1, 1, "right"), named(2, 4, "after")];
    let bad = [named(1, 2, "bad"), named(2, 2, "bad"), named(3, 2, "only bad")];
    let pipeline = stored_with_foreign_keys(&[kept.clone(), bad].concat());
    run(&pipeline, &["retract", "--from", "2018-11-03", "--to", "2018-11-04", "--yes"]);
    run(&pipeline, &["--until-caught-up"]);
    pipeline.assert_store_matches(Store::Postgres, &Model::new(&kept, &[]));
    assert_eq!(plays_removed(&pipeline), 3);
    run(&pipeline, &["verify"]);
}

#[test]
fn a_play_from_a_wrong_clock_keeps_its_user_when_their_newest_expires() {
    let misdated = [with(dated(1, 3_881_520_000_000), json!({"lastName": "Misdated"}))];
    let pipeline = stored_with_foreign_keys(&misdated);
    // Dated after Kafka took the other, so it is the newer.
    let newest = jiff::Timestamp::now().as_millisecond();
    pipeline.send_events(&[dated(1, newest), dated(2, START_MS)]);
    run(&pipeline, &["--until-caught-up"]);
    assert!(pipeline.rows(Table::Users).iter().all(|user| user[2] != "Misdated"));

    wait_until("it to be a second old", || jiff::Timestamp::now().as_millisecond() > newest + 1000);
    run(&pipeline, &["retain", "postgres=1s", "--yes"]);
    run(&pipeline, &["--until-caught-up"]);
    pipeline.assert_store_matches(Store::Postgres, &Model::new(&misdated, &[]));
    assert_eq!(plays_removed(&pipeline), 2);

    run(&pipeline, &["forget", "--user", "1", "--yes"]);
    run(&pipeline, &["--until-caught-up"]);
    pipeline.assert_store_matches(Store::Postgres, &Model::default());
    assert!(pipeline.postgres().query("SELECT FROM {ns}.misdated_plays").is_empty());
}
