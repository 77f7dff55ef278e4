//! Builds the last release's consumer from git's history, for the tests of upgrades.
//!
//! Built alone, it would compile every dependency again, OpenSSL and librdkafka included. Cargo reuses a compiled
//! dependency only at the same version, features and profile. So the release is built in our target folder, with our
//! lock file and profile, beside a package that depends on all our crates and thereby asks for the same features.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use xtask::command::{capture, run};

use crate::cargo;

/// The last release that stored format 1.
const COMMIT: &str = "17a47df";
/// The release's crates that make up its consumer.
const CRATES: [&str; 3] = ["schemas", "runtime", "consumer"];
/// Its name while it is built. Under its own, it would replace today's consumer in the target folder.
const BINARY: &str = "released-consumer";
/// The package that depends on all of today's crates. It is never compiled.
const STAND_IN: &str = "todays-features";

/// The path of the released consumer, which is built the first time.
pub fn consumer() -> Result<PathBuf> {
    let target = cargo::target_folder()?;
    let folder = target.join(format!("released-{COMMIT}"));
    let consumer = folder.join("consumer");
    if consumer.exists() {
        return Ok(consumer);
    }

    eprintln!("Building the consumer of commit {COMMIT}, for the tests of upgrades");
    let source = folder.join("source");
    export(&source)?;
    adapt_manifests(&source)?;
    add_stand_in(&source)?;
    share_lock_file(&source)?;

    let mut build = cargo::command("build")?;
    // Quiet, or Cargo warns that some of the stand-in's dependencies are no libraries. Their features still count.
    build
        .args(["--quiet", "--bin", BINARY, "--manifest-path"])
        .arg(source.join("Cargo.toml"))
        .arg("--target-dir")
        .arg(&target);
    for name in CRATES {
        build.arg(format!("--config=profile.release.package.sparkify-{name}.opt-level=0"));
    }
    run(&mut build)?;
    fs::rename(target.join("release").join(BINARY), &consumer)?;
    fs::remove_dir_all(source)?;
    Ok(consumer)
}

/// Makes `source` hold the release's files and nothing else.
fn export(source: &Path) -> Result<()> {
    if source.exists() {
        fs::remove_dir_all(source)?;
    }
    fs::create_dir_all(source)?;
    let archive = source.join("release.tar");
    let mut git = cargo::isolated("git")?;
    git.args(["archive", "--output"]).arg(&archive).args([COMMIT, "Cargo.toml", "Cargo.lock"]).args(CRATES);
    capture(&mut git).with_context(|| {
        format!("cannot read commit {COMMIT} from git's history; in a shallow clone, `git fetch --unshallow` gets it")
    })?;
    run(Command::new("tar").arg("-xf").arg(&archive).current_dir(source))
}

fn adapt_manifests(source: &Path) -> Result<()> {
    const PROFILE: &str = "[profile.release]";
    let ours = fs::read_to_string(cargo::root()?.join("Cargo.toml"))?;
    let (_, our_profile) = ours.split_once(PROFILE).context("Cargo.toml has no release profile")?;
    let theirs = fs::read_to_string(source.join("Cargo.toml"))?;
    let (workspace, _) = theirs.split_once(PROFILE).context("the release has no profile")?;
    let workspace = workspace
        .replace(r#""producer", "consumer", "tests", "bench", "xtask""#, &format!(r#""consumer", "{STAND_IN}""#))
        // With a version of their own, its crates cannot be taken for today's.
        .replace("\nversion = \"0.1.0\"", &format!("\nversion = \"0.1.0+{COMMIT}\""));
    fs::write(source.join("Cargo.toml"), format!("{workspace}{PROFILE}{our_profile}"))?;

    let manifest = source.join("consumer/Cargo.toml");
    let renamed = fs::read_to_string(&manifest)?.replace("name = \"consumer\"", &format!("name = \"{BINARY}\""));
    Ok(fs::write(manifest, renamed)?)
}

fn add_stand_in(source: &Path) -> Result<()> {
    let mut manifest = format!("[package]\nname = \"{STAND_IN}\"\nedition = \"2024\"\n\n[dependencies]\n");
    for entry in fs::read_dir(cargo::root()?)? {
        let entry = entry?;
        if entry.path().join("Cargo.toml").exists() {
            manifest += &format!("sparkify-{}.path = {:?}\n", entry.file_name().display(), entry.path());
        }
    }
    let package = source.join(STAND_IN);
    fs::create_dir_all(package.join("src"))?;
    fs::write(package.join("src/lib.rs"), "")?;
    Ok(fs::write(package.join("Cargo.toml"), manifest)?)
}

/// Pins each dependency at today's version, or at the release's if we no longer use it.
fn share_lock_file(source: &Path) -> Result<()> {
    const PACKAGE: &str = "[[package]]\n";
    let ours = fs::read_to_string(cargo::root()?.join("Cargo.lock"))?;
    let theirs = fs::read_to_string(source.join("Cargo.lock"))?;
    let mut merged = ours.clone();
    for package in theirs.split(PACKAGE).skip(1) {
        let name_line = package.lines().next().unwrap_or_default();
        if !ours.contains(name_line) {
            merged += &format!("\n{PACKAGE}{package}");
        }
    }
    Ok(fs::write(source.join("Cargo.lock"), merged)?)
}
