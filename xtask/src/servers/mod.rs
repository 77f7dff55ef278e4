//! A configured server, which can be started again and again on the same ports and data.
//!
//! Each server runs in its own folder, and its configuration names files relative to that folder.

pub mod cassandra;
pub mod kafka;
pub mod pgbouncer;
pub mod postgres;
pub mod s3;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::net::{SocketAddr, TcpListener};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};

use crate::command::excerpt;
use crate::folders;
use crate::process::{POLL, Process};
pub use crate::profile::Profile;

const START_TIMEOUT: Duration = Duration::from_secs(300);

/// What sets one server apart from the standard one.
#[derive(Clone, Default)]
pub struct Options {
    pub profile: Profile,
    /// Outlive the terminal and ignore its Ctrl-C.
    pub detached: bool,
    /// Added to the server's configuration file, or replacing what is there. Values are in that file's syntax,
    /// and `{standard}` in one stands for the value that it replaces.
    pub settings: Vec<(String, String)>,
    /// Names and contents of files to put in the server's folder: certificates, `pg_hba.conf`.
    pub files: Vec<(String, Vec<u8>)>,
    /// More flags for the JVM, or for SeaweedFS.
    pub flags: Vec<String>,
    /// Used once, when the data is made: arguments of Kafka's `format`, or SQL for Postgres's superuser.
    pub bootstrap: Vec<String>,
}

impl Options {
    #[must_use]
    pub fn set(mut self, key: &str, value: &str) -> Self {
        self.settings.push((key.to_owned(), value.to_owned()));
        self
    }

    /// A configuration file: the `key SEPARATOR value` lines of `standard`, overridden by the settings.
    fn configuration(&self, standard: &str, separator: &str) -> String {
        let standard = standard.lines().filter_map(|line| line.trim().split_once(separator));
        let mut merged: BTreeMap<_, _> = standard.map(|(key, value)| (key, value.to_owned())).collect();
        for (key, value) in &self.settings {
            let old = merged.entry(key).or_default();
            *old = value.replace("{standard}", old);
        }
        merged.iter().map(|(key, value)| format!("{key}{separator}{value}\n")).collect()
    }

    /// Makes the folder of a server's node (`kafka`, `kafka-2`, …) with the files in it.
    fn folder(&self, parent: &Path, name: &str, node: usize) -> Result<PathBuf> {
        let folder = folders::create(&parent.join(if node == 1 { name.to_owned() } else { format!("{name}-{node}") }))?;
        for (name, content) in &self.files {
            fs::write(folder.join(name), content)?;
        }
        Ok(folder)
    }
}

pub struct Server {
    title: &'static str,
    folder: PathBuf,
    /// Everywhere it listens; clients use the first.
    pub addresses: Vec<SocketAddr>,
    command: Box<dyn Fn() -> Command + Send + Sync>,
    /// What its log says once it serves clients, which is later than it listens.
    ready_line: &'static str,
    detached: bool,
}

impl Server {
    pub fn address(&self) -> SocketAddr {
        self.addresses[0]
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// For stopping, killing and freezing it.
    pub fn process(&self) -> Process {
        Process::of(&self.folder)
    }

    /// Starts it, unless it is running, and waits until it serves clients.
    pub fn start(&self) -> Result<()> {
        start_all([self])
    }

    fn log_file(&self) -> PathBuf {
        self.folder.join("server.log")
    }

    fn spawn(&self) -> Result<()> {
        if self.log_file().exists() {
            fs::rename(self.log_file(), self.folder.join("previous.log"))?;
        }
        let log = File::create(self.log_file())?;
        let mut command = (self.command)();
        command.current_dir(&self.folder).stdout(log.try_clone()?).stderr(log);
        if self.detached {
            command.process_group(0);
        }
        self.process().spawn(command, self.address())
    }

    fn check_ports(&self) -> Result<()> {
        for address in &self.addresses {
            TcpListener::bind(address).with_context(|| {
                let (title, flag) = (self.title, self.title.to_lowercase());
                format!("{title} cannot listen on {address} (stop what is there, or pass --{flag}-port)")
            })?;
        }
        Ok(())
    }
}

/// Starts those of `servers` that are not running, side by side, and waits until all serve clients.
pub fn start_all<'a>(servers: impl IntoIterator<Item = &'a Server>) -> Result<()> {
    let servers: Vec<_> = servers.into_iter().collect();
    let stopped: Vec<_> = servers.iter().filter(|server| !server.process().is_running()).collect();
    stopped.iter().try_for_each(|server| server.check_ports())?;
    stopped.iter().try_for_each(|server| server.spawn())?;
    servers.iter().try_for_each(|server| wait_until_ready(server))
}

fn wait_until_ready(server: &Server) -> Result<()> {
    let deadline = Instant::now() + START_TIMEOUT;
    let (title, log_file) = (server.title, server.log_file());
    loop {
        let is_running = server.process().is_running();
        let log = String::from_utf8_lossy(&fs::read(&log_file)?).into_owned();
        let ending = || format!("Its log, {}, ends:\n{}", log_file.display(), excerpt(&log));
        if !is_running {
            bail!("{title} stopped while starting. {}", ending());
        }
        if log.contains(server.ready_line) {
            return Ok(());
        }
        ensure!(Instant::now() < deadline, "{title} is not ready after {START_TIMEOUT:?}. {}", ending());
        thread::sleep(POLL);
    }
}

fn loopback(port: u16) -> SocketAddr {
    SocketAddr::from(([127, 0, 0, 1], port))
}
