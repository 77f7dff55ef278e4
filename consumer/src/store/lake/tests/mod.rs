//! The lake in a folder, fed from topics in memory.

mod archive;
mod protocol;
mod removals;
mod rig;
mod upgrade;
mod upkeep;
