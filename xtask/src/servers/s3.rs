//! An S3 server, SeaweedFS, that checks signatures and conditional puts.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Result, ensure};

use super::{Options, Server, loopback};
use crate::{folders, ports, tools};

/// The bucket that the stack's server starts with.
pub const BUCKET: &str = "sparkify";
const ACCESS_KEY: &str = "sparkify";
const SECRET_KEY: &str = "sparkify-local";

/// The place of the filer's address among the server's.
const FILER: usize = 1;

/// Left alone, each of these would take a fixed port.
const INTERNAL_PORTS: [&str; 6] =
    ["filer.port.grpc", "master.port", "master.port.grpc", "volume.port", "volume.port.grpc", "s3.port.grpc"];

const FLAGS: &str = "
    server -dir=data -ip=127.0.0.1 -s3 -s3.port.iceberg=0 -s3.localSocket=s3.sock -filer.localSocket=filer.sock
    -master.telemetry=false -master.volumeSizeLimitMB=256 -volume.max=1000 -volume.minFreeSpace=100MiB
    -volume.preStopSeconds=0";

/// The variables that point an S3 client at the server.
pub fn environment(address: SocketAddr) -> Vec<(&'static str, String)> {
    vec![
        ("AWS_ENDPOINT_URL", format!("http://{address}")),
        ("AWS_ALLOW_HTTP", "true".to_owned()),
        ("AWS_REGION", "us-east-1".to_owned()),
        ("AWS_ACCESS_KEY_ID", ACCESS_KEY.to_owned()),
        ("AWS_SECRET_ACCESS_KEY", SECRET_KEY.to_owned()),
    ]
}

/// A server in a folder under `parent`.
pub fn server(parent: &Path, port: u16, options: &Options) -> Result<Server> {
    let weed = tools::SEAWEEDFS.get()?;
    let mut addresses = vec![loopback(port), loopback(ports::free()?)];
    let mut flags = vec![format!("-s3.port={port}"), format!("-filer.port={}", addresses[FILER].port())];
    for name in INTERNAL_PORTS {
        let port = ports::free()?;
        addresses.push(loopback(port));
        flags.push(format!("-{name}={port}"));
    }
    flags.extend(options.flags.iter().cloned());

    let command = move || {
        let mut command = Command::new(&weed);
        command.env_clear().env("AWS_ACCESS_KEY_ID", ACCESS_KEY).env("AWS_SECRET_ACCESS_KEY", SECRET_KEY);
        command.args(FLAGS.split_whitespace()).args(&flags);
        command
    };
    let folder = options.folder(parent, "s3", 1)?;
    folders::create(&folder.join("data"))?;
    Ok(Server {
        title: "S3",
        folder,
        addresses,
        command: Box::new(command),
        ready_line: "Start Seaweed S3 API Server",
        detached: options.detached,
    })
}

/// Makes a bucket, if it is missing, on a server that `server` has started.
pub fn create_bucket(server: &Server, bucket: &str) -> Result<()> {
    const CREATED: &str = "201";
    const EXISTS_ALREADY: &str = "409";
    // A bucket is a folder of the filer, whose own interface needs no signature.
    let filer = server.addresses[FILER];
    let mut connection = TcpStream::connect(filer)?;
    connection.set_read_timeout(Some(Duration::from_secs(60)))?;
    write!(connection, "POST /buckets/{bucket}/ HTTP/1.0\r\nHost: {filer}\r\nContent-Length: 0\r\n\r\n")?;
    let mut response = String::new();
    connection.read_to_string(&mut response)?;
    let status = response.split(' ').nth(1);
    ensure!(matches!(status, Some(CREATED | EXISTS_ALREADY)), "cannot make {bucket}: {response}");
    Ok(())
}
