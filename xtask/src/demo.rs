//! `cargo xtask demo`: the whole pipeline on the sample in `data/`.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use xtask::servers::postgres;
use xtask::stack::{self, Member};
use xtask::tools::{self, shell_quote};

use crate::cargo;
use crate::up::Up;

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
    let root = cargo::root()?;
    let shown = |program: &Path| shell_quote(&program.strip_prefix(&root).unwrap_or(program).to_string_lossy());
    let (producer, consumer) = (binaries.join("producer"), binaries.join("consumer"));
    let on_stack = |program: &Path| -> Result<Command> {
        let mut command = cargo::isolated(program)?;
        command.envs(stack::environment(&stack));
        Ok(command)
    };
    let step = |heading: &str, program: &Path, arguments: &[&str]| {
        println!("\n# {heading}\n$ {} {}", shown(program), tools::shell_line(arguments));
        xtask::command::run(on_stack(program)?.args(arguments))
            .with_context(|| format!("the demo stopped; the servers' logs are in {}/*/server.log", stack.display()))
    };

    step("Send the sample's songs and events to Kafka", &producer, &["--replay", "data"])?;
    step("Store them in Cassandra and Postgres", &consumer, &["--until-caught-up"])?;
    for (question, arguments) in QUESTIONS {
        step(question, &consumer, arguments)?;
    }
    let report = binaries.with_file_name("report.html");
    let report = report.strip_prefix(&root).unwrap_or(&report).to_string_lossy();
    step("Write a page with charts, to open in a browser", &consumer, &["report", "--output", &report])?;
    let psql = tools::POSTGRES.get()?.with_file_name("psql");
    let url = postgres::url(Member::Postgres.address(&stack).context("Postgres has stopped")?);

    let dir = up.folder.dir.as_ref().map(|dir| format!(" --dir {}", shell_quote(&dir.to_string_lossy())));
    let dir = dir.unwrap_or_default();
    println!("\n# The servers are still running. To try next:");
    for (command, purpose) in [
        (format!("eval \"$(cargo xtask env{dir})\""), "Point this shell at them"),
        (shown(&consumer), "Keep storing what arrives, with metrics at http://127.0.0.1:9464/metrics"),
        (format!("{} --replay PATH", shown(&producer)), "Send your own logs and songs"),
        (format!("{} {url}", shown(&psql)), "Explore the star schema, `sparkify`"),
        (format!("cargo xtask down{dir}"), "Stop the servers; their data stays"),
    ] {
        println!("\n  {purpose}:\n    {command}");
    }
    Ok(())
}
