//! Installs and checks the Python with which the tests read the lake.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::command::{capture, run};
use crate::{folders, tools};

/// Holds the scripts, their `requirements.txt` and the settings of their checks.
const SOURCES: &str = "tests/readers";

/// The interpreter of an environment that has the pinned packages. It is made in the cache if it is missing.
pub fn interpreter(checkout: &Path) -> Result<PathBuf> {
    let requirements = checkout.join(SOURCES).join("requirements.txt");
    let root = folders::create(&folders::cache()?.join("python"))?;
    let folder = root.join(folders::name_with_digest("readers", &fs::read_to_string(&requirements)?));
    let (python, complete) = (folder.join("bin/python"), folder.join("complete"));
    let _installing = folders::lock(&root.join("lock"))?;
    // The interpreter is a link, which breaks when the system's Python is upgraded.
    if complete.exists() && python.exists() {
        return Ok(python);
    }

    let system_python = tools::PYTHON.get()?;
    eprintln!("Installing the packages of {} in {}", requirements.display(), folder.display());
    capture(Command::new(system_python).args(["-m", "venv", "--clear"]).arg(&folder))?;
    let install = ["-m", "pip", "install", "--only-binary", ":all:", "--requirement"];
    capture(Command::new(&python).args(install).arg(&requirements)).context("cannot install the lake's readers")?;
    fs::write(complete, "")?;
    Ok(python)
}

/// Checks the scripts' format, style and types.
pub fn lint(checkout: &Path) -> Result<()> {
    let python = interpreter(checkout)?;
    let checks: [&[&str]; 3] = [
        &["ruff", "format", "--check", "--no-cache"],
        &["ruff", "check", "--no-cache"],
        &["mypy", "--cache-dir", "../../target/mypy"],
    ];
    for check in checks {
        run(Command::new(&python).current_dir(checkout.join(SOURCES)).arg("-m").args(check).arg("."))?;
    }
    Ok(())
}
