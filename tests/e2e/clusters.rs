//! Clusters that are still starting, partly down, or behind tunnels.

use std::net::SocketAddr;

use rdkafka::consumer::{BaseConsumer, Consumer};
use sparkify_tests::records::{lines, play};
use sparkify_tests::{Model, Pipeline, Relay, Servers, Store};
use xtask::ports;
use xtask::scratch::Scratch;
use xtask::servers::{self, Options, Server, cassandra, kafka};

const FEW_REPLICAS: &str = "fewer than 3 replicas";

fn list(addresses: impl IntoIterator<Item = SocketAddr>) -> String {
    addresses.into_iter().map(|address| address.to_string()).collect::<Vec<_>>().join(",")
}

fn tunnel(address: &str, servers: &[SocketAddr]) -> Relay {
    Relay::tunnel(address.parse().unwrap(), servers)
}

/// The broker that leads the only partition of the groups' topic, which makes it every group's coordinator.
fn coordinator<'a>(pipeline: &Pipeline, brokers: &'a [Server]) -> &'a Server {
    let client: BaseConsumer = pipeline.kafka().config.create().unwrap();
    let metadata = client.fetch_metadata(Some("__consumer_offsets"), std::time::Duration::from_secs(60)).unwrap();
    &brokers[metadata.topics()[0].partitions()[0].leader() as usize - 1]
}

#[test]
fn topics_get_three_replicas_though_a_broker_is_late_or_down() {
    let scratch = Scratch::new().unwrap();
    let options = Options::default().set("offsets.topic.replication.factor", "1");
    let brokers = kafka::cluster(scratch.path(), &[(); 3].map(|()| ports::free().unwrap()), &options).unwrap();
    let on = |kafka: String| Pipeline::on(Servers { kafka, ..Servers::shared() });
    let replay =
        |pipeline: &Pipeline| pipeline.producer(&["--replay"]).arg(pipeline.write("log.json", lines(&[play(1, 1, 0)])));

    // The third broker has never started, so only the cluster's settings tell of it.
    servers::start_all(&brokers[..2]).unwrap();
    let early = on(brokers[0].address().to_string());
    let mut consumer = early.consumer(&["--sink", "postgres"]).spawn();
    consumer.wait_for_log("seems to be starting");
    assert!(early.kafka().replicas(&early.name("events")).is_empty());
    brokers[2].start().unwrap();
    consumer.wait_until_ready();
    assert_eq!(early.kafka().replicas(&early.name("events")), [3; 6]);
    assert_eq!(early.kafka().topic_setting(&early.name("events"), "min.insync.replicas"), "2");
    assert!(!consumer.stderr().contains(FEW_REPLICAS));

    // With the coordinator down, nobody can say that the running consumer's group has no members.
    let stopped = coordinator(&early, &brokers);
    stopped.process().stop().unwrap();
    let running = list(brokers.iter().map(Server::address).filter(|&address| address != stopped.address()));
    let dropping = early.consumer(&["drop", "--sink", "postgres", "--yes", "--kafka", &running]).spawn();

    // The metadata no longer lists that broker, but the controller still counts it.
    let late = on(running);
    replay(&late).succeed();
    assert_eq!(late.kafka().replicas(&late.name("events")), [3; 6]);

    dropping.finish().expect_status(1).expect_stderr("from its coordinator");
    assert_eq!(early.postgres().query("SELECT FROM {ns}.songplays").len(), 0);
}

#[test]
fn a_keyspace_waits_for_its_nodes_and_each_is_reached_through_its_own_tunnel() {
    let (scratch, port) = (Scratch::new().unwrap(), ports::free().unwrap());
    let options = Options { flags: vec!["-Dcassandra.unsafesystem=true".into()], ..Options::default() };
    let nodes = cassandra::cluster(scratch.path(), 2, port, &options).unwrap();
    let [first, second] = [&nodes[0], &nodes[1]].map(Server::address);
    let pipeline = Pipeline::on(Servers { cassandra: first.to_string(), ..Servers::shared() });
    let consumer = |contact_points: &str| pipeline.consumer(&["--sink", "cassandra", "--cassandra", contact_points]);
    let events: Vec<_> = (1..=20).map(|user| play(user, user, 0)).collect();
    pipeline.send_events(&events);

    nodes[0].start().unwrap();
    consumer(&list([first, second])).spawn().wait_for_log("by --cassandra it has 2 nodes, of which 1 joined");
    let mut waiting = consumer(&list([first])).spawn();
    waiting.wait_for_log("by its list of seeds it has 2 nodes, of which 1 joined");
    nodes[1].start().unwrap();
    waiting.wait_for_log("has fewer than 3 replicas (2)");
    pipeline.wait_for_store(Store::Cassandra, &Model::new(&events, &[]));
    waiting.stop();

    // At the first node's broadcast address, on the tunnels' port, is the second node. The second's has nothing.
    let tunnel_port = ports::free().unwrap();
    let to_second = tunnel(&format!("127.0.0.1:{tunnel_port}"), &[second]);
    let to_first = tunnel(&format!("127.0.0.9:{tunnel_port}"), &[first]);
    consumer(&list([to_first.address, to_second.address])).arg("verify").succeed();
    let refused = |contact_point: &Relay, cause: &str| {
        let refused = consumer(&list([contact_point.address])).arg("verify").finish().expect_status(1);
        let said = refused.stdout + &refused.stderr;
        assert!(said.contains(cause) && said.contains("a separate address for each of the 2 nodes"), "{said}");
    };
    refused(&to_first, "another server answers in place of node");
    refused(&to_second, "no node answers at the address that it broadcasts");
    refused(
        &tunnel(&format!("127.0.0.9:{}", ports::free().unwrap()), &[first, second]),
        "no node answers at the address that it broadcasts",
    );
}

#[test]
fn one_cassandra_node_is_reached_through_a_published_port() {
    let pipeline = Pipeline::new();
    let published =
        tunnel(&format!("127.0.0.9:{}", ports::free().unwrap()), &[pipeline.servers.cassandra.parse().unwrap()]);
    // The node broadcasts 127.0.0.1. Whatever has the same port there must be left alone.
    let stranger = std::net::TcpListener::bind(("127.0.0.1", published.address.port())).unwrap();
    stranger.set_nonblocking(true).unwrap();
    let events = [play(1, 1, 0), play(2, 2, 0)];
    pipeline.send_events(&events);

    pipeline
        .consumer(&["--until-caught-up", "--sink", "cassandra", "--cassandra", &list([published.address])])
        .succeed();
    pipeline.assert_store_matches(Store::Cassandra, &Model::new(&events, &[]));
    assert_eq!(stranger.accept().unwrap_err().kind(), std::io::ErrorKind::WouldBlock);
}
