//! Runs the real binaries, and watches their output, endpoints and exit.

use std::ffi::OsStr;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;
use std::{env, fs, thread};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::NamedTempFile;

use crate::eventually;

/// A command line for `producer` or `consumer`.
pub struct Program(Command);

impl From<Command> for Program {
    fn from(command: Command) -> Self {
        Self(command)
    }
}

impl Program {
    /// The binary with an empty environment. `Pipeline::producer` and `Pipeline::consumer` add the test's servers.
    pub fn bare(name: &str) -> Self {
        let test_binary = env::current_exe().unwrap();
        Self::at(&test_binary.ancestors().nth(2).unwrap().join(name))
    }

    /// Any program, with an empty environment.
    pub fn at(path: &Path) -> Self {
        let mut command = Command::new(path);
        command.env_clear().stdin(Stdio::null());
        Self(command)
    }

    #[must_use]
    pub fn arg(self, argument: impl AsRef<OsStr>) -> Self {
        self.args([argument])
    }

    #[must_use]
    pub fn args(mut self, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.0.args(arguments);
        self
    }

    #[must_use]
    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.0.env(name, value);
        self
    }

    #[must_use]
    pub fn env_remove(mut self, name: &str) -> Self {
        self.0.env_remove(name);
        self
    }

    #[must_use]
    pub fn current_dir(mut self, folder: impl AsRef<Path>) -> Self {
        self.0.current_dir(folder);
        self
    }

    #[must_use]
    pub fn stdin(mut self, input: impl Into<Stdio>) -> Self {
        self.0.stdin(input);
        self
    }

    pub fn spawn(mut self) -> Running {
        // Files, because a full pipe would block the program.
        let (stdout, stderr) = (NamedTempFile::new().unwrap(), NamedTempFile::new().unwrap());
        self.0.stdout(stdout.reopen().unwrap()).stderr(stderr.reopen().unwrap());
        let words = [self.0.get_program()].into_iter().chain(self.0.get_args());
        let line = words.map(OsStr::to_string_lossy).collect::<Vec<_>>().join(" ");
        let child = self.0.spawn().unwrap_or_else(|error| panic!("cannot run {line}: {error}"));
        Running { line, child, stdout, stderr }
    }

    /// Runs it to its end, whatever the status.
    #[track_caller]
    pub fn finish(self) -> Finished {
        self.spawn().finish()
    }

    /// Runs it to its end with both outputs going to a pipe that nobody reads, as after `2>&1 | head`.
    #[track_caller]
    pub fn status_with_closed_output(mut self) -> Option<i32> {
        let (_, writer) = std::io::pipe().unwrap();
        let child = self.0.stdout(writer.try_clone().unwrap()).stderr(writer).spawn().unwrap();
        let (stdout, stderr) = (NamedTempFile::new().unwrap(), NamedTempFile::new().unwrap());
        Running { line: format!("{:?}", self.0.get_args()), child, stdout, stderr }.finish().status
    }

    /// Runs it to its end, which must be status 0.
    #[track_caller]
    pub fn succeed(self) -> Finished {
        self.finish().expect_status(0)
    }
}

/// A running binary. Dropping it is `kill -9`, and shows its log if the test is failing.
pub struct Running {
    line: String,
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl Running {
    pub fn stdout(&self) -> String {
        text(&self.stdout)
    }

    pub fn stderr(&self) -> String {
        text(&self.stderr)
    }

    pub fn pid(&self) -> Pid {
        Pid::from_child(&self.child)
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    pub fn signal(&mut self, signal: Signal) {
        assert!(self.is_running(), "{} has exited", self.line);
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Waits for a line of the log that holds `text`, and returns it.
    #[track_caller]
    pub fn wait_for_log(&mut self, text: &str) -> String {
        eventually(&format!("a log line with {text:?}"), || {
            let was_running = self.is_running();
            let line = self.stderr().lines().find(|line| line.contains(text)).map(str::to_owned);
            assert!(was_running || line.is_some(), "{} exited without logging {text:?}", self.line);
            line.ok_or("there is none")
        })
    }

    /// Where it says that it serves its metrics.
    pub fn address(&mut self) -> String {
        let line = self.wait_for_log("serving metrics");
        line.split_whitespace().find_map(|word| word.strip_prefix("address=")).expect(&line).to_owned()
    }

    /// The status and body of one of its endpoints.
    pub fn get(&mut self, path: &str) -> (u16, String) {
        http_get(&self.address(), path)
    }

    /// The sum of the series called `name` that have all of `labels`, or `None` if there are none.
    pub fn metric(&mut self, name: &str, labels: &[(&str, &str)]) -> Option<f64> {
        let is_wanted = |series: &str| {
            series.split('{').next() == Some(name)
                && labels.iter().all(|(label, value)| series.contains(&format!("{label}=\"{value}\"")))
        };
        let (_, body) = self.get("/metrics");
        let samples = body.lines().filter_map(|line| line.rsplit_once(' ')).filter(|(series, _)| is_wanted(series));
        samples.map(|(_, value)| value.parse::<f64>().unwrap()).reduce(|sum, value| sum + value)
    }

    #[track_caller]
    pub fn wait_until_ready(&mut self) {
        eventually("/readyz", || match self.get("/readyz") {
            (200, _) => Ok(()),
            (_, body) => Err(body),
        });
    }

    /// Waits for it to exit.
    #[track_caller]
    pub fn finish(mut self) -> Finished {
        let status = eventually("the program to exit", || self.child.try_wait().unwrap().ok_or("it still runs"));
        Finished { line: self.line.clone(), status: status.code(), stdout: self.stdout(), stderr: self.stderr() }
    }

    /// Sends SIGTERM, and waits for it to exit with status 0.
    #[track_caller]
    pub fn stop(mut self) -> Finished {
        self.signal(Signal::Term);
        self.finish().expect_status(0)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        // Both fail only if it has exited already.
        let _ = self.child.kill();
        let _ = self.child.wait();
        if thread::panicking() {
            eprintln!("--- log of {}\n{}", self.line, self.stderr());
        }
    }
}

/// The status and body of a local server's answer.
pub fn http_get(address: &str, path: &str) -> (u16, String) {
    let mut connection = TcpStream::connect(address).unwrap();
    connection.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    write!(connection, "GET {path} HTTP/1.0\r\n\r\n").unwrap();
    let mut response = String::new();
    connection.read_to_string(&mut response).unwrap();
    let (head, body) = response.split_once("\r\n\r\n").expect(&response);
    (head.split(' ').nth(1).unwrap().parse().unwrap(), body.to_owned())
}

fn text(file: &NamedTempFile) -> String {
    String::from_utf8_lossy(&fs::read(file).unwrap()).into_owned()
}

#[derive(Debug)]
pub struct Finished {
    line: String,
    /// `None` if a signal ended it.
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Finished {
    #[track_caller]
    pub fn expect_status(self, status: i32) -> Self {
        assert_eq!(self.status, Some(status), "status of {}\n{}{}", self.line, self.stdout, self.stderr);
        self
    }

    /// The status of `--until-caught-up`: 3 if it wrote dead letters, else 0.
    #[track_caller]
    pub fn expect_caught_up(self) -> Self {
        let status = if self.stderr.contains("dead letters") { 3 } else { 0 };
        self.expect_status(status)
    }

    #[track_caller]
    pub fn expect_stderr(self, text: &str) -> Self {
        assert!(self.stderr.contains(text), "{} did not say {text:?}:\n{}", self.line, self.stderr);
        self
    }
}
