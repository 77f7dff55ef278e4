//! One Delta table: its log, its files, and the upkeep of both.
//!
//! The Delta kernel replays logs and writes checkpoints. The commits are made here, since the kernel can neither create
//! a table at protocol (1, 2), which is the one that every reader takes, nor set a table's properties.

mod change;
mod checkpoint;
mod compact;
mod file;
mod log;
mod state;
mod table;
mod vacuum;

pub use self::change::Change;
pub use self::compact::{Effort, compact};
pub use self::file::{Damaged, DataFile, decode, encode, range_column};
pub use self::log::{folder, replay};
pub use self::state::{Contents, Purged, State, Tally};
pub use self::table::{DeltaTable, Found};
pub use self::vacuum::{checkpoint, checkpoint_if_due, delete, vacuum};
