//! What each kind of removal does to the rows of a few users. Each returns the number of plays that it took out.

use std::collections::BTreeMap;

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};
use hashbrown::{HashMap, HashSet};
use scylla::value::Row;
use sparkify_schemas::tables::{SESSION_LIBRARY, SONG_LISTENERS, USER_SESSION_LIBRARY, USER_SESSIONS, day_of};
use sparkify_schemas::{Period, PlayKey, Table, Value};

use super::expiry::{Expiry, Life};
use super::notes::Mark;
use super::removals::Terms;
use super::revise::Revisions;
use super::rules::Version;
use super::stored::{KEYS_PER_READ, Listed, Sessions, sessions_of};
use super::values::{self, Delete, Put};
use super::{Cassandra, IN_FLIGHT};

/// A revision that comes late publishes a stamp a little above its user's last, and that note must lose too.
const NOTES_MARGIN: i64 = 100;

fn key_in(table: &Table, key: PlayKey) -> Vec<Value<'static>> {
    let [user, session, item] = [key.user_id, key.session_id, key.item_in_session].map(Value::BigInt);
    let ts = Value::instant(key.ts);
    if table == SESSION_LIBRARY { vec![session, item, user, ts] } else { vec![user, session, item, ts] }
}

impl Cassandra {
    async fn plays_in(&self, sessions: &Sessions) -> Result<Vec<Version>> {
        let mut plays = Vec::new();
        self.visit_plays(sessions, |play| plays.push(play)).await?;
        Ok(plays)
    }

    /// Deletes all that the users have, and all that the `unseen` plays of theirs would give them.
    pub(super) async fn forget(&self, users: &[i64], unseen: &[Version<&str>], terms: &Terms) -> Result<u64> {
        let listed = self.list_sessions(users).await?;
        let pairs: HashSet<(i64, i64)> = (listed.iter().map(|row| (row.user, row.session)))
            .chain(unseen.iter().map(|play| (play.key.user_id, play.key.session_id)))
            .collect();
        let sessions = pairs.iter().copied().collect();
        let (stored, doubts) = (self.plays_in(&sessions).await?, self.read_doubts(&sessions).await?);
        let marks = self.read_marks(users).await?;
        self.require_current(terms).await?;

        let plays: Vec<_> = stored.iter().map(Version::borrow).chain(unseen.iter().cloned()).collect();
        let mut stamps: HashMap<i64, i64> = marks.iter().map(|(&user, marks)| (user, marks.highest)).collect();
        for play in &plays {
            stamps.entry(play.key.user_id).and_modify(|stamp| *stamp = play.stamp.max(*stamp));
        }
        // An id that the store has never had is not written to it now.
        stamps.retain(|_, stamp| *stamp > 0);
        let delete = |user: i64, key| stamps.get(&user).map(|&stamp| Delete { stamp, key });

        // Each table goes before the one through which its rows are found. The notes keep the stamp till the end.
        self.mark(stamps.iter().map(|(&user, &stamp)| (user, Mark::Revised, stamp))).await?;
        let doubted = doubts.iter().flat_map(|(&(user, _), doubts)| doubts.iter().map(move |it| (user, &*it.song)));
        let songs: HashSet<_> = plays.iter().map(|play| (play.key.user_id, play.song)).chain(doubted).collect();
        let keys = songs.into_iter().filter_map(|(user, song)| delete(user, vec![Value::Text(song), Value::BigInt(user)]));
        self.delete(SONG_LISTENERS, keys.collect()).await?;
        let keys = plays.iter().filter_map(|play| delete(play.key.user_id, key_in(SESSION_LIBRARY, play.key)));
        self.delete(SESSION_LIBRARY, keys.collect()).await?;
        let keys = pairs.iter().filter_map(|&(user, session)| delete(user, [user, session].map(Value::BigInt).into()));
        self.delete(USER_SESSION_LIBRARY, keys.collect()).await?;
        let keys = users.iter().filter_map(|&user| delete(user, vec![Value::BigInt(user)]));
        self.delete(USER_SESSIONS, keys.collect()).await?;
        self.delete_notes(stamps.iter().map(|(&user, stamp)| (user, stamp + NOTES_MARGIN))).await?;
        Ok(stored.len() as u64)
    }

    pub(super) async fn retract(&self, users: &[i64], period: Period, terms: &Terms) -> Result<u64> {
        let days = Period { from: period.from.map(day_of), to: period.to };
        let mut listed = self.list_sessions(users).await?;
        listed.retain(|row| days.contains(row.day));
        if listed.is_empty() {
            return Ok(0);
        }
        let stored = self.plays_in(&sessions_of(&listed)).await?;
        let gone: Vec<_> = stored.iter().filter(|play| period.contains(play.key.ts)).map(Version::borrow).collect();
        self.take_out(&gone, &listed, Revisions::new(), terms).await?;
        Ok(gone.len() as u64)
    }

    /// Gives the users' rows the TTLs of the present retention.
    pub(super) async fn retain(&self, users: &[i64], terms: &Terms) -> Result<u64> {
        let listed = self.list_sessions(users).await?;
        let stored = self.plays_in(&sessions_of(&listed)).await?;
        let (gone, kept): (Vec<_>, Vec<_>) =
            stored.iter().map(Version::borrow).partition(|play| terms.expiry.life(play.key.ts) == Life::Over);
        for table in [SESSION_LIBRARY, USER_SESSION_LIBRARY] {
            self.renew(table, &kept, terms).await?;
        }
        let mut revisions = Revisions::new();
        for play in kept {
            revisions.entry(play.key.user_id).or_default().add(&Version { stamp: play.stamp + 1, ..play });
        }
        self.take_out(&gone, &listed, revisions, terms).await?;
        Ok(gone.len() as u64)
    }

    /// Writes the plays' rows again, one stamp higher, unless their TTLs are right. See [`Terms::shift`].
    async fn renew(&self, table: &Table, plays: &[Version<&str>], terms: &Terms) -> Result<()> {
        let mut items: BTreeMap<(i64, i64), Vec<i64>> = BTreeMap::new();
        for Version { key, .. } in plays {
            items.entry((key.user_id, key.session_id)).or_default().push(key.item_in_session);
        }
        let cql = format!(
            "SELECT {}, WRITETIME(song), TTL(song) FROM {} WHERE userid = ? AND sessionid = ? AND iteminsession IN ?",
            table.names().join(", "),
            self.qualified(table.name)
        );
        let keys = (items.iter())
            .flat_map(|(&(user, session), items)| items.chunks(KEYS_PER_READ).map(move |some| (user, session, some)));
        let reads = stream::iter(keys).map(|key| self.select::<Row>(cql.clone(), key));
        let rows = reads.buffer_unordered(IN_FLIGHT).try_concat().await?;
        self.require_current(terms).await?;

        let mut puts = Vec::new();
        for row in &rows {
            let mut row = values::of_row(row)?;
            let (ttl, stamp) = (row.pop(), row.pop().and_then(Value::big_int));
            let ttl = if let Some(Value::Int(seconds)) = ttl { Some(seconds) } else { None };
            let life = terms.expiry.life(row[table.index("ts")].millis().unwrap_or(0));
            if let Some(stamp) = stamp.filter(|_| life != Life::Over && !life.agrees_with(ttl)) {
                puts.push(Put { row, stamp: stamp + 1, life, skips_nulls: true });
            }
        }
        self.put(table, puts).await
    }

    /// Takes out versions that may not have been written yet, and any earlier ones that they would replace.
    pub(super) async fn take_out_unseen(&self, unseen: &[Version<&str>], terms: &Terms) -> Result<()> {
        if unseen.is_empty() {
            return Ok(());
        }
        let mut stamps: HashMap<PlayKey, i64> = HashMap::new();
        for play in unseen {
            stamps.entry(play.key).and_modify(|stamp| *stamp = play.stamp.max(*stamp)).or_insert(play.stamp);
        }
        let listed = |key: &PlayKey| Listed { user: key.user_id, day: day_of(key.ts), session: key.session_id };
        let listed: Vec<_> = stamps.keys().map(listed).collect();
        let mut replaced = Vec::new();
        self.visit_plays(&sessions_of(&listed), |play| {
            replaced.extend(stamps.get(&play.key).is_some_and(|&stamp| play.stamp < stamp).then_some(play));
        })
        .await?;
        let gone: Vec<_> = unseen.iter().cloned().chain(replaced.iter().map(Version::borrow)).collect();
        self.take_out(&gone, &listed, Revisions::new(), terms).await
    }

    /// Deletes the plays, and revises the `listed` sessions, their doubts, and whatever else the `revisions` have.
    async fn take_out(&self, gone: &[Version<&str>], listed: &[Listed], mut revisions: Revisions, terms: &Terms) -> Result<()> {
        for row in listed {
            revisions.entry(row.user).or_default().sessions.insert((row.day, row.session));
        }
        let marks = self.read_marks(&revisions.keys().copied().collect::<Vec<_>>()).await?;
        self.require_current(terms).await?;

        // These doubts must outlive their plays, however old those are.
        self.note_doubts(gone, &Expiry { retention: None, ..terms.expiry }).await?;
        for table in [SESSION_LIBRARY, USER_SESSION_LIBRARY] {
            // A repair may have written either row again, at a stamp of its own.
            let stamp = |play: &Version<&str>| play.stamp.max(marks[&play.key.user_id].repaired);
            let keys = gone.iter().map(|play| Delete { stamp: stamp(play), key: key_in(table, play.key) });
            self.delete(table, keys.collect()).await?;
        }
        self.add_doubts(&mut revisions, &sessions_of(listed)).await?;
        self.revise(revisions, terms).await
    }
}
