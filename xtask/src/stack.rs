//! The stack: one Kafka, Cassandra and Postgres, and optionally S3, with their data in one folder.

use std::fs;
use std::net::SocketAddr;
use std::path::Path;
use std::thread;

use anyhow::{Result, bail, ensure};

use crate::process::Process;
use crate::servers::{self, Options, Profile, Server, cassandra, kafka, postgres, s3};
use crate::{folders, ports};

/// Tells the tests which stack is theirs.
pub const TEST_STACK_VARIABLE: &str = "SPARKIFY_TEST_STACK";
/// Tells the tests where the public data is.
pub const PUBLIC_DATA_VARIABLE: &str = "SPARKIFY_TEST_PUBLIC_DATA";
/// Tells the tests of upgrades where the last release's consumer is.
pub const RELEASED_CONSUMER_VARIABLE: &str = "SPARKIFY_TEST_RELEASED_CONSUMER";
/// Tells the long run how many faults to cause.
pub const FAULT_COUNT_VARIABLE: &str = "SPARKIFY_TEST_FAULT_COUNT";
/// Tells the long run its first seed.
pub const FAULT_SEED_VARIABLE: &str = "SPARKIFY_TEST_FAULT_SEED";

/// One of the stack's servers.
#[derive(Clone, Copy, PartialEq)]
pub enum Member {
    Kafka,
    Cassandra,
    Postgres,
    S3,
}

impl Member {
    pub const ALL: [Self; 4] = [Self::Kafka, Self::Cassandra, Self::Postgres, Self::S3];

    /// Also the name of its folder.
    pub fn name(self) -> &'static str {
        match self {
            Self::Kafka => "kafka",
            Self::Cassandra => "cassandra",
            Self::Postgres => "postgres",
            Self::S3 => "s3",
        }
    }

    /// The port on which the binaries look for it.
    fn default_port(self) -> u16 {
        match self {
            Self::Kafka => 9092,
            Self::Cassandra => 9042,
            Self::Postgres => 15432,
            Self::S3 => 8333,
        }
    }

    /// Where it listens, if it is running in `stack`.
    pub fn address(self, stack: &Path) -> Option<SocketAddr> {
        let process = self.process(stack);
        if process.is_running() { process.last_address() } else { None }
    }

    fn process(self, stack: &Path) -> Process {
        Process::of(&stack.join(self.name()))
    }

    /// The variables that point the binaries at it.
    pub fn environment(self, address: SocketAddr) -> Vec<(&'static str, String)> {
        match self {
            Self::Kafka => vec![("SPARKIFY_KAFKA", address.to_string())],
            Self::Cassandra => vec![("SPARKIFY_CASSANDRA", address.to_string())],
            Self::Postgres => vec![("SPARKIFY_POSTGRES", postgres::url(address))],
            Self::S3 => s3::environment(address),
        }
    }

    fn configure(self, stack: &Path, port: u16, options: &Options) -> Result<Server> {
        match self {
            Self::Kafka => Ok(kafka::cluster(stack, &[port], options)?.remove(0)),
            Self::Cassandra => {
                let mut options = options.clone();
                if options.profile == Profile::Test {
                    // Spares every CREATE and DROP a flush of the schema tables. Tests never crash this node.
                    options.flags.push("-Dcassandra.unsafesystem=true".to_owned());
                }
                Ok(cassandra::cluster(stack, 1, port, &options)?.remove(0))
            }
            Self::Postgres => postgres::server(stack, port, options),
            Self::S3 => s3::server(stack, port, options),
        }
    }
}

/// How a member's port is chosen.
#[derive(Clone, Copy)]
pub enum Port {
    /// The one it had last time, or else the default.
    Usual,
    Free,
    Exactly(u16),
}

/// Starts those of `members` that are not running in `stack`. If one fails, those that this call started are stopped.
pub fn up(stack: &Path, members: &[(Member, Port)], options: &Options) -> Result<()> {
    let stack = folders::create(stack)?;
    let _starting = folders::lock(&stack.join("lock"))?;
    let mut servers = Vec::new();
    for &(member, port) in members {
        let name = member.name();
        let port = match (member.address(&stack), port) {
            (Some(address), Port::Exactly(port)) if address.port() != port => {
                bail!("{name} is running on {address}: run `cargo xtask down` before changing its port")
            }
            (Some(_), _) => continue,
            (None, Port::Usual) => {
                member.process(&stack).last_address().map_or(member.default_port(), |last| last.port())
            }
            (None, Port::Free) => ports::free()?,
            (None, Port::Exactly(port)) => port,
        };
        ensure!(port != 0, "0 is no port for {name}: --free-ports picks one");
        servers.push((member, member.configure(&stack, port, options)?));
    }
    if servers.is_empty() {
        return Ok(());
    }

    let names: Vec<_> = servers.iter().map(|(member, _)| member.name()).collect();
    eprintln!("Starting {} in {}", names.join(", "), stack.display());
    let started = servers::start_all(servers.iter().map(|(_, server)| server)).and_then(|()| {
        let s3_server = servers.iter().find(|(member, _)| *member == Member::S3);
        s3_server.map_or(Ok(()), |(_, server)| s3::create_bucket(server, s3::BUCKET))
    });
    if started.is_err() {
        servers.iter().try_for_each(|(_, server)| server.process().stop())?;
    }
    started
}

/// Stops every server in `stack` and keeps its data.
pub fn down(stack: &Path) -> Result<()> {
    thread::scope(|scope| {
        let stopping: Vec<_> = Process::all_in(stack).into_iter().map(|one| scope.spawn(move || one.stop())).collect();
        stopping.into_iter().try_for_each(|thread| thread.join().expect("stopping does not panic"))
    })
}

/// Ends every server in `stack` and deletes its members' data, but nothing else that the folder holds.
pub fn wipe(stack: &Path) -> Result<()> {
    Process::all_in(stack).iter().try_for_each(Process::discard)?;
    for folder in Member::ALL.map(|member| stack.join(member.name())) {
        if Process::of(&folder).last_address().is_some() {
            fs::remove_dir_all(folder)?;
        }
    }
    Ok(())
}

/// The variables that point the binaries at the members running in `stack`.
pub fn environment(stack: &Path) -> Vec<(&'static str, String)> {
    let mut variables = Vec::new();
    for member in Member::ALL {
        if let Some(address) = member.address(stack) {
            variables.extend(member.environment(address));
        }
    }
    variables
}
