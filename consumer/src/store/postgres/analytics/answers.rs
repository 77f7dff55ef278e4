//! The row that each question's statement returns.

use anyhow::Result;
use sparkify_schemas::questions;
use tokio_postgres::Row;

use crate::store::answer::{AnswerRow, answer_rows};

/// A row that knows the statement which returns it.
pub trait Answer: AnswerRow + Sized {
    const STATEMENT: &str;

    fn read(row: &Row) -> Result<Self>;
}

/// Declares each `STATEMENT => struct` as an [`Answer`]. A field is read from the column of the same name.
macro_rules! answers {
    ($($statement:ident => $(#[$attribute:meta])* pub struct $name:ident {
        $($(#[$doc:meta])* pub $field:ident: $type:ty,)*
    })*) => {$(
        answer_rows! { $(#[$attribute])* pub struct $name { $($(#[$doc])* pub $field: $type,)* } }

        impl Answer for $name {
            const STATEMENT: &str = questions::$statement;

            fn read(row: &Row) -> Result<Self> {
                Ok($name { $($field: row.try_get(stringify!($field))?),* })
            }
        }
    )*};
}

answers! {
    TOP_SONGS => pub struct SongPlays {
        pub song: String,
        pub artist: Option<String>,
        pub plays: i64,
    }

    TOP_ARTISTS => pub struct ArtistPlays {
        pub artist: String,
        pub plays: i64,
    }

    TOP_USERS => pub struct UserPlays {
        pub user_id: i64,
        pub first_name: Option<String>,
        pub last_name: Option<String>,
        pub level: Option<String>,
        pub plays: i64,
    }

    USER_AGENTS => pub struct AgentPlays {
        pub user_agent: String,
        pub plays: i64,
    }

    BY_HOUR => pub struct HourPlays {
        pub hour: i32,
        pub plays: i64,
    }

    LEVELS => pub struct LevelCounts {
        pub level: Option<String>,
        pub plays: i64,
        pub users: i64,
    }

    TOTALS => pub struct Totals {
        pub plays: i64,
        /// Plays of a song that the catalogue has.
        pub matched: i64,
        pub with_artist: i64,
        pub with_length: i64,
        pub with_level: i64,
        pub with_location: i64,
        pub with_user_agent: i64,
        /// The lengths of the songs played.
        pub hours: i64,
    }

    TIMELINE =>
    /// The plays in one step of time.
    #[derive(Clone, Copy, Debug, PartialEq)]
    pub struct Slot {
        /// The time of the first one, in epoch seconds.
        pub first: i64,
        pub last: i64,
        pub plays: i64,
    }
}
