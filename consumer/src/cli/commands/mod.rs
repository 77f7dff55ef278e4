//! One module for each thing that the binary can be asked to do.

pub mod accept_gap;
pub mod consume;
pub mod dead_letters;
pub mod destroy;
pub mod lake;
pub mod query;
pub mod rebuild;
pub mod removals;
pub mod report;
pub mod schema;
pub mod status;
pub mod verify;
