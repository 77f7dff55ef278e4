//! `cargo xtask up` and `cargo xtask env`: the stack that a user works with.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use clap::Args;
use xtask::servers::{Options, Profile};
use xtask::stack::{self, Member, Port};
use xtask::{folders, shell};

#[derive(Args)]
pub struct Folder {
    /// The folder with the stack's data and logs [default: one for each user]
    #[arg(long, env = "SPARKIFY_STACK_DIR")]
    pub dir: Option<PathBuf>,
}

impl Folder {
    pub fn path(&self) -> Result<PathBuf> {
        self.dir.clone().map_or_else(folders::default_stack, Ok)
    }
}

#[derive(Args)]
pub struct Up {
    #[command(flatten)]
    pub folder: Folder,
    /// Start an S3 server too
    #[arg(long)]
    s3: bool,
    /// Use any free ports, so that several stacks can run at once
    #[arg(long)]
    free_ports: bool,
    /// Kafka's port [default: the last one used, at first 9092]
    #[arg(long, value_name = "PORT")]
    kafka_port: Option<u16>,
    /// Cassandra's port [default: the last one used, at first 9042]
    #[arg(long, value_name = "PORT")]
    cassandra_port: Option<u16>,
    /// Postgres's port [default: the last one used, at first 15432]
    #[arg(long, value_name = "PORT")]
    postgres_port: Option<u16>,
    /// The S3 server's port [default: the last one used, at first 8333]
    #[arg(long, value_name = "PORT", requires = "s3")]
    s3_port: Option<u16>,
}

impl Up {
    /// Starts the stack and returns its folder.
    pub fn start(&self) -> Result<PathBuf> {
        let port = |chosen: Option<u16>| match chosen {
            Some(port) => Port::Exactly(port),
            None if self.free_ports => Port::Free,
            None => Port::Usual,
        };
        let mut members = vec![
            (Member::Kafka, port(self.kafka_port)),
            (Member::Cassandra, port(self.cassandra_port)),
            (Member::Postgres, port(self.postgres_port)),
        ];
        if self.s3 {
            members.push((Member::S3, port(self.s3_port)));
        }
        let folder = self.folder.path()?;
        stack::up(&folder, &members, &Options { profile: Profile::Benchmark, detached: true, ..Options::default() })?;
        Ok(folder)
    }
}

/// Prints the addresses of the servers that run, and then fails if one has stopped.
pub fn print_environment(folder: &Path) -> Result<()> {
    let variables = stack::environment(folder);
    ensure!(!variables.is_empty(), "no stack is running in {}: `cargo xtask up` starts it", folder.display());
    for (name, value) in variables {
        println!("export {name}={}", shell::quote(&value));
    }
    for member in [Member::Kafka, Member::Cassandra, Member::Postgres] {
        let log = folder.join(member.name()).join("server.log");
        let advice = "`cargo xtask up` starts it again";
        ensure!(member.address(folder).is_some(), "{} has stopped: see {}; {advice}", member.name(), log.display());
    }
    Ok(())
}
