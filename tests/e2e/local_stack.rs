//! The servers that `cargo xtask` starts, and the ways in which tests disturb them.

use std::net::TcpListener;
use std::time::Duration;

use serde_json::json;
use sparkify_tests::{Pipeline, Postgres, block_on, records};
use xtask::ports;
use xtask::scratch::Scratch;
use xtask::servers::{Options, postgres, s3};
use xtask::stack::{self, Member, Port};

fn connect(folder: &std::path::Path) -> Postgres {
    Postgres::connect(&postgres::url(Member::Postgres.address(folder).unwrap()), "public")
}

#[test]
fn the_shared_servers_answer() {
    let pipeline = Pipeline::new();
    let event = records::play(1, 1, 0);
    pipeline.send_events(std::slice::from_ref(&event));
    let read: Vec<_> = pipeline.kafka().read(&pipeline.name("events")).iter().map(|record| record.json()).collect();
    assert_eq!(read, [event]);
    assert_eq!(pipeline.cassandra().query("SELECT data_center FROM system.local"), [json!(["datacenter1"])]);
    let role = pipeline.postgres().query("SELECT rolname, rolsuper FROM pg_roles WHERE rolname = current_user");
    assert_eq!(role, [json!(["sparkify", false])]);
}

#[test]
fn data_and_ports_survive_down_but_not_a_wipe() {
    let scratch = Scratch::new().unwrap();
    let up = |port| stack::up(scratch.path(), &[(Member::Postgres, port)], &Options::default()).unwrap();
    up(Port::Free);
    let environment = stack::environment(scratch.path());
    connect(scratch.path()).execute("CREATE TABLE kept AS SELECT 7 AS number");

    stack::down(scratch.path()).unwrap();
    assert_eq!(stack::environment(scratch.path()), []);
    up(Port::Usual);
    assert_eq!(stack::environment(scratch.path()), environment);
    assert_eq!(connect(scratch.path()).query("SELECT number FROM kept"), [json!([7])]);

    stack::wipe(scratch.path()).unwrap();
    up(Port::Free);
    assert_eq!(connect(scratch.path()).query("SELECT to_regclass('kept') IS NULL"), [json!([true])]);
}

#[test]
fn a_server_can_be_frozen_killed_and_restarted() {
    let scratch = Scratch::new().unwrap();
    let server = postgres::server(scratch.path(), ports::free().unwrap(), &Options::default()).unwrap();
    server.start().unwrap();
    let connection = connect(scratch.path());
    connection.execute("CREATE TABLE kept AS SELECT 7 AS number");

    server.process().freeze().unwrap();
    let query = connection.client.batch_execute("SELECT 1");
    assert!(block_on(async { tokio::time::timeout(Duration::from_millis(200), query).await }).is_err());
    server.process().thaw().unwrap();
    connection.execute("SELECT 1");

    server.process().kill().unwrap();
    assert!(connection.try_query("SELECT 1").is_err());
    server.start().unwrap();
    assert_eq!(connect(scratch.path()).query("SELECT number FROM kept"), [json!([7])]);
}

#[test]
fn a_bucket_that_exists_can_be_made_again() {
    let scratch = Scratch::new().unwrap();
    let server = s3::server(scratch.path(), ports::free().unwrap(), &Options::default()).unwrap();
    server.start().unwrap();
    s3::create_bucket(&server, s3::BUCKET).unwrap();
    s3::create_bucket(&server, s3::BUCKET).expect("`up --s3` does this at every start");
}

#[test]
fn a_port_in_use_is_named() {
    let scratch = Scratch::new().unwrap();
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap();
    let members = [(Member::Postgres, Port::Exactly(address.port()))];
    let error = format!("{:#}", stack::up(scratch.path(), &members, &Options::default()).unwrap_err());
    assert!(error.contains(&format!("Postgres cannot listen on {address}")) && error.contains("in use"), "{error}");
}

#[test]
fn a_server_that_dies_is_explained_by_its_log() {
    let scratch = Scratch::new().unwrap();
    let options = Options::default().set("no_such_setting", "1");
    let error = stack::up(scratch.path(), &[(Member::Postgres, Port::Free)], &options).unwrap_err().to_string();
    let log = scratch.path().join("postgres/server.log");
    assert!(error.contains(log.to_str().unwrap()) && error.contains("no_such_setting"), "{error}");
}
