//! The one path from the history to rows, which writers and `verify` share.
//!
//! [`Upstream`] gives the [`History`], which says what records there are, and [`Records`] reads them. [`Filter`] decodes
//! each and keeps what a store needs. The tables' declarations then give its rows. A writer gets there through a [`Reader`], which gathers the
//! records into [`Load`]s; `verify` takes them one by one.

mod filter;
mod history;
mod load;
mod reader;
mod records;
mod survey;
mod upstream;

pub use self::filter::Filter;
pub use self::history::{History, Part};
pub use self::load::{Load, Loader, Tally};
pub use self::reader::Reader;
pub use self::records::Records;
pub use self::survey::Survey;
pub use self::upstream::Upstream;
