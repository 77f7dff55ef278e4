//! The event and song models, their validation, the rows they become and the tables that hold them. No I/O.
//!
//! Whatever a store would refuse is refused here, so a [`Play`] or a [`Song`] that exists is one that every store
//! accepts.

mod calendar;
pub mod ddl;
mod event;
mod field;
mod matching;
mod message;
mod parse;
mod period;
pub mod questions;
mod record;
mod rejection;
mod removal;
mod retention;
mod shape;
mod song;
mod subject;
mod table;
pub mod tables;
mod value;

pub use calendar::{Calendar, TS_RANGE, parse_time, parse_time_flag};
pub use event::{Event, Play, PlayKey, Recency};
pub use field::Field;
pub use matching::{Link, MatchKey};
pub use message::{Content, Decoded, Message};
pub use period::Period;
pub use record::{Kind, MAX_TEXT_BYTES, Record, means_no_number};
pub use rejection::{Reason, Rejection};
pub use removal::{Order, Removal, Removals, user_named_in};
pub use retention::Retention;
pub use song::Song;
pub use subject::{Subject, Subjects};
pub use table::{Needs, Rows, Table, Take, Winner};
pub use value::{Type, Value};

/// The JSON Schema of a record on the events topic.
pub const EVENT_JSON_SCHEMA: &str = include_str!("../event.schema.json");
/// The JSON Schema of a record on the songs topic.
pub const SONG_JSON_SCHEMA: &str = include_str!("../song.schema.json");
