//! What both binaries need once: Kafka settings and topics, dead letters, logs, `/metrics`, retries and shutdown.

mod cluster;
mod dead_letter;
mod http;
mod kafka;
mod namespace;
mod notes;
mod outage;
mod own_topics;
mod process;
mod removals_topic;
mod requests;
mod s3;
mod terminal;

pub use cluster::{Cluster, TopicState};
pub use dead_letter::DeadLetter;
pub use http::serve;
pub use kafka::{KafkaOptions, KafkaSettings};
pub use namespace::Namespace;
pub use notes::read_notes;
pub use outage::{Outage, Permanent, is_permanent, tls_refusal};
pub use process::{LogOptions, Shutdown, Usage, run};
pub use removals_topic::{RemovalNote, RemovalsTopic};
pub use s3::{S3Address, S3Options, explain_s3_error};
pub use terminal::{Stdout, counted, grouped, printable};
