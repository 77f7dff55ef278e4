//! Runs one side of a race.

use std::process::Command;

use anyhow::{Result, ensure};
use sparkify_tests::Lake;
use xtask::command::capture;
use xtask::peers::{self, Built};

use crate::rig::Namespace;
use crate::rows::{Fingerprint, fingerprint};
use crate::timing::{Timing, time};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
pub enum Side {
    Sparkify,
    Flink,
    Spark,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
pub enum Stores {
    /// Postgres and Cassandra at once
    Both,
    Postgres,
    Cassandra,
    /// Delta tables on disk, which the Flink job does not write
    Lake,
    /// The same on the local S3 server
    LakeOnS3,
}

impl Stores {
    /// As `--sink` has them.
    pub fn names(self) -> &'static str {
        match self {
            Stores::Both => "postgres,cassandra",
            Stores::Postgres => "postgres",
            Stores::Cassandra => "cassandra",
            Stores::Lake | Stores::LakeOnS3 => "lake",
        }
    }

    fn is_lake(self) -> bool {
        matches!(self, Stores::Lake | Stores::LakeOnS3)
    }

    pub fn lake(self, namespace: &Namespace) -> Result<Option<Lake>> {
        Ok(match self {
            Stores::Lake => Some(namespace.lake_on_disk()),
            Stores::LakeOnS3 => Some(namespace.lake_on_s3()?),
            Stores::Both | Stores::Postgres | Stores::Cassandra => None,
        })
    }

    /// Tells `command` where the lake is, if these stores are one.
    fn aim(self, namespace: &Namespace, mut command: Command) -> Result<Command> {
        command.envs(self.lake(namespace)?.into_iter().flat_map(|lake| lake.environment));
        Ok(command)
    }

    pub fn empty(self, namespace: &Namespace) -> Result<()> {
        match self.lake(namespace)? {
            Some(lake) => lake.delete_folder(""),
            None => namespace.rig.drop_tables(&namespace.name),
        }
        Ok(())
    }
}

pub struct Runner {
    pub side: Side,
    peer: Option<Built>,
}

impl Runner {
    pub const OURS: Runner = Runner { side: Side::Sparkify, peer: None };

    /// A side that is ready to fill any of `stores`.
    pub fn new(side: Side, stores: &[Stores]) -> Result<Runner> {
        let checkout = std::env::current_dir()?;
        let peer = match side {
            Side::Sparkify => None,
            Side::Flink => Some(peers::FLINK.build(&checkout)?),
            Side::Spark if stores.contains(&Stores::LakeOnS3) => Some(peers::SPARK.build(&checkout)?.with_s3()?),
            Side::Spark => Some(peers::SPARK.build(&checkout)?),
        };
        Ok(Runner { side, peer })
    }

    pub fn can_fill(&self, stores: Stores) -> bool {
        !(self.side == Side::Flink && stores.is_lake())
    }

    /// Makes the tables and drains the topics into them.
    pub fn run(&self, namespace: &Namespace, stores: Stores) -> Result<Timing> {
        let command = match &self.peer {
            None => namespace.command(&format!("consumer --until-caught-up --sink {}", stores.names())),
            Some(peer) if stores.is_lake() => namespace.aim(peer.command("SparkLakePeer")),
            Some(peer) => namespace.aim(peer.command(&format!("{:?}Peer", self.side))),
        };
        time(stores.aim(namespace, command)?.env("PEER_SINKS", stores.names()).env("PEER_OUTPUT", &namespace.name))
    }

    /// The rows that every side must leave: ours, from a run that is not timed, once `verify` has proved them all.
    pub fn reference(namespace: &Namespace, stores: Stores) -> Result<Fingerprint> {
        Runner::OURS.run(namespace, stores)?;
        let verify = namespace.command(&format!("consumer verify --format json --sink {}", stores.names()));
        let report: serde_json::Value = serde_json::from_str(&capture(&mut stores.aim(namespace, verify)?)?)?;
        let is_whole = |store: &serde_json::Value| store["not_checked"] == serde_json::json!([]);
        ensure!(report["stores"].as_array().is_some_and(|all| all.iter().all(is_whole)), "not all is stored: {report}");
        let rows = fingerprint(namespace, stores)?;
        stores.empty(namespace)?;
        Ok(rows)
    }
}
