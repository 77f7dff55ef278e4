//! Turns the plays on Kafka into rows of each store, and gives the operator commands to check and mend them.

mod allocator;
mod cli;
mod clock;
mod ingest;
mod kafka;
mod store;
mod verify;
mod worker;

use std::process::ExitCode;

fn main() -> ExitCode {
    allocator::return_large_blocks_to_the_system();
    cli::main()
}
