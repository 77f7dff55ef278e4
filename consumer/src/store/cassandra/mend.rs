//! Makes a repair's changes.

use anyhow::Result;
use hashbrown::{HashMap, HashSet};
use sparkify_schemas::Value;
use sparkify_schemas::tables::SONG_LISTENERS;

use super::Cassandra;
use super::notes::Mark;
use super::removals::Terms;
use super::revise::USERS_AT_ONCE;
use super::stored::sessions_of;
use super::values::{Delete, Put};
use crate::clock::now_ms;
use crate::store::contract::Mend;

impl Cassandra {
    pub(super) async fn make_repair(&self, mend: &Mend<'_>) -> Result<()> {
        self.find().await?.require_upgraded()?;
        let (table, terms) = (mend.table, Terms::new(mend.removals, now_ms()));
        self.require_current(&terms).await?;
        let stamp = self.reserve_stamp(mend.positions).await? + terms.shift;
        self.delete(table, mend.delete.iter().map(|key| Delete { stamp, key: key.clone() }).collect()).await?;

        // So that a revision or a removal knows to outrank these rows.
        let user_of = |row: &Vec<Value>| row[table.index("userid")].big_int().unwrap_or(0);
        let users: Vec<i64> = mend.put.iter().map(user_of).collect::<HashSet<_>>().into_iter().collect();
        self.mark(users.iter().map(|&user| (user, Mark::Repaired, stamp))).await?;

        let needs_plays = table == SONG_LISTENERS && terms.has_retention();
        let last_plays = self.last_plays(if needs_plays { &users } else { &[] }, &mend.put).await?;
        let last_ts = |row: &Vec<Value>| match row[..table.key_len].iter().find_map(|value| value.millis()) {
            Some(ts) => ts,
            None => {
                row[0].text().and_then(|song| last_plays.get(&(song.into(), user_of(row)))).copied().unwrap_or(now_ms())
            }
        };
        self.put(table, mend.put.iter().map(|row| Put::whole(row, stamp, terms.expiry.life(last_ts(row)))).collect())
            .await
    }

    /// For each of these listeners, the time of its last play. Plays are mended before listeners, so all are there.
    async fn last_plays(&self, users: &[i64], listeners: &[Vec<Value<'_>>]) -> Result<HashMap<(String, i64), i64>> {
        let key = |row: &Vec<Value>| Some((row[0].text()?.to_owned(), row[1].big_int()?));
        let (wanted, mut last) = (listeners.iter().filter_map(key).collect::<HashSet<_>>(), HashMap::new());
        for some in users.chunks(USERS_AT_ONCE) {
            self.visit_plays(&sessions_of(&self.list_sessions(some).await?), |play| {
                let listener = (play.song, play.key.user_id);
                if wanted.contains(&listener) {
                    let ts = last.entry(listener).or_insert(play.key.ts);
                    *ts = play.key.ts.max(*ts);
                }
            })
            .await?;
        }
        Ok(last)
    }
}
