//! The three questions that the tables are keyed to answer.

use anyhow::Result;
use scylla::deserialize::row::DeserializeRow;
use scylla::serialize::row::SerializeRow;

use super::Cassandra;
use crate::store::answer::{AnswerRow, answer_rows};

answer_rows! {
    #[derive(scylla::DeserializeRow)]
    pub struct SessionItem {
        pub artist: Option<String>,
        pub song: Option<String>,
        pub length: Option<f64>,
    }

    #[derive(scylla::DeserializeRow)]
    pub struct SessionPlay {
        pub artist: Option<String>,
        pub song: Option<String>,
        pub firstname: Option<String>,
        pub lastname: Option<String>,
    }

    #[derive(scylla::DeserializeRow)]
    pub struct Listener {
        pub firstname: Option<String>,
        pub lastname: Option<String>,
    }
}

impl Cassandra {
    pub async fn session_item(&self, session_id: i64, item_in_session: i64) -> Result<Vec<SessionItem>> {
        self.look_up("session_library", "sessionid = ? AND iteminsession = ?", (session_id, item_in_session)).await
    }

    pub async fn user_session(&self, user_id: i64, session_id: i64) -> Result<Vec<SessionPlay>> {
        let condition = "userid = ? AND sessionid = ? ORDER BY iteminsession";
        self.look_up("user_session_library", condition, (user_id, session_id)).await
    }

    pub async fn listeners(&self, song: &str) -> Result<Vec<Listener>> {
        self.look_up("song_listeners", "song = ?", (song,)).await
    }

    async fn look_up<R>(&self, table: &str, condition: &str, key: impl SerializeRow) -> Result<Vec<R>>
    where
        R: AnswerRow + for<'frame, 'metadata> DeserializeRow<'frame, 'metadata> + 'static,
    {
        self.find().await?.require_all(&self.settings.namespace)?;
        let cql = format!("SELECT {} FROM {} WHERE {condition}", R::COLUMNS.join(", "), self.qualified(table));
        self.select(cql, key).await
    }
}
