//! Hands out loopback ports that no other stack or test of this user is about to take.

use std::fs::File;
use std::net::{Ipv4Addr, TcpListener};
use std::ops::Range;
use std::sync::Mutex;

use anyhow::{Result, bail};

use crate::folders;

/// Below the ports of outgoing connections, one of which could take a server's port while it restarts.
const PORTS: Range<u16> = 20_000..32_000;
const BLOCK: u16 = 100;

/// The blocks of ports that this process has claimed.
struct Claimed {
    /// What is left of the newest block.
    unused: Range<u16>,
    locks: Vec<File>,
}

static CLAIMED: Mutex<Claimed> = Mutex::new(Claimed { unused: 0..0, locks: Vec::new() });

/// A port that is free now, and is not handed out again while this process lives.
pub fn free() -> Result<u16> {
    let Claimed { unused, locks } = &mut *CLAIMED.lock().expect("no panic happens under this lock");
    loop {
        if let Some(port) = unused.find(|&port| TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok()) {
            return Ok(port);
        }
        let (first, lock) = claim_block()?;
        *unused = first..first + BLOCK;
        locks.push(lock);
    }
}

/// The first port of a block that no other process holds, and the lock on it.
fn claim_block() -> Result<(u16, File)> {
    let folder = folders::create(&folders::cache()?.join("ports"))?;
    let mut blocks: Vec<u16> = PORTS.step_by(BLOCK.into()).collect();
    // Other users cannot see these locks, and a stopped stack holds none, so do not always begin at the same block.
    let start = std::process::id() as usize % blocks.len();
    blocks.rotate_left(start);
    for first in blocks {
        if let Ok(lock) = folders::lock_file(&folder.join(first.to_string()))
            && lock.try_lock().is_ok()
        {
            return Ok((first, lock));
        }
    }
    bail!("no port is free in {PORTS:?}")
}
