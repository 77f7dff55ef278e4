//! Every table, declared once: its columns and key, the row that a record gives it, and which version wins.

mod query;
mod raw;
mod star;

pub use query::*;
pub use raw::*;
pub use star::*;
