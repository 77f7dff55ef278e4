//! Finds the programs that the build and the servers need, and installs those that are missing.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, bail};

use crate::command::capture;
use crate::{folders, shell};

/// A program, how to tell a copy that will do, and its packages.
pub struct Tool {
    program: &'static str,
    /// What messages call it.
    title: &'static str,
    /// The folder of the cache that it is installed in.
    home: &'static str,
    /// Folders off the PATH where it may be. One `*` stands for any part of a folder's name.
    folders: &'static [&'static str],
    is_suitable: fn(&Path) -> bool,
    conda: &'static [&'static str],
    /// Alternatives, since releases of Debian and Ubuntu differ.
    apt: &'static [&'static str],
    /// Installing the Debian packages would start a server on every interface, so they are unpacked into the cache.
    unpacks_apt: bool,
    brew: &'static str,
}

/// A tool of which any version will do, and whose packages have the same names for conda and apt.
const fn plain(program: &'static str, packages: &'static [&'static str]) -> Tool {
    Tool {
        program,
        title: program,
        home: program,
        folders: &[],
        is_suitable: |_| true,
        conda: packages,
        apt: packages,
        unpacks_apt: false,
        brew: program,
    }
}

pub const CMAKE: Tool = plain("cmake", &["cmake"]);
pub const MAKE: Tool = plain("make", &["make"]);
pub const CXX: Tool = Tool { title: "a C++ compiler", apt: &["g++"], brew: "gcc", ..plain("c++", &["cxx-compiler"]) };
pub const PGREP: Tool = Tool { apt: &["procps"], brew: "proctools", ..plain("pgrep", &["procps-ng"]) };
pub const KCAT: Tool = Tool { conda: &[], ..plain("kcat", &["kcat"]) };
pub const SHELLCHECK: Tool = plain("shellcheck", &["shellcheck"]);
pub const COMPOSE: Tool = plain("docker-compose", &["docker-compose"]);
pub const MAVEN: Tool = Tool { title: "Maven", brew: "maven", ..plain("mvn", &["maven"]) };
pub const SEAWEEDFS: Tool = Tool { title: "SeaweedFS", apt: &[], brew: "seaweedfs", ..plain("weed", &["seaweedfs"]) };

pub const PYTHON: Tool = Tool {
    title: "Python 3.11 or later",
    // Debian's Python lacks `ensurepip`, and so cannot make an environment, until python3-venv is installed.
    is_suitable: |python| {
        capture(Command::new(python).args(["-c", "import ensurepip, sys; sys.exit(sys.version_info < (3, 11))"]))
            .is_ok()
    },
    apt: &["python3-venv"],
    ..plain("python3", &["python=3.12"])
};

pub const PERL: Tool = Tool {
    // OpenSSL's build needs modules that a minimal system's Perl lacks.
    is_suitable: |perl| {
        capture(Command::new(perl).args(["-MFindBin", "-MIPC::Cmd", "-MFile::Compare", "-MTime::Piece", "-e1"])).is_ok()
    },
    ..plain("perl", &["perl"])
};

pub const JAVA: Tool = Tool {
    program: "java",
    title: "Java 17 to 21",
    home: "java",
    folders: &[
        "$JAVA_HOME/bin",
        "/usr/lib/jvm/*/bin",
        "$HOME/.sdkman/candidates/java/*/bin",
        "/Library/Java/JavaVirtualMachines/*/Contents/Home/bin",
        "/opt/homebrew/opt/openjdk*/bin",
        "/usr/local/opt/openjdk*/bin",
        "/home/linuxbrew/.linuxbrew/opt/openjdk*/bin",
    ],
    // Kafka 4 needs 17, and Cassandra 5.0 needs the security manager that later releases dropped.
    is_suitable: |java| major_version(java, "-version").is_some_and(|major| (17..=21).contains(&major)),
    conda: &["openjdk=17"],
    apt: &["openjdk-17-jre-headless", "openjdk-21-jre-headless"],
    unpacks_apt: false,
    brew: "openjdk@17",
};

pub const POSTGRES: Tool = Tool {
    program: "postgres",
    title: "PostgreSQL 14 or later",
    home: "postgres",
    folders: &[
        "/usr/lib/postgresql/*/bin",
        "/usr/pgsql-*/bin",
        "/opt/homebrew/opt/postgresql*/bin",
        "/usr/local/opt/postgresql*/bin",
        "/home/linuxbrew/.linuxbrew/opt/postgresql*/bin",
    ],
    is_suitable: |postgres| {
        ["initdb", "psql"].iter().all(|sibling| postgres.with_file_name(sibling).exists())
            && major_version(postgres, "--version").is_some_and(|major| major >= 14)
            && folders::closed_to_postgres(postgres).is_none()
    },
    conda: &["postgresql"],
    apt: &["postgresql"],
    unpacks_apt: false,
    brew: "postgresql@17",
};

/// The newest release, for one test.
pub const POSTGRES_18: Tool = Tool {
    title: "PostgreSQL 18",
    home: "postgres-18",
    is_suitable: |postgres| (POSTGRES.is_suitable)(postgres) && major_version(postgres, "--version") == Some(18),
    conda: &["postgresql=18"],
    apt: &["postgresql-18"],
    brew: "postgresql@18",
    ..POSTGRES
};

pub const PGBOUNCER: Tool = Tool {
    title: "PgBouncer",
    folders: &["/usr/sbin"],
    conda: &[],
    // With the libraries that a plain system lacks.
    apt: &["pgbouncer libc-ares2 libevent-2.1-7", "pgbouncer libcares2 libevent-2.1-7t64"],
    unpacks_apt: true,
    ..plain("pgbouncer", &[])
};

pub const PROMETHEUS: Tool = Tool { unpacks_apt: true, ..plain("prometheus", &["prometheus"]) };

/// conda-forge's Prometheus lacks it.
pub const PROMTOOL: Tool =
    Tool { conda: &[], unpacks_apt: true, brew: "prometheus", ..plain("promtool", &["prometheus", "promtool"]) };

impl Tool {
    /// The path of a suitable copy, which is installed first if there is none.
    pub fn get(&self) -> Result<PathBuf> {
        let prefix = folders::create(&folders::cache()?.join("tools"))?.join(self.home);
        let _installing = folders::lock(&prefix.with_extension("lock"))?;
        if let Some(found) = self.find(&prefix) {
            return Ok(found);
        }
        let installers = self.installers(&prefix);
        for words in &installers {
            eprintln!("Installing {}: {}", self.title, shell::line(words));
            let mut command = Command::new(&words[0]);
            if let Err(error) = capture(command.args(&words[1..]).env("DEBIAN_FRONTEND", "noninteractive")) {
                eprintln!("{error:#}");
            } else if let Some(found) = self.find(&prefix) {
                return Ok(found);
            }
        }
        let advice = match installers.first() {
            // Run by hand, sudo may ask for a password.
            Some(words) => shell::line(words).replace("sudo -n", "sudo"),
            None if self.conda.is_empty() => format!("brew install {}", self.brew),
            None => shell::line(&self.conda_line("micromamba", &prefix)),
        };
        bail!("cannot find or install {}. This would install it:\n    {advice}", self.title)
    }

    /// Looks first in `prefix`, where we install it, then on the PATH, then in its usual folders.
    fn find(&self, prefix: &Path) -> Option<PathBuf> {
        let mut folders = vec![prefix.join("bin"), prefix.join("usr/bin"), prefix.join("usr/sbin")];
        folders.extend(path_folders());
        folders.extend(self.folders.iter().flat_map(|pattern| expand(pattern)));
        folders.iter().map(|folder| folder.join(self.program)).find(|path| path.is_file() && (self.is_suitable)(path))
    }

    /// The commands that could install it here; those that need no root come first.
    fn installers(&self, prefix: &Path) -> Vec<Vec<String>> {
        let mut lines = Vec::new();
        if !self.conda.is_empty()
            && let Some(conda) = ["micromamba", "mamba", "conda"].into_iter().find(|conda| is_on_path(conda))
        {
            lines.push(self.conda_line(conda, prefix));
        }
        if is_on_path("apt-get") {
            lines.extend(self.apt.iter().map(|package| self.apt_line(package, prefix)));
        }
        if is_on_path("brew") {
            lines.push(owned(&["brew", "install", self.brew]));
        }
        lines
    }

    fn apt_line(&self, package: &str, prefix: &Path) -> Vec<String> {
        if self.unpacks_apt {
            let folder = shell::quote(&prefix.to_string_lossy());
            let script = format!(
                "apt-get update; mkdir -p {folder} && cd {folder} && apt-get download {package} \
                 && for deb in *.deb; do dpkg-deb -x $deb . && rm $deb || exit; done"
            );
            return owned(&["sh", "-c", &script]);
        }
        let script = format!("apt-get update; apt-get install -y --no-install-recommends {package}");
        if folders::is_root() { owned(&["sh", "-c", &script]) } else { owned(&["sudo", "-n", "sh", "-c", &script]) }
    }

    fn conda_line(&self, conda: &str, prefix: &Path) -> Vec<String> {
        let prefix = prefix.to_string_lossy();
        let words = [conda, "create", "-y", "-p", &prefix, "--override-channels", "-c", "conda-forge"];
        owned(&[&words, self.conda].concat())
    }
}

fn owned(words: &[&str]) -> Vec<String> {
    words.iter().map(|&word| word.to_owned()).collect()
}

fn is_on_path(program: &str) -> bool {
    path_folders().iter().any(|folder| folder.join(program).is_file())
}

/// The folders on the PATH.
pub fn path_folders() -> Vec<PathBuf> {
    env::split_paths(&env::var_os("PATH").unwrap_or_default()).collect()
}

/// The folders that `pattern` names, with a leading `$VARIABLE` and one `*` filled in.
fn expand(pattern: &str) -> Vec<PathBuf> {
    let pattern = match pattern.strip_prefix('$').and_then(|rest| rest.split_once('/')) {
        Some((variable, rest)) => match env::var(variable) {
            Ok(value) => format!("{value}/{rest}"),
            Err(_) => return Vec::new(),
        },
        None => pattern.to_owned(),
    };
    let Some((before, after)) = pattern.split_once("*/") else { return vec![pattern.into()] };
    let (parent, start) = before.rsplit_once('/').unwrap_or_default();
    let entries = std::fs::read_dir(parent).into_iter().flatten().flatten();
    let matches = entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(start));
    let mut folders: Vec<_> = matches.map(|entry| entry.path().join(after)).collect();
    // Oldest first, so that installing a newer Postgres does not strand the stack's data.
    folders.sort();
    folders
}

fn major_version(program: &Path, flag: &str) -> Option<u32> {
    parse_major_version(&capture(Command::new(program).arg(flag)).ok()?)
}

fn parse_major_version(output: &str) -> Option<u32> {
    let (_, rest) = output.split_once("version \"").or_else(|| output.split_once("(PostgreSQL) "))?;
    rest.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_major_versions() {
        for (output, major) in [
            ("openjdk version \"17.0.15\" 2025-04-15", Some(17)),
            ("Picked up JAVA_TOOL_OPTIONS: -Xmx21g\nopenjdk version \"25\" 2025-09-16 LTS", Some(25)),
            ("java version \"1.8.0_402\"", Some(1)),
            ("postgres (PostgreSQL) 18beta1", Some(18)),
            ("Unable to locate a Java Runtime.", None),
        ] {
            assert_eq!(parse_major_version(output), major, "{output}");
        }
    }
}
