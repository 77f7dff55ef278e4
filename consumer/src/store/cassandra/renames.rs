//! The one part of expiry that a TTL cannot do.
//!
//! A listener may have its name from a late record of an old play. When that play expires, the name must come from one
//! that remains. So the user is put on a list for that time, which is the part `renames` of the table `removals`.

use anyhow::Result;

use super::Cassandra;
use super::removals::Terms;
use super::revise::USERS_AT_ONCE;

/// They sort by time.
fn id(due_ms: i64, user: i64) -> String {
    format!("{due_ms:015}/{user}")
}

fn user_of(id: &str) -> Option<i64> {
    id.split_once('/')?.1.parse().ok()
}

impl Cassandra {
    pub(super) async fn plan_rename(&self, user: i64, due_ms: i64) -> Result<()> {
        let cql = format!("INSERT INTO {} (part, id) VALUES ('renames', ?)", self.qualified("removals"));
        self.execute(cql, (id(due_ms, user),)).await
    }

    /// Revises some of the users who are due. Returns whether there were any.
    pub(super) async fn rename(&self, terms: &Terms) -> Result<bool> {
        let table = self.qualified("removals");
        let cql = format!("SELECT id FROM {table} WHERE part = 'renames' AND id < ? LIMIT {USERS_AT_ONCE}");
        let due = self.select::<(String,)>(cql, (id(terms.expiry.now_ms, 0),)).await?;
        if !due.is_empty() {
            self.retain(&due.iter().filter_map(|(id,)| user_of(id)).collect::<Vec<_>>(), terms).await?;
        }
        self.strike_off(due.iter().map(|(id,)| id)).await.map(|()| !due.is_empty())
    }

    pub(super) async fn cancel_renames(&self, users: &[i64]) -> Result<()> {
        let cql = format!("SELECT id FROM {} WHERE part = 'renames'", self.qualified("removals"));
        let all = self.select::<(String,)>(cql, ()).await?;
        self.strike_off(all.iter().map(|(id,)| id).filter(|id| user_of(id).is_some_and(|it| users.contains(&it)))).await
    }

    async fn strike_off(&self, ids: impl Iterator<Item = &String>) -> Result<()> {
        let cql = format!("DELETE FROM {} WHERE part = 'renames' AND id = ?", self.qualified("removals"));
        for id in ids {
            self.execute(cql.clone(), (id,)).await?;
        }
        Ok(())
    }
}
