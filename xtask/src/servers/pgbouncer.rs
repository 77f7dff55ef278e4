//! A PgBouncer in transaction mode, in front of a Postgres.

use std::net::SocketAddr;
use std::path::Path;

use anyhow::Result;

use super::postgres::unprivileged;
use super::{Options, Server, loopback};
use crate::tools;

/// Clients take its connections in turn, so whatever one leaves in a session is soon met by another.
pub fn server(parent: &Path, port: u16, postgres: SocketAddr) -> Result<Server> {
    let pgbouncer = tools::PGBOUNCER.get()?;
    let settings = format!(
        "[databases]\n* = host={} port={} user=sparkify\n\
         [pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\nauth_type = any\n\
         pool_mode = transaction\nserver_round_robin = 1\nmin_pool_size = 3\n",
        postgres.ip(),
        postgres.port()
    );
    let options = Options { files: vec![("pgbouncer.ini".into(), settings.into())], ..Options::default() };
    // Where Debian's packages put its libraries, if they were unpacked beside it.
    let libraries = pgbouncer.with_file_name(format!("../lib/{}-linux-gnu", std::env::consts::ARCH));
    let command = move || {
        let mut command = unprivileged(&pgbouncer);
        command.env("LD_LIBRARY_PATH", &libraries).arg("pgbouncer.ini");
        command
    };
    Ok(Server {
        title: "PgBouncer",
        folder: options.folder(parent, "pgbouncer", 1)?,
        addresses: vec![loopback(port)],
        command: Box::new(command),
        ready_line: "process up",
        detached: false,
    })
}
