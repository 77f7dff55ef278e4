//! Kafka brokers, each also a KRaft controller.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::Result;

use super::{Options, Profile, Server, loopback};
use crate::command::capture;
use crate::{java, ports, tools};

const JARS: [&str; 3] =
    ["org.apache.kafka:kafka_2.13:4.4.0", "org.apache.kafka:kafka-tools:4.4.0", "org.slf4j:slf4j-simple:1.7.36"];
const CLUSTER_ID: &str = "c3BhcmtpZnktc3RyZWFtcw";

const LOG_FLAGS: [&str; 4] = [
    "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
    "-Dorg.slf4j.simpleLogger.log.kafka.server.KafkaRaftServer=info",
    "-Dorg.slf4j.simpleLogger.showDateTime=true",
    "-Dorg.slf4j.simpleLogger.dateTimeFormat=yyyy-MM-dd HH:mm:ss.SSS",
];

const TEST_SETTINGS: &str = "
    group.min.session.timeout.ms=500
    group.consumer.min.session.timeout.ms=1000
    group.consumer.min.heartbeat.interval.ms=100
    group.consumer.heartbeat.interval.ms=500
    log.cleaner.dedupe.buffer.size=2097152
    log.index.size.max.bytes=65536
    log.segment.delete.delay.ms=1000";

/// One of Kafka's own tools, such as `AclCommand`.
pub fn tool(class: &str) -> Result<Command> {
    let mut command = Command::new(tools::JAVA.get()?);
    command.args(LOG_FLAGS).args(java::flags(Profile::Test, "")).arg("-cp").arg(java::jars(&JARS)?.join("*"));
    command.arg(format!("org.apache.kafka.tools.{class}"));
    Ok(command)
}

/// One broker for each of `client_ports`, in folders under `parent`.
///
/// Clients use the listener `CLIENT`: to secure it, set `listener.security.protocol.map`.
pub fn cluster(parent: &Path, client_ports: &[u16], options: &Options) -> Result<Vec<Server>> {
    let (java, classpath) = (tools::JAVA.get()?, java::jars(&JARS)?.join("*"));
    let controllers = client_ports.iter().map(|_| Ok(loopback(ports::free()?))).collect::<Result<Vec<_>>>()?;
    let voters: Vec<_> = (1..).zip(&controllers).map(|(node, address)| format!("{node}@{address}")).collect();
    let (voters, replicas) = (voters.join(","), client_ports.len().min(3));
    let tuning = if options.profile == Profile::Test { TEST_SETTINGS } else { "" };

    let mut brokers = Vec::new();
    for ((node, &port), controller) in (1..).zip(client_ports).zip(controllers) {
        let (client, internal) = (loopback(port), loopback(ports::free()?));
        let folder = options.folder(parent, "kafka", node)?;
        let standard = format!(
            "process.roles=broker,controller
            node.id={node}
            controller.quorum.voters={voters}
            controller.listener.names=CONTROLLER
            inter.broker.listener.name=INTERNAL
            listeners=CLIENT://{client},INTERNAL://{internal},CONTROLLER://{controller}
            advertised.listeners=CLIENT://{client},INTERNAL://{internal}
            listener.security.protocol.map=CLIENT:PLAINTEXT,INTERNAL:PLAINTEXT,CONTROLLER:PLAINTEXT
            log.dirs=data
            default.replication.factor={replicas}
            offsets.topic.replication.factor={replicas}
            offsets.topic.num.partitions=1
            transaction.state.log.replication.factor={replicas}
            transaction.state.log.num.partitions=1
            transaction.state.log.min.isr=1
            group.initial.rebalance.delay.ms=0
            {tuning}"
        );
        fs::write(folder.join("server.properties"), options.configuration(&standard, "="))?;

        if !folder.join("data/meta.properties").exists() {
            let mut format = Command::new(&java);
            format.current_dir(&folder).args(java::flags(Profile::Test, "")).arg("-cp").arg(&classpath);
            format.args(["kafka.tools.StorageTool", "format", "-t", CLUSTER_ID, "-c", "server.properties"]);
            capture(format.args(&options.bootstrap))?;
        }

        let flags = [java::flags(options.profile, "-Xmx1g"), options.flags.clone()].concat();
        let (java, classpath) = (java.clone(), classpath.clone());
        let command = move || {
            let mut command = Command::new(&java);
            command.args(LOG_FLAGS).args(&flags).arg("-cp").arg(&classpath).args(["kafka.Kafka", "server.properties"]);
            command
        };
        brokers.push(Server {
            title: "Kafka",
            folder,
            addresses: vec![client, internal, controller],
            command: Box::new(command),
            ready_line: "Kafka Server started",
            detached: options.detached,
        });
    }
    Ok(brokers)
}
