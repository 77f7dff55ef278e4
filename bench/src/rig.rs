//! The servers that a measurement runs on, and a namespace on them.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering};

use anyhow::{Context, Result};
use sparkify_tests::{Cassandra, Kafka, Lake, Postgres, Servers};
use tempfile::TempDir;
use xtask::command::capture;
use xtask::scratch::Scratch;
use xtask::servers::{Options, Profile, postgres, s3};
use xtask::stack::{self, Member, Port};

pub struct Rig {
    pub servers: Servers,
    s3: Option<SocketAddr>,
    binaries: PathBuf,
    _scratch: Option<Scratch>,
}

impl Rig {
    pub fn start(running: Option<PathBuf>, needs_s3: bool) -> Result<Rig> {
        let (folder, scratch) = match running {
            Some(folder) => (folder, None),
            None => {
                let scratch = Scratch::new()?;
                let mut members = Member::ALL.map(|member| (member, Port::Free)).to_vec();
                members.retain(|&(member, _)| member != Member::S3 || needs_s3);
                stack::up(scratch.path(), &members, &Options { profile: Profile::Benchmark, ..Options::default() })?;
                (scratch.path().to_owned(), Some(scratch))
            }
        };
        let address =
            |member: Member| member.address(&folder).with_context(|| format!("{} is not running", member.name()));
        let servers = Servers {
            kafka: address(Member::Kafka)?.to_string(),
            cassandra: address(Member::Cassandra)?.to_string(),
            postgres: postgres::url(address(Member::Postgres)?),
        };
        let s3 = needs_s3.then(|| address(Member::S3)).transpose()?;
        Ok(Rig { servers, s3, binaries: std::env::current_exe()?.with_file_name(""), _scratch: scratch })
    }

    pub fn namespace(&self) -> Result<Namespace<'_>> {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let name = format!("bench_{}_{}", std::process::id(), COUNT.fetch_add(1, Ordering::Relaxed));
        Ok(Namespace { rig: self, name, folder: TempDir::new()? })
    }

    pub fn postgres(&self, schema: &str) -> Postgres {
        Postgres::connect(&self.servers.postgres, schema)
    }

    pub fn cassandra(&self, keyspace: &str) -> Cassandra {
        Cassandra::connect(&self.servers.cassandra, keyspace)
    }

    /// Also ends the vacuums and compactions that would otherwise run on into the next measurement.
    pub fn drop_tables(&self, name: &str) {
        self.postgres(name).execute("DROP SCHEMA IF EXISTS {ns} CASCADE");
        self.cassandra(name).execute("DROP KEYSPACE IF EXISTS {ns}");
    }
}

/// Its topics, tables and folder are removed on drop.
pub struct Namespace<'a> {
    pub rig: &'a Rig,
    pub name: String,
    folder: TempDir,
}

impl Namespace<'_> {
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// The lake that `--lake lake` names.
    pub fn lake_on_disk(&self) -> Lake {
        Lake::on_disk(self.folder(), &self.name)
    }

    pub fn lake_on_s3(&self) -> Result<Lake> {
        Ok(Lake::on_s3(s3::environment(self.rig.s3.context("S3 is not running")?), &self.name))
    }

    pub fn aim(&self, mut command: Command) -> Command {
        let Servers { kafka, cassandra, postgres } = &self.rig.servers;
        command.current_dir(self.folder()).envs([
            ("SPARKIFY_NAMESPACE", &self.name),
            ("SPARKIFY_KAFKA", kafka),
            ("SPARKIFY_CASSANDRA", cassandra),
            ("SPARKIFY_POSTGRES", postgres),
        ]);
        command
    }

    /// `line` is one of our binaries and its arguments, none of which holds a space.
    pub fn command(&self, line: &str) -> Command {
        let mut words = line.split(' ');
        let mut command = self.aim(Command::new(self.rig.binaries.join(words.next().unwrap_or_default())));
        command.args(words);
        command
    }

    pub fn run(&self, line: &str) -> Result<String> {
        capture(&mut self.command(line))
    }

    pub fn count_events(&self) -> u64 {
        Kafka::new(&self.rig.servers.kafka).ends(&self.events_topic()).iter().sum::<i64>() as u64
    }

    pub fn events_topic(&self) -> String {
        format!("{}.events", self.name)
    }
}

impl Drop for Namespace<'_> {
    fn drop(&mut self) {
        if let Err(error) = self.run("consumer drop --yes") {
            eprintln!("namespace {} is left in place: {error:#}", self.name);
        }
    }
}
