//! Fetches a Java server's jars with Maven, and says how to run them.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::command::capture;
use crate::profile::Profile;
use crate::{folders, tools};

const SYSTEM_TRUST_STORES: [&str; 2] = ["/etc/ssl/certs/java/cacerts", "/etc/pki/java/cacerts"];

/// The folder with `artifacts` (each `group:name:version`) and all that they need, named after the first.
pub fn jars(artifacts: &[&str]) -> Result<PathBuf> {
    let root = folders::create(&folders::cache()?.join("jars"))?;
    // The digest changes with any of the versions, so that old jars are not taken for the new.
    let folder = root.join(folders::name_with_digest(&artifacts[0].replace(':', "-"), &artifacts.join(" ")));
    let _fetching = folders::lock(&root.join("lock"))?;
    if folder.exists() {
        return Ok(folder);
    }

    let (maven, java_home) = (tools::MAVEN.get()?, home()?);
    eprintln!("Downloading {} to {}", artifacts[0], folder.display());
    // Renamed when complete, so that an interrupted download is never taken for a whole one.
    let partial = root.join("partial");
    if partial.exists() {
        fs::remove_dir_all(&partial)?;
    }
    fs::write(root.join("pom.xml"), pom(artifacts))?;
    let mut maven = Command::new(maven);
    // A Java from conda-forge has its own list of certificates, without that of a company's mirror or proxy.
    if Path::new(&java_home).starts_with(folders::cache()?) {
        let system = SYSTEM_TRUST_STORES.into_iter().find(|store| Path::new(store).exists());
        maven.args(system.map(|store| format!("-Djavax.net.ssl.trustStore={store}")));
    }
    capture(maven.current_dir(&root).env("JAVA_HOME", java_home).args([
        "--batch-mode",
        "--quiet",
        "--update-snapshots",
        "-Dmaven.repo.local=repository",
        "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies",
        "-DincludeScope=runtime",
        "-DoutputDirectory=partial",
    ]))
    .with_context(|| format!("cannot download {}", artifacts[0]))?;
    fs::rename(partial, &folder)?;
    Ok(folder)
}

/// JVM flags. A benchmark needs the optimising JIT compiler, which in a short test would cost more than it saves.
pub fn flags(profile: Profile, benchmark_heap: &str) -> Vec<String> {
    let flags = match profile {
        Profile::Benchmark => format!("{benchmark_heap} -XX:+UseG1GC"),
        Profile::Test => "-Xms256m -Xmx1g -XX:+UseSerialGC -XX:TieredStopAtLevel=1 -XX:-UsePerfData".to_owned(),
    };
    flags.split(' ').chain(["-XX:+ExitOnOutOfMemoryError", "-Djava.net.preferIPv4Stack=true"]).map(Into::into).collect()
}

pub fn home() -> Result<String> {
    let settings = capture(Command::new(tools::JAVA.get()?).args(["-XshowSettings:properties", "-version"]))?;
    let home = settings.lines().find_map(|line| line.trim().strip_prefix("java.home = "));
    Ok(home.context("java does not report its java.home")?.to_owned())
}

fn pom(artifacts: &[&str]) -> String {
    let coordinates = |artifact: &str| -> String {
        let parts = ["groupId", "artifactId", "version"].into_iter().zip(artifact.split(':'));
        parts.map(|(tag, value)| format!("<{tag}>{value}</{tag}>")).collect()
    };
    let dependencies: String =
        artifacts.iter().map(|artifact| format!("<dependency>{}</dependency>", coordinates(artifact))).collect();
    let project = coordinates("local:servers:1");
    format!("<project><modelVersion>4.0.0</modelVersion>{project}<dependencies>{dependencies}</dependencies></project>")
}
