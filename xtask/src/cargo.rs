//! Runs Cargo on the workspace with the native build tools in reach, and other programs without the user's servers.

use std::env;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use xtask::{command, folders, tools};

/// The checkout.
pub fn root() -> Result<PathBuf> {
    let xtask = env::var_os("CARGO_MANIFEST_DIR").unwrap_or_else(|| env!("CARGO_MANIFEST_DIR").into());
    Ok(Path::new(&xtask).parent().context("xtask is not in a workspace")?.to_owned())
}

/// A command that runs in the checkout and sees none of the servers or credentials that the user's environment names.
pub fn isolated(program: impl AsRef<OsStr>) -> Result<Command> {
    let mut command = Command::new(program);
    for (name, _) in env::vars_os() {
        let starts = |prefix: &str| name.to_string_lossy().starts_with(prefix);
        let names_a_server = starts("SPARKIFY_") || starts("PG") || (starts("AWS_") && !starts("AWS_LC_"));
        // `cargo run` sets these for xtask. Build scripts that watch them would run again.
        let describes_xtask = starts("CARGO_PKG_") || starts("CARGO_MANIFEST_");
        if names_a_server || describes_xtask {
            command.env_remove(name);
        }
    }
    command.current_dir(root()?).env(folders::CACHE_VARIABLE, folders::cache()?);
    Ok(command)
}

/// `cargo SUBCOMMAND --release --workspace`. Any other profile or selection would build librdkafka and OpenSSL again.
pub fn command(subcommand: &str) -> Result<Command> {
    let mut cargo = isolated(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()))?;
    let mut path = tools::path_folders();
    // The Perl that we installed goes first, to hide one that is unfit.
    let perl = tools::PERL.get()?.with_file_name("");
    if !path.contains(&perl) {
        path.insert(0, perl);
    }
    // The others go last, so that a compiler in one of their folders does not hide the user's `cc`.
    for tool in [tools::CMAKE, tools::MAKE, tools::CXX] {
        let folder = tool.get()?.with_file_name("");
        if !path.contains(&folder) {
            path.push(folder);
        }
    }
    // A PATH that differs from that of a plain `cargo build` could make build scripts run again.
    if path != tools::path_folders() {
        cargo.env("PATH", env::join_paths(&path)?);
    }
    cargo.args([subcommand, "--release", "--workspace"]);
    Ok(cargo)
}

/// Builds the binaries and returns their folder.
pub fn build() -> Result<PathBuf> {
    command::run(&mut command("build")?)?;
    Ok(target_folder()?.join("release"))
}

/// The folder that Cargo builds in, wherever the user has put it.
pub fn target_folder() -> Result<PathBuf> {
    let xtask = env::current_exe()?;
    Ok(xtask.ancestors().nth(2).context("xtask is not in a target folder")?.to_owned())
}
