//! The archive: each valid record as it came.
//!
//! A file holds records of one partition in offset order, and its name has the digest of its bytes. The table's state
//! has the digest of the live files' names, so a reader can trust any file alone while all commits were ours. It also
//! has each partition's count and digest of records, by which the rows are checked after someone else's commit.

mod contents;
mod expiry;
mod places;
mod read;
mod repair;
mod restore;
mod sorter;

pub use self::contents::{count, note_advances, note_topic, rename, uncount};
pub use self::expiry::{note_expired, refill};
pub use self::places::{Places, message};
pub use self::read::{Archive, ArchiveReader, ArchivedPartition};
pub use self::repair::{commit_mend, take_back};
pub use self::restore::{is_from_a_wrong_clock, restore};
