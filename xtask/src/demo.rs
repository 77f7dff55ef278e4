//! `cargo xtask demo`: the whole pipeline on the sample in `data/`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use xtask::servers::postgres;
use xtask::shell;
use xtask::stack::{self, Member};
use xtask::{command, tools};

use crate::cargo;
use crate::up::Up;

/// The sample's users and sessions have the same ids as real ones, so it stays out of the default namespace.
const IN_SAMPLE: [&str; 2] = ["--namespace", "sample"];

const QUESTIONS: [(&str, &[&str]); 5] = [
    ("Cassandra: what was played at one point of a session?", &["query", "session", "338", "4"]),
    ("Cassandra: what did a user play in a session?", &["query", "user-session", "10", "182"]),
    ("Cassandra: who listened to a song?", &["query", "listeners", "All Hands Against His Own"]),
    ("Postgres: which songs were played most?", &["query", "top-songs", "--limit", "5"]),
    ("Postgres: which hours (UTC) are busiest?", &["query", "by-hour", "--limit", "3"]),
];

pub fn run(up: &Up) -> Result<()> {
    // The servers come first: a port in use should not be found after minutes of building.
    let stack = up.start()?;
    let binaries = cargo::build()?;
    let demo = Demo {
        stack,
        checkout: cargo::root()?,
        producer: binaries.join("producer"),
        consumer: binaries.join("consumer"),
    };

    demo.step("Send the sample's songs and events to Kafka", &demo.producer, &["--replay", "data"])?;
    demo.step("Store them in Cassandra and Postgres", &demo.consumer, &["--until-caught-up"])?;
    for (question, arguments) in QUESTIONS {
        demo.step(question, &demo.consumer, arguments)?;
    }
    let report = demo.relative(&binaries.with_file_name("report.html"));
    demo.step("Write a page with charts, to open in a browser", &demo.consumer, &["report", "--output", &report])?;
    demo.suggest_next_steps(up.folder.dir.as_deref())
}

struct Demo {
    stack: PathBuf,
    checkout: PathBuf,
    producer: PathBuf,
    consumer: PathBuf,
}

impl Demo {
    /// Shows a command on the sample, and runs it.
    fn step(&self, heading: &str, program: &Path, arguments: &[&str]) -> Result<()> {
        let arguments = [arguments, &IN_SAMPLE].concat();
        println!("\n# {heading}\n$ {} {}", self.shown(program), shell::line(&arguments));
        command::run(cargo::isolated(program)?.envs(stack::environment(&self.stack)).args(arguments)).with_context(
            || format!("the demo stopped; the servers' logs are in {}/*/server.log", self.stack.display()),
        )
    }

    fn suggest_next_steps(&self, chosen_folder: Option<&Path>) -> Result<()> {
        let dir = match chosen_folder {
            Some(folder) => format!(" --dir {}", shell::quote(&folder.to_string_lossy())),
            None => String::new(),
        };
        let (producer, consumer) = (self.shown(&self.producer), self.shown(&self.consumer));
        let psql = self.shown(&tools::POSTGRES.get()?.with_file_name("psql"));
        let url = postgres::url(Member::Postgres.address(&self.stack).context("Postgres has stopped")?);

        println!("\n# The servers are still running. To try next:");
        for (purpose, command) in [
            ("Point this shell at them", format!("eval \"$(cargo xtask env{dir})\"")),
            ("Explore the sample's tables, in the schema `sample`", format!("{psql} {url}")),
            ("Send your own logs and songs, to the default namespace, `sparkify`", format!("{producer} --replay PATH")),
            ("Keep storing them, with metrics at http://127.0.0.1:9464/metrics", consumer),
            ("Stop the servers; their data stays", format!("cargo xtask down{dir}")),
        ] {
            println!("\n  {purpose}:\n    {command}");
        }
        Ok(())
    }

    fn relative(&self, path: &Path) -> String {
        path.strip_prefix(&self.checkout).unwrap_or(path).to_string_lossy().into_owned()
    }

    /// `program` as the user would type it.
    fn shown(&self, program: &Path) -> String {
        shell::quote(&self.relative(program))
    }
}
