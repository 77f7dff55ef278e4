//! Turns the plays on Kafka into rows of each store, and gives the operator commands to check and mend them.

mod cli;
mod ingest;
mod kafka;
mod store;
mod verify;
mod worker;

use std::process::ExitCode;

/// Once a batch is freed, glibc serves later ones from its heaps and keeps their pages, which adds half to the peak.
#[allow(unsafe_code)]
fn return_large_blocks_to_the_system() {
    // SAFETY: it only sets a number in the allocator, before there is a second thread.
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 512 << 10);
    }
}

fn main() -> ExitCode {
    return_large_blocks_to_the_system();
    cli::main()
}
