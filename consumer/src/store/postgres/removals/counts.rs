//! What a removal would take and need, for the commands to say before they ask. Any format can be read.

use std::collections::HashMap;

use anyhow::{Context, Result};
use sparkify_schemas::{Period, PlayKey};
use tokio_postgres::Row;
use tokio_postgres::types::{ToSql, Type};

use crate::store::postgres::statements::in_period;
use crate::store::postgres::values::Sql;
use crate::store::postgres::{Postgres, users};

impl Postgres {
    pub async fn count_plays(&mut self, period: Period) -> Result<u64> {
        self.require_tables().await?;
        let sql = format!("SELECT count(*) FROM songplays WHERE {}", in_period("start_time"));
        Ok(self.read_period(&sql, period).await?[0].get::<_, i64>(0) as u64)
    }

    /// Users who have none are left out.
    pub async fn count_plays_of(&mut self, users: &[i64]) -> Result<HashMap<i64, u64>> {
        self.require_tables().await?;
        let sql =
            "SELECT user_id, count(*) FROM songplays WHERE (user_id IN (SELECT unnest($1))) IS TRUE GROUP BY user_id";
        let rows = self.read(sql, &[(&users, Type::INT8_ARRAY)]).await?;
        Ok(rows.iter().map(|row| (row.get(0), row.get::<_, i64>(1) as u64)).collect())
    }

    /// For each user whose row comes from a play in the period, their newest play outside it.
    pub async fn plays_needed_by_retraction(&mut self, period: Period) -> Result<Vec<PlayKey>> {
        let knows_misdated = self.require_tables().await?.has("misdated_plays");
        let condition = format!(
            "NOT ({}) AND user_id IN (SELECT user_id FROM users WHERE {})",
            in_period("start_time"),
            in_period("last_start_time")
        );
        let key = |row: &Row| {
            Ok(PlayKey {
                ts: row.get::<_, Sql>("start_time").0.millis().context("a play has no time")?,
                user_id: row.get("user_id"),
                session_id: row.get("session_id"),
                item_in_session: row.get("item_in_session"),
            })
        };
        self.read_period(&users::newest_stored(&condition, knows_misdated), period).await?.iter().map(key).collect()
    }

    async fn read_period(&mut self, sql: &str, period: Period) -> Result<Vec<Row>> {
        let [from, to] = [period.from, period.to].map(Sql::bound);
        self.read(sql, &[(&from, Type::TIMESTAMPTZ), (&to, Type::TIMESTAMPTZ)]).await
    }

    async fn read(&mut self, sql: &str, parameters: &[(&(dyn ToSql + Sync), Type)]) -> Result<Vec<Row>> {
        let transaction = self.begin().await?;
        transaction.batch_execute("SET LOCAL jit = off; SET LOCAL work_mem = '256MB'").await?;
        Ok(transaction.query_typed(sql, parameters).await?)
    }
}
