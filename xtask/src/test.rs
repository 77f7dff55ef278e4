//! `cargo xtask test`, `cargo xtask faults` and `cargo xtask lint`.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};
use clap::Args;
use xtask::command::run;
use xtask::scratch::Scratch;
use xtask::servers::Options;
use xtask::stack::{self, Member, Port};
use xtask::{folders, tools};

use crate::{cargo, released};

/// Tests mostly wait for servers, so more run at once than a small machine has cores.
const TEST_THREADS: &str = "4";
/// The module of the tests that only `cargo xtask faults` runs.
const LONG_RUN: &str = "long_run::";

#[derive(Args)]
pub struct Test {
    /// Leave the test stack running and use it again next time, until `cargo xtask down --tests`
    #[arg(long)]
    keep: bool,
    /// Also check the answers on the public data in this folder
    #[arg(long, value_name = "DIR")]
    public_data: Option<PathBuf>,
    /// Passed to `cargo test`: a filter, `--test e2e`, `FILTER -- --nocapture`
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    arguments: Vec<String>,
}

impl Test {
    pub fn run(self) -> Result<()> {
        let mut tests = cargo::command("test")?;
        tests.arg("--no-fail-fast").args(&self.arguments);
        if std::env::var_os("RUST_TEST_THREADS").is_none() {
            tests.env("RUST_TEST_THREADS", TEST_THREADS);
        }
        if let Some(folder) = &self.public_data {
            let folder = folder.canonicalize().with_context(|| format!("cannot open {}", folder.display()))?;
            if !self.arguments.iter().any(|argument| argument == "--") {
                tests.arg("--");
            }
            tests.args(["--include-ignored", "--skip", LONG_RUN]).env(stack::PUBLIC_DATA_VARIABLE, folder);
        }
        for error in [tools::PROMETHEUS, tools::PROMTOOL].iter().filter_map(|tool| tool.get().err()) {
            eprintln!("{error:#}\nThe tests of monitoring will fail.");
        }
        for error in [tools::POSTGRES_18, tools::PGBOUNCER].iter().filter_map(|tool| tool.get().err()) {
            eprintln!("{error:#}\nThe test that uses it will fail.");
        }
        run_on_stack(tests, self.keep)
    }
}

#[derive(Args)]
pub struct Faults {
    /// The first storm's seed; each further storm takes the next number
    #[arg(long, default_value_t = 1)]
    seed: u32,
    /// How many faults to cause, 17 to a storm
    #[arg(long, default_value_t = 204)]
    count: u32,
    /// Run one part alone
    #[arg(long, value_parser = ["clusters", "hand_over_times", "storms"])]
    only: Option<String>,
}

impl Faults {
    pub fn run(self) -> Result<()> {
        let mut tests = cargo::command("test")?;
        tests.args(["--test", "faults", &format!("{LONG_RUN}{}", self.only.unwrap_or_default())]);
        tests.args(["--", "--ignored", "--nocapture", "--test-threads=1"]);
        tests.env(stack::FAULT_SEED_VARIABLE, self.seed.to_string());
        tests.env(stack::FAULT_COUNT_VARIABLE, self.count.to_string());
        run_on_stack(tests, false)
    }
}

fn run_on_stack(mut tests: Command, keep: bool) -> Result<()> {
    cargo::build()?;
    match released::consumer() {
        Ok(consumer) => {
            tests.env(stack::RELEASED_CONSUMER_VARIABLE, consumer);
        }
        Err(error) => eprintln!("{error:#}\nThe tests of upgrades will fail."),
    }

    let mut members = Member::ALL.map(|member| (member, Port::Free)).to_vec();
    if let Err(error) = tools::SEAWEEDFS.get() {
        eprintln!("{error:#}\nThe tests that need S3 will fail.");
        members.retain(|&(member, _)| member != Member::S3);
    }
    if let Err(error) = xtask::python::interpreter(&cargo::root()?) {
        eprintln!("{error:#}\nThe tests that read the lake will fail.");
    }
    let scratch = Scratch::new()?;
    let folder = if keep { kept_stack()? } else { scratch.path().to_owned() };
    let started = stack::up(&folder, &members, &Options { detached: keep, ..Options::default() });
    if started.is_err() {
        // Keep the folder, since the error names a log in it. The next run removes it.
        std::mem::forget(scratch);
    }
    started?;
    run(tests.env(stack::TEST_STACK_VARIABLE, folder))
}

/// The folder of the stack that `--keep` leaves running. Each checkout has its own.
pub fn kept_stack() -> Result<PathBuf> {
    Ok(folders::cache()?.join(folders::name_with_digest("test-stack", &cargo::root()?.to_string_lossy())))
}

pub fn lint() -> Result<()> {
    run(cargo::isolated("cargo")?.args(["fmt", "--all", "--check"]))?;
    run(cargo::isolated(tools::SHELLCHECK.get()?)?.arg(".ci/run"))?;
    run(cargo::isolated(tools::COMPOSE.get()?)?.args(["config", "--quiet"]))?;
    xtask::peers::lint(&cargo::root()?)?;
    xtask::python::lint(&cargo::root()?)?;
    run(cargo::command("clippy")?.args(["--locked", "--all-targets", "--", "--deny", "warnings"]))
}
