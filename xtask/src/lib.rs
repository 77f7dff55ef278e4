//! Installs, starts and disturbs real Kafka, Cassandra, Postgres and S3 servers on loopback, without Docker.
//!
//! Nothing here may depend on the product's crates: it runs before the tools that build them are installed.

pub mod command;
pub mod folders;
mod java;
pub mod peers;
pub mod ports;
pub mod process;
mod profile;
pub mod python;
pub mod scratch;
pub mod servers;
pub mod shell;
pub mod stack;
pub mod tools;
