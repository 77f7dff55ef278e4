//! The three questions that the tables are keyed to answer.

use anyhow::Result;
use scylla::value::Row;
use sparkify_schemas::Value;

use super::Cassandra;
use super::values::{self, Stamped};
use crate::cli::output::Sheet;

#[derive(clap::Subcommand)]
pub enum Question {
    /// What was played at one place in a session
    #[command(allow_negative_numbers = true)]
    Session { session_id: i64, item_in_session: i64 },
    /// What a user played in a session, in order
    #[command(allow_negative_numbers = true)]
    UserSession { user_id: i64, session_id: i64 },
    /// Who has listened to a song
    Listeners {
        /// The exact title
        #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
        song: String,
    },
}

impl Cassandra {
    pub async fn answer(&self, question: &Question) -> Result<Sheet> {
        self.find().await?.require_all(&self.settings.namespace)?;
        let (columns, table, condition, key): (&[_], _, _, _) = match *question {
            Question::Session { session_id, item_in_session } => (
                &["artist", "song", "length"],
                "session_library",
                "sessionid = ? AND iteminsession = ?",
                vec![Value::BigInt(session_id), Value::BigInt(item_in_session)],
            ),
            Question::UserSession { user_id, session_id } => (
                &["artist", "song", "firstname", "lastname"],
                "user_session_library",
                "userid = ? AND sessionid = ? ORDER BY iteminsession",
                vec![Value::BigInt(user_id), Value::BigInt(session_id)],
            ),
            Question::Listeners { ref song } => {
                (&["firstname", "lastname"], "song_listeners", "song = ?", vec![Value::Text(song)])
            }
        };
        let cql = format!("SELECT {} FROM {} WHERE {condition}", columns.join(", "), self.qualified(table));
        let mut sheet = Sheet::new(columns);
        for row in self.select::<Row>(cql, Stamped { row: &key, stamp: 0 }).await? {
            sheet.add_values(&values::of_row(&row)?);
        }
        Ok(sheet)
    }
}
