//! Faults of the servers and the stores.

use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};
use std::{fs, thread};

use rand::prelude::*;
use rustix::process::Signal;
use sparkify_tests::{Pipeline, Running, Store, wait_until};
use xtask::command::capture;
use xtask::servers::{Server, start_all};

use crate::lab::Service;
use crate::stores::{SINKS, execute_beside_writers};
use crate::storm::{POLL_INTERVAL, Storm};

pub fn kill(storm: &mut Storm, service: Service) {
    let node = storm.random.random_range(0..storm.lab.nodes[&service].len());
    let server = &storm.lab.nodes[&service][node];
    storm.feed.surge();
    server.process().kill().unwrap();
    sit_out(storm, service);
    server.start().unwrap();
}

pub fn freeze(storm: &mut Storm, service: Service) {
    let process = storm.lab.nodes[&service].choose(&mut storm.random).unwrap().process();
    storm.feed.surge();
    process.freeze().unwrap();
    sit_out(storm, service);
    process.thaw().unwrap();
}

/// Keeps the outage up for longer than the poll interval, and until the stores that it spares have gone on.
fn sit_out(storm: &Storm, service: Service) {
    let began = Instant::now();
    storm.feed.surge();
    if storm.lab.is_cluster(service) {
        storm.wait_for_progress(SINKS);
    } else if service != Service::Kafka {
        storm.wait_for_progress(SINKS.iter().filter(|sink| sink.service != Some(service)));
    }
    thread::sleep((POLL_INTERVAL * 5 / 4).saturating_sub(began.elapsed()));
}

/// They never recover, so the consumers have to give them up.
pub fn hang_connections(storm: &mut Storm, service: Service) {
    storm.feed.surge();
    storm.lab.proxies[&service].hang();
}

/// The server goes back to a snapshot of its disk, under consumers that know of later positions.
pub fn restore(storm: &mut Storm, service: Service) {
    let nodes = &storm.lab.nodes[&service];
    storm.feed.surge();
    take_snapshot(nodes);
    storm.feed.surge();
    storm.wait_for_progress(SINKS);

    storm.feed.surge();
    return_to_snapshot(nodes);
}

pub fn take_snapshot(nodes: &[Server]) {
    nodes.iter().for_each(|node| node.process().freeze().unwrap());
    for node in nodes {
        capture(Command::new("cp").current_dir(node.folder()).args(["-a", "data", "snapshot"])).unwrap();
    }
    nodes.iter().for_each(|node| node.process().thaw().unwrap());
}

pub fn return_to_snapshot(nodes: &[Server]) {
    nodes.iter().for_each(|node| node.process().kill().unwrap());
    for folder in nodes.iter().map(|node| node.folder()) {
        fs::remove_dir_all(folder.join("data")).unwrap();
        fs::rename(folder.join("snapshot"), folder.join("data")).unwrap();
    }
    start_all(nodes).unwrap();
}

/// As after a failover to a standby.
pub fn make_postgres_read_only(storm: &mut Storm) {
    let postgres = storm.pipeline.postgres();
    let set = |value: &str| {
        postgres.execute(&format!("ALTER DATABASE sparkify SET default_transaction_read_only = {value}"));
        postgres.execute(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity
             WHERE usename = current_user AND pid <> pg_backend_pid()",
        );
    };
    storm.feed.surge();
    set("on");
    sit_out_refusals(storm, "read-only transaction");
    set("off");
}

/// A trigger raises the error of a full disk at a batch's last table, since filling a real one takes privileges.
pub fn fill_postgres(storm: &mut Storm) {
    storm.feed.surge();
    execute_beside_writers(
        &storm.pipeline,
        "CREATE FUNCTION {ns}.refuse() RETURNS trigger LANGUAGE plpgsql
         AS $$ BEGIN RAISE disk_full USING MESSAGE = 'could not extend file: No space left on device'; END $$;
         CREATE TRIGGER refuse BEFORE INSERT ON {ns}.songplays EXECUTE FUNCTION {ns}.refuse()",
    );
    sit_out_refusals(storm, "No space left on device");
    execute_beside_writers(&storm.pipeline, "DROP FUNCTION {ns}.refuse CASCADE");
}

/// The operator must be able to see the outage, and its cause.
fn sit_out_refusals(storm: &mut Storm, cause: &str) {
    let letters = |storm: &Storm| storm.pipeline.kafka().ends(&storm.pipeline.name("dead-letters")).iter().sum::<i64>();
    let (letters_before, bad_before) = (letters(storm), storm.feed.source().bad.len());
    storm.feed.source().send_bad(50);
    sit_out(storm, Service::Postgres);
    for member in &mut storm.members {
        member.wait_for_log(cause);
        wait_until("the metric", || member.metric("sparkify_store_up", &[("sink", "postgres")]) == Some(0.0));
    }
    // A rebalance may repeat a letter, but a retry may not: a long outage would flood the topic.
    let (letters, bad) = (letters(storm) - letters_before, storm.feed.source().bad.len() - bad_before);
    assert!(letters as usize <= (SINKS.len() + 2) * bad, "{letters} dead letters were sent for {bad} records");
}

/// A file stands in place of the folder of the lake's tables, since permissions do not stop root.
pub fn block_lake(storm: &mut Storm) {
    let folder = Path::new(&storm.pipeline.lake().url);
    let (tables, aside) = (folder.join("delta"), folder.with_extension("aside"));
    storm.feed.surge();
    at_one_instant(storm, |_| fs::rename(&tables, &aside).and_then(|()| fs::write(&tables, "")).unwrap());
    sit_out(storm, Service::S3);
    let is_down = |member: &mut Running| member.metric("sparkify_store_up", &[("sink", "lake")]) == Some(0.0);
    wait_until("the writer's metric", || storm.members.iter_mut().any(is_down));
    at_one_instant(storm, |_| fs::remove_file(&tables).and_then(|()| fs::rename(&aside, &tables)).unwrap());
}

pub fn drop_store(storm: &mut Storm, name: &str) {
    let sink = SINKS.iter().find(|sink| sink.name == name).unwrap();
    storm.feed.surge();
    if sink.store == Store::Lake {
        // Files go one by one, and any that went after a refill had begun would be partial damage.
        at_one_instant(storm, sink.destroy);
    } else {
        (sink.destroy)(&storm.pipeline);
    }
}

/// Freezes the members wherever they are, so that to them all of `change` happens at once.
fn at_one_instant(storm: &mut Storm, change: impl FnOnce(&Pipeline)) {
    storm.members.iter_mut().for_each(|member| member.signal(Signal::Stop));
    // A call or a put that is under way still ends.
    thread::sleep(Duration::from_millis(100));
    change(&storm.pipeline);
    storm.members.iter_mut().for_each(|member| member.signal(Signal::Cont));
}
