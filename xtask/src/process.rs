//! Tracks a server's process through its folder, so that any later command can signal it.
//!
//! The server inherits a lock on its `pid` file as standard input. The lock ends with the server and its children,
//! so an id that was left behind and now belongs to another program is never signalled.

use std::fs::{self, File};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process};

use crate::{folders, tools};

pub(crate) const POLL: Duration = Duration::from_millis(50);
const STOP_TIMEOUT: Duration = Duration::from_secs(120);

/// The process, running or not, of the server in a folder.
pub struct Process {
    folder: PathBuf,
}

impl Process {
    pub fn of(folder: &Path) -> Self {
        Self { folder: folder.to_owned() }
    }

    /// The servers whose folders are directly in `folder`.
    pub fn all_in(folder: &Path) -> Vec<Self> {
        let entries = fs::read_dir(folder).into_iter().flatten().flatten();
        entries.map(|entry| Self { folder: entry.path() }).filter(|process| process.last_address().is_some()).collect()
    }

    /// Where the server listened when it last started.
    pub(crate) fn last_address(&self) -> Option<SocketAddr> {
        fs::read_to_string(self.folder.join("address")).ok()?.parse().ok()
    }

    pub fn is_running(&self) -> bool {
        File::open(self.pid_file()).is_ok_and(|file| file.try_lock_shared().is_err())
    }

    /// Shuts the server down cleanly, and waits for that.
    pub fn stop(&self) -> Result<()> {
        // On SIGTERM Postgres would wait for its clients to leave.
        self.signal(if self.is_postgres() { Signal::Int } else { Signal::Term })?;
        self.thaw()?;
        self.wait_for_exit()
    }

    /// `kill -9`.
    pub fn kill(&self) -> Result<()> {
        self.freeze()?;
        self.signal_with_children(Signal::Kill)?;
        self.wait_for_exit()
    }

    /// Leaves connections open and unanswered until [`Self::thaw`].
    pub fn freeze(&self) -> Result<()> {
        // The parent stops first, so that it starts no child that would be missed.
        self.signal(Signal::Stop)?;
        self.signal_with_children(Signal::Stop)
    }

    pub fn thaw(&self) -> Result<()> {
        self.signal_with_children(Signal::Cont)
    }

    /// The quickest end for a server whose data is unwanted. A killed Postgres would leak its shared memory.
    pub fn discard(&self) -> Result<()> {
        if self.is_postgres() { self.stop() } else { self.kill() }
    }

    pub(crate) fn spawn(&self, mut command: Command, address: SocketAddr) -> Result<()> {
        fs::write(self.folder.join("address"), address.to_string())?;
        let lock = folders::lock(&self.pid_file())?;
        lock.set_len(0)?;
        let mut child =
            command.stdin(lock).spawn().with_context(|| format!("cannot run {}", command.get_program().display()))?;
        fs::write(self.pid_file(), child.id().to_string())?;
        // A child that nobody waits for would linger as a zombie.
        thread::spawn(move || child.wait());
        Ok(())
    }

    fn pid_file(&self) -> PathBuf {
        self.folder.join("pid")
    }

    fn is_postgres(&self) -> bool {
        self.folder.join("data/PG_VERSION").exists()
    }

    fn pid(&self) -> Option<String> {
        if self.is_running() { fs::read_to_string(self.pid_file()).ok() } else { None }
    }

    fn signal(&self, signal: Signal) -> Result<()> {
        match self.pid() {
            Some(pid) => send(&pid, signal),
            None => Ok(()),
        }
    }

    fn signal_with_children(&self, signal: Signal) -> Result<()> {
        // Each of Postgres's children leads its own process group, so they are signalled one by one.
        if let Some(pid) = self.pid().filter(|_| self.is_postgres()) {
            let children = Command::new(tools::PGREP.get()?).args(["-P", &pid]).output()?.stdout;
            String::from_utf8(children)?.lines().try_for_each(|child| send(child, signal))?;
        }
        self.signal(signal)
    }

    fn wait_for_exit(&self) -> Result<()> {
        let deadline = Instant::now() + STOP_TIMEOUT;
        while self.is_running() {
            let pid_file = self.pid_file();
            ensure!(Instant::now() < deadline, "the process in {} has not stopped", pid_file.display());
            thread::sleep(POLL);
        }
        Ok(())
    }
}

fn send(pid: &str, signal: Signal) -> Result<()> {
    let target = pid.parse().ok().and_then(Pid::from_raw).with_context(|| format!("{pid:?} is no process id"))?;
    match kill_process(target, signal) {
        Ok(()) | Err(rustix::io::Errno::SRCH) => Ok(()),
        Err(error) => Err(error).with_context(|| format!("cannot signal process {pid}")),
    }
}
