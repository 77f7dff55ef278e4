//! A store's whole life on the newest Postgres, and through a pooler.

use sparkify_tests::records::{START_MS, jumble, song};
use sparkify_tests::{Model, Pipeline, Servers, Store};
use xtask::scratch::Scratch;
use xtask::servers::{Options, pgbouncer, postgres};
use xtask::{ports, tools};

use crate::foreign_keys::FOREIGN_KEYS;
use crate::partitions::{DAY_MS, dated, partitions_before, run};

#[test]
fn on_postgres_18() {
    let scratch = Scratch::new().unwrap();
    let server = postgres::server_of(&tools::POSTGRES_18, scratch.path(), ports::free().unwrap(), &Options::default());
    let server = server.unwrap();
    server.start().unwrap();
    upgrade_write_remove_rebuild_and_drop(postgres::url(server.address()));
}

#[test]
fn through_pgbouncer_in_transaction_mode() {
    let scratch = Scratch::new().unwrap();
    let server = pgbouncer::server(scratch.path(), ports::free().unwrap(), Servers::shared_postgres()).unwrap();
    server.start().unwrap();
    upgrade_write_remove_rebuild_and_drop(postgres::url(server.address()));
}

fn upgrade_write_remove_rebuild_and_drop(url: String) {
    let pipeline = &Pipeline::on(Servers { postgres: url, ..Servers::shared() });
    let songs: Vec<_> = (0..8).map(song).collect();
    pipeline.send_events(&jumble(1, 300, 10));
    pipeline.released_consumer(&["--until-caught-up", "--sink", "postgres"]).succeed();
    let postgres = pipeline.postgres();
    postgres.execute(FOREIGN_KEYS);
    postgres.execute("CREATE VIEW {ns}.mine AS TABLE {ns}.songplays");

    // Enough to go by COPY.
    let yesterday = jiff::Timestamp::now().as_millisecond() - DAY_MS;
    let recent: Vec<_> = (0..1500).map(|step| dated(step % 50, yesterday + step)).collect();
    pipeline.send_events(&[&recent[..], &[dated(1, START_MS + 90 * DAY_MS)]].concat());
    pipeline.send_songs(&songs);
    run(pipeline, &["--until-caught-up"]);
    run(pipeline, &["verify"]);

    let last_hundred = jiff::Timestamp::from_millisecond(yesterday + 1400).unwrap().to_string();
    run(pipeline, &["forget", "--user", "7", "--yes"]);
    run(pipeline, &["retract", "--from", &last_hundred, "--to", "2099-01-01", "--yes"]);
    run(pipeline, &["retain", "postgres=30days", "--yes"]);
    run(pipeline, &["--until-caught-up"]);
    let left: Vec<_> = recent[..1400].iter().filter(|play| play["userId"] != "7").cloned().collect();
    let model = Model::new(&left, &songs);
    pipeline.assert_store_matches(Store::Postgres, &model);
    assert_eq!(partitions_before(&postgres, 2020), 0);
    assert_eq!(postgres.query("SELECT FROM {ns}.mine").len(), left.len());

    for command in [&["rebuild", "--yes"][..], &["verify"], &["query", "levels"]] {
        run(pipeline, command);
    }
    pipeline.assert_store_matches(Store::Postgres, &model);
    postgres.execute("DROP VIEW {ns}.mine");
    run(pipeline, &["drop", "--yes"]);
    assert!(postgres.query("SELECT FROM pg_namespace WHERE nspname = '{ns}'").is_empty());
}
