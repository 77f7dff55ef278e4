//! The tables `user_notes` and `note_changes`, through which writers keep [the protocol](super::rules).

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};
use hashbrown::{HashMap, HashSet};
use scylla::value::Counter;
use sparkify_schemas::{Needs, Rows, Table, Type, Value, Winner};

use super::expiry::{Expiry, Life};
use super::rules::{Doubt, Version};
use super::stored::Sessions;
use super::values::{Delete, Put};
use super::{Cassandra, IN_FLIGHT};

const NOTES: &Table = &Table {
    name: "user_notes",
    columns: &[
        ("userid", Type::BigInt),
        ("kind", Type::Text),
        ("number", Type::BigInt),
        ("digest", Type::BigInt),
        ("song", Type::Text),
        ("stamp", Type::BigInt),
    ],
    key_len: 4,
    rows: Rows::OfPlay { needs: Needs::Essentials, row: |_, _, _| () },
    winner: Winner::LatestRecord,
};

const DAY_S: i32 = 86_400;
/// A user whose records have moved to another source for good is shared only this long.
pub const SOURCE_LIFE_S: i32 = 2 * DAY_S;
/// A doubt is needed until its batch is stored, which a stopped consumer may put off.
const DOUBT_LIFE_S: i32 = 30 * DAY_S;
const SHARDS: i64 = 256;

/// A user's notes, but for the doubts.
#[derive(Clone, Default)]
pub struct Marks {
    /// Those that have lately written the user's plays.
    pub sources: Vec<u32>,
    /// The highest stamp of a revision or a repair.
    pub revised: i64,
    /// The highest stamp of a repair.
    pub repaired: i64,
    /// The highest stamp of any mark.
    pub highest: i64,
}

#[derive(Clone, Copy)]
pub enum Mark {
    Source(u32),
    Revised,
    Repaired,
}

/// The count of each shard that has one.
#[derive(Clone, Default)]
pub struct Changes(HashMap<i32, i64>);

impl Changes {
    pub fn of(&self, user: i64) -> i64 {
        self.0.get(&shard(user)).copied().unwrap_or(0)
    }
}

fn shard(user: i64) -> i32 {
    (xxhash_rust::xxh3::xxh3_64(&user.to_le_bytes()) % SHARDS as u64) as i32
}

/// Its write timestamp is its stamp, so the highest stays.
fn note<'a>(user: i64, kind: &'a str, place: [i64; 2], song: &'a str, stamp: i64, life: Life) -> Put<[Value<'a>; 6]> {
    let [number, digest] = place.map(Value::BigInt);
    Put::whole([Value::BigInt(user), Value::Text(kind), number, digest, Value::Text(song), Value::BigInt(stamp)], stamp, life)
}

impl Cassandra {
    /// Each is a user, a mark and its stamp.
    pub(super) async fn mark(&self, marks: impl Iterator<Item = (i64, Mark, i64)>) -> Result<()> {
        let rows = marks.map(|(user, mark, stamp)| match mark {
            Mark::Source(id) => note(user, "source", [id.into(), 0], "", stamp, Life::Seconds(SOURCE_LIFE_S)),
            Mark::Revised => note(user, "revised", [0, 0], "", stamp, Life::Unlimited),
            Mark::Repaired => note(user, "repaired", [0, 0], "", stamp, Life::Unlimited),
        });
        self.put(NOTES, rows.collect()).await
    }

    /// Every one of the users has an entry.
    pub(super) async fn read_marks(&self, users: &[i64]) -> Result<HashMap<i64, Marks>> {
        let notes = self.qualified(NOTES.name);
        let cql = format!("SELECT userid, kind, number, stamp FROM {notes} WHERE userid IN ? AND kind > 'doubt'");
        let mut all: HashMap<i64, Marks> = users.iter().map(|&user| (user, Marks::default())).collect();
        for (user, kind, number, stamp) in self.select_by_user::<(i64, String, i64, i64)>(cql, users).await? {
            let marks = all.entry(user).or_default();
            marks.highest = marks.highest.max(stamp);
            match kind.as_str() {
                "source" => marks.sources.push(number as u32),
                "repaired" => (marks.repaired, marks.revised) = (stamp, marks.revised.max(stamp)),
                _ => marks.revised = marks.revised.max(stamp),
            }
        }
        Ok(all)
    }

    pub(super) async fn note_doubts(&self, versions: &[Version<&str>], expiry: &Expiry) -> Result<()> {
        let rows = versions.iter().map(|version| {
            let Version { key, song, stamp, .. } = *version;
            let life = expiry.life(key.ts).at_most(DOUBT_LIFE_S);
            note(key.user_id, "doubt", [key.session_id, version.digest()], song, stamp, life)
        });
        self.put(NOTES, rows.collect()).await
    }

    /// By user and session.
    pub(super) async fn read_doubts(&self, sessions: &Sessions) -> Result<HashMap<(i64, i64), Vec<Doubt>>> {
        let cql = format!(
            "SELECT userid, number, digest, song, stamp FROM {} WHERE userid = ? AND kind = 'doubt' AND number IN ?",
            self.qualified(NOTES.name)
        );
        let mut doubts: HashMap<_, Vec<_>> = HashMap::new();
        self.visit_sessions(cql, sessions, |(user, session, digest, song, stamp)| {
            doubts.entry((user, session)).or_default().push(Doubt { digest, song, stamp });
        })
        .await?;
        Ok(doubts)
    }

    /// Each is a user, and the stamp up to which their notes go.
    pub(super) async fn delete_notes(&self, users: impl Iterator<Item = (i64, i64)>) -> Result<()> {
        self.delete(NOTES, users.map(|(user, stamp)| Delete { stamp, key: vec![Value::BigInt(user)] }).collect()).await
    }

    /// Has every member read these users' notes again. Counting a change twice is harmless.
    pub(super) async fn announce(&self, users: impl Iterator<Item = i64>) -> Result<()> {
        let table = self.qualified("note_changes");
        let cql = format!("UPDATE {table} SET changes = changes + 1 WHERE shelf = 0 AND shard = ?");
        let (statement, shards) = (self.statement(cql).await?, users.map(shard).collect::<HashSet<_>>());
        let requests = stream::iter(shards).map(|shard| self.session.execute_unpaged(&statement, (shard,)));
        Ok(requests.buffer_unordered(IN_FLIGHT).try_for_each(async |_| Ok(())).await?)
    }

    pub(super) async fn read_changes(&self) -> Result<Changes> {
        let cql = format!("SELECT shard, changes FROM {} WHERE shelf = 0", self.qualified("note_changes"));
        let rows = self.select::<(i32, Counter)>(cql, ()).await?;
        Ok(Changes(rows.into_iter().map(|(shard, Counter(changes))| (shard, changes)).collect()))
    }
}
