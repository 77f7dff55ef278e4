//! The Kafka flags, and the client settings that they lead to.

use std::path::PathBuf;

use anyhow::{Context, Result};
use rdkafka::ClientConfig;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::KafkaError;

use crate::{Namespace, Usage};

const LOCAL_BROKER: &str = "127.0.0.1:9092";
const SETTINGS_VARIABLE: &str = "SPARKIFY_KAFKA_SETTINGS";

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Kafka")]
pub struct KafkaOptions {
    /// Bootstrap servers [default: 127.0.0.1:9092]
    #[arg(long, env = "SPARKIFY_KAFKA", global = true, value_name = "HOST:PORT,…")]
    kafka: Option<String>,

    /// A librdkafka setting, as in kcat; may be repeated, and adds to those in the variable, one a line
    #[arg(short = 'X', env = SETTINGS_VARIABLE, hide_env_values = true, global = true)]
    #[arg(value_name = "KEY=VALUE", value_delimiter = '\n')]
    kafka_setting: Vec<String>,

    /// A file of librdkafka settings, one KEY=VALUE a line
    #[arg(long, env = "SPARKIFY_KAFKA_CONFIG", global = true, value_name = "FILE")]
    kafka_config: Option<PathBuf>,

    /// Names the topics, groups, Postgres schema and keyspace
    #[arg(long, env = "SPARKIFY_NAMESPACE", global = true, default_value = "sparkify", value_name = "NAME")]
    pub namespace: Namespace,

    /// Partitions of a topic that has to be created
    #[arg(long, env = "SPARKIFY_PARTITIONS", global = true, default_value_t = 6, value_name = "N")]
    #[arg(value_parser = clap::value_parser!(i32).range(1..=10_000))]
    partitions: i32,

    /// Replicas of a topic that has to be created [default: 3, or as many as the cluster has brokers]
    #[arg(long, env = "SPARKIFY_REPLICATION_FACTOR", global = true, value_name = "N")]
    #[arg(value_parser = clap::value_parser!(i32).range(1..=100))]
    replication_factor: Option<i32>,
}

/// The flags, read and checked. It has no `Debug` because the settings may hold passwords.
#[derive(Clone)]
pub struct KafkaSettings {
    pub namespace: Namespace,
    pub(crate) partitions: i32,
    pub(crate) replication_factor: Option<i32>,
    servers: String,
    /// The user's librdkafka settings.
    given: Vec<(String, String)>,
}

impl KafkaOptions {
    pub fn load(&self) -> Result<KafkaSettings> {
        let mut given = self.given_settings()?;
        // The OpenSSL that is built in does not know where this system keeps its certificates.
        if !given.iter().any(|(key, _)| key == "ssl.ca.location" || key == "ssl.ca.pem") {
            given.push(("ssl.ca.location".into(), std::env::var("SSL_CERT_FILE").unwrap_or_else(|_| "probe".into())));
        }
        // The servers may be among the settings, under either name, but --kafka wins.
        let listed = given.extract_if(.., |(key, _)| key == "bootstrap.servers" || key == "metadata.broker.list");
        let listed = listed.last().map(|(_, servers)| servers);
        Ok(KafkaSettings {
            namespace: self.namespace.clone(),
            partitions: self.partitions,
            replication_factor: self.replication_factor,
            servers: self.kafka.clone().or(listed).unwrap_or_else(|| LOCAL_BROKER.into()),
            given,
        })
    }

    /// The user's librdkafka settings: the file's, the variable's, then the flags'. The last value of each wins.
    fn given_settings(&self) -> Result<Vec<(String, String)>> {
        let mut given = Vec::new();
        if let Some(path) = &self.kafka_config {
            let text = std::fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
            for (number, line) in (1..).zip(text.trim_start_matches('\u{feff}').lines().map(str::trim)) {
                if !line.is_empty() && !line.starts_with('#') {
                    given.push(setting(line, &format!("{}:{number}", path.display()))?);
                }
            }
        }
        // clap reads the variable only when there is no flag, which would drop a password kept there.
        for pair in std::env::var(SETTINGS_VARIABLE).unwrap_or_default().lines().filter(|pair| !pair.is_empty()) {
            given.push(setting(pair, SETTINGS_VARIABLE)?);
        }
        for pair in self.kafka_setting.iter().filter(|pair| !pair.is_empty()) {
            given.push(setting(pair, "-X")?);
        }
        Ok(given)
    }
}

/// Checks one `key=value`. No message repeats the value, as rdkafka's own would.
fn setting(pair: &str, source: &str) -> Result<(String, String), Usage> {
    let (key, value) = pair.split_once('=').ok_or_else(|| Usage(format!("{source}: expected KEY=VALUE")))?;
    let (key, value) = (key.trim(), value.trim());
    match ClientConfig::new().set(key, value).create_native_config() {
        Ok(_) => Ok((key.into(), value.into())),
        Err(KafkaError::ClientConfig(_, cause, ..)) => {
            Err(Usage(format!("{source}: {}", cause.replace(&format!("\"{value}\" "), ""))))
        }
        Err(_) => Err(Usage(format!("{source}: the setting holds a NUL character"))),
    }
}

impl KafkaSettings {
    /// Names the cluster in messages.
    pub fn describe(&self) -> String {
        format!("Kafka at {}", self.servers)
    }

    /// A client's settings. The user's override `tuning`, but not `required`, on which correctness rests.
    pub fn client(&self, tuning: &[(&str, &str)], required: &[(&str, &str)]) -> ClientConfig {
        let common = [
            ("client.id", "sparkify"),
            ("reconnect.backoff.max.ms", "2000"),
            ("socket.keepalive.enable", "true"),
            // Only an unanswered request reveals a connection that hangs.
            ("socket.timeout.ms", "10000"),
            ("enable.metrics.push", "false"),
        ];
        let given = self.given.iter().map(|(key, value)| (key.as_str(), value.as_str()));
        let mut config = ClientConfig::new();
        for (key, value) in common.iter().chain(tuning).copied().chain(given).chain(required.iter().copied()) {
            config.set(key, value);
        }
        // A broker that creates a topic by itself gives it one partition and a week's retention.
        config.set("bootstrap.servers", &self.servers).set("allow.auto.create.topics", "false");
        let log_level = if config.get("debug").is_some() { RDKafkaLogLevel::Debug } else { RDKafkaLogLevel::Info };
        config.set_log_level(log_level);
        config
    }

    /// Settings of a producer that keeps order, sends nothing twice and partitions as Java's does.
    pub fn producer(&self, tuning: &[(&str, &str)]) -> ClientConfig {
        // A full batch on a slow link takes longer than any other request.
        let usual = [("compression.codec", "lz4"), ("partitioner", "murmur2_random"), ("socket.timeout.ms", "30000")];
        let tuning = [&usual, tuning].concat();
        let mut config = self.client(&tuning, &[("enable.idempotence", "true")]);
        // Two names for one setting would be applied in no fixed order.
        if config.get("compression.type").is_some() {
            config.remove("compression.codec");
        }
        config
    }
}
