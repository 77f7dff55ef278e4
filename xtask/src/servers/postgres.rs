//! A Postgres server with the role and database `sparkify`.

use std::fs::{self, File, Permissions};
use std::net::SocketAddr;
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, bail};

use super::{Options, Profile, Server, loopback};
use crate::command::{capture, capture_with_input};
use crate::folders;
use crate::tools::{self, Tool};

/// Postgres refuses to run as root, so root's runs as `nobody`.
const NOBODY: u32 = 65534;

/// Every local user can log in without a password, so the role is no superuser, who could run programs.
const ACCESS: &str = "host all postgres all reject\nhost all all 127.0.0.0/8 trust\n";
const BOOTSTRAP: &str = "\
    CREATE ROLE sparkify LOGIN CREATEDB IN ROLE pg_monitor\n\
    DO $$ BEGIN GRANT pg_checkpoint TO sparkify; EXCEPTION WHEN undefined_object THEN NULL; END $$\n\
    CREATE DATABASE sparkify OWNER sparkify\n";

/// Only a crash of the whole machine needs fsync, and no test causes one.
const TEST_SETTINGS: &str = "fsync = off";

/// The URL of the `sparkify` database.
pub fn url(address: SocketAddr) -> String {
    format!("postgres://sparkify@{address}/sparkify")
}

/// A server in a folder under `parent`. Its settings name files relative to `data/`, as `'../server.crt'`.
pub fn server(parent: &Path, port: u16, options: &Options) -> Result<Server> {
    server_of(&tools::POSTGRES, parent, port, options)
}

/// [`server`], of a given release.
pub fn server_of(release: &Tool, parent: &Path, port: u16, options: &Options) -> Result<Server> {
    let postgres = release.get()?;
    let tuning = if options.profile == Profile::Test { TEST_SETTINGS } else { "" };
    let standard = format!(
        "listen_addresses = '127.0.0.1'
        port = {port}
        unix_socket_directories = ''
        max_connections = 200
        hba_file = 'pg_hba.conf'
        timezone = 'UTC'
        {tuning}"
    );
    let own_files = [("pg_hba.conf", ACCESS.to_owned()), ("postgresql.conf", options.configuration(&standard, " = "))];
    let own_files = own_files.map(|(name, text)| (name.to_owned(), text.into_bytes()));
    let options = Options { files: [&own_files[..], &options.files].concat(), ..options.clone() };

    let folder = options.folder(parent, "postgres", 1)?;
    if let Some(closed) = folders::closed_to_postgres(&folder) {
        bail!("root's Postgres runs as `nobody`, who cannot enter {}: choose another --dir", closed.display());
    }
    hand_over(&folder)?;
    for (name, _) in &options.files {
        // Postgres refuses a private key that others can read.
        fs::set_permissions(folder.join(name), Permissions::from_mode(0o600))?;
        hand_over(&folder.join(name))?;
    }
    if !folder.join("data").exists() {
        create_data(&postgres, &folder, &options.bootstrap)?;
    }

    let command = move || {
        let mut command = unprivileged(&postgres);
        command.args(["-D", "data", "--config-file=postgresql.conf"]);
        command
    };
    Ok(Server {
        title: "Postgres",
        folder,
        addresses: vec![loopback(port)],
        command: Box::new(command),
        ready_line: "database system is ready to accept",
        detached: options.detached,
    })
}

/// Builds the data folder under another name, so that an interrupted attempt is never started.
fn create_data(postgres: &Path, folder: &Path, bootstrap: &[String]) -> Result<()> {
    let partial = folder.join("partial");
    if partial.exists() {
        fs::remove_dir_all(&partial)?;
    }
    let mut initdb = unprivileged(&postgres.with_file_name("initdb"));
    capture(initdb.current_dir(folder).args(["-D", "partial", "-U", "postgres", "-E", "UTF8", "--locale=C", "-N"]))?;

    // In single-user mode a line is a statement.
    let script = folder.join("bootstrap.sql");
    let extra: String = bootstrap.iter().map(|statement| statement.replace('\n', " ") + "\n").collect();
    fs::write(&script, BOOTSTRAP.to_owned() + &extra)?;
    let mut single = unprivileged(postgres);
    single.current_dir(folder).args(["--single", "-D", "partial", "-c", "exit_on_error=on", "postgres"]);
    capture_with_input(&mut single, File::open(script)?)?;
    Ok(fs::rename(partial, folder.join("data"))?)
}

pub(super) fn unprivileged(program: &Path) -> Command {
    let mut command = Command::new(program);
    // The user's PG* variables would override the configuration, and a locale would translate the log.
    command.env_clear().env("LC_ALL", "C");
    if folders::is_root() {
        command.uid(NOBODY).gid(NOBODY);
    }
    command
}

/// Gives `path` to the user who runs Postgres.
fn hand_over(path: &Path) -> Result<()> {
    if folders::is_root() {
        chown(path, Some(NOBODY), Some(NOBODY))?;
    }
    Ok(())
}
