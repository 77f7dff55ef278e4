//! The one path from the history to rows, which writers and `verify` share.
//!
//! [`Upstream`] gives the [`History`], which says what records and removals there are, and [`Records`] reads them.
//! [`Filter`] decodes each, applies the removals and keeps what a store needs. The tables' declarations then give its
//! rows. A writer gets there through a [`Reader`], which gathers the records into [`Load`]s; `verify` takes them one by one.

mod filter;
mod history;
mod load;
mod newest;
mod reader;
mod records;
mod register;
mod survey;
mod upstream;

pub use self::filter::{Filter, Filtered};
pub use self::history::{History, Part};
pub use self::load::{Load, Loader, Tally};
pub use self::newest::NewestPlays;
pub use self::reader::Reader;
pub use self::records::Records;
pub use self::register::{Known, Register};
pub use self::survey::Survey;
pub use self::upstream::Upstream;
