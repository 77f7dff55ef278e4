//! Reads given users' sessions and plays, without a scan.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};
use hashbrown::HashMap;
use scylla::deserialize::row::DeserializeRow;
use scylla::value::CqlTimestamp;
use sparkify_schemas::PlayKey;

use super::rules::Version;
use super::{Cassandra, IN_FLIGHT};

/// Partitions that one request reads.
pub const KEYS_PER_READ: usize = 20;

/// Session ids, by user.
#[derive(Default)]
pub struct Sessions(BTreeMap<i64, BTreeSet<i64>>);

impl Sessions {
    pub fn add(&mut self, user: i64, session: i64) {
        self.0.entry(user).or_default().insert(session);
    }
}

impl FromIterator<(i64, i64)> for Sessions {
    fn from_iter<I: IntoIterator<Item = (i64, i64)>>(pairs: I) -> Sessions {
        let mut sessions = Sessions::default();
        pairs.into_iter().for_each(|(user, session)| sessions.add(user, session));
        sessions
    }
}

/// A row of `user_sessions`.
#[derive(Clone, Copy)]
pub struct Listed {
    pub user: i64,
    pub day: i64,
    pub session: i64,
}

pub fn sessions_of(listed: &[Listed]) -> Sessions {
    listed.iter().map(|row| (row.user, row.session)).collect()
}

/// What [`PLAY_COLUMNS`] gives. Only a row that was edited by hand has no song.
pub type PlayRow = (i64, i64, i64, CqlTimestamp, Option<String>, Option<String>, Option<String>, Option<i64>);

pub const PLAY_COLUMNS: &str = "userid, sessionid, iteminsession, ts, song, firstname, lastname, WRITETIME(song)";

pub fn version((user_id, session_id, item_in_session, ts, song, first, last, stamp): PlayRow) -> Option<Version> {
    let key = PlayKey { ts: ts.0, user_id, session_id, item_in_session };
    Some(Version { key, stamp: stamp?, song: song?, names: [first, last] })
}

impl Cassandra {
    /// Each user's are in order, the last day first.
    pub(super) async fn list_sessions(&self, users: &[i64]) -> Result<Vec<Listed>> {
        let cql = format!("SELECT userid, day, sessionid FROM {} WHERE userid IN ?", self.qualified("user_sessions"));
        let rows = self.select_by_user::<(i64, CqlTimestamp, i64)>(cql, users).await?;
        Ok(rows.into_iter().map(|(user, day, session)| Listed { user, day: day.0, session }).collect())
    }

    pub(super) async fn visit_plays(&self, sessions: &Sessions, mut visit: impl FnMut(Version)) -> Result<()> {
        let table = self.qualified("user_session_library");
        let cql = format!("SELECT {PLAY_COLUMNS} FROM {table} WHERE userid = ? AND sessionid IN ?");
        self.visit_sessions(cql, sessions, |row| version(row).into_iter().for_each(&mut visit)).await
    }

    pub(super) async fn read_plays<K: Eq + std::hash::Hash>(
        &self,
        sessions: &Sessions,
        group: impl Fn(PlayKey) -> K,
    ) -> Result<HashMap<K, Vec<Version>>> {
        let mut plays: HashMap<K, Vec<Version>> = HashMap::new();
        self.visit_plays(sessions, |play| plays.entry(group(play.key)).or_default().push(play)).await?;
        Ok(plays)
    }

    /// `cql` takes a user and a list of their sessions.
    pub(super) async fn visit_sessions<R>(&self, cql: String, sessions: &Sessions, mut visit: impl FnMut(R)) -> Result<()>
    where
        R: for<'frame, 'metadata> DeserializeRow<'frame, 'metadata> + 'static,
    {
        let keys = sessions.0.iter().flat_map(|(&user, sessions)| {
            let sessions: Vec<i64> = sessions.iter().copied().collect();
            sessions.chunks(KEYS_PER_READ).map(|some| (user, some.to_vec())).collect::<Vec<_>>()
        });
        let mut answers = stream::iter(keys).map(|key| self.select(cql.clone(), key)).buffer_unordered(IN_FLIGHT);
        while let Some(rows) = answers.try_next().await? {
            rows.into_iter().for_each(&mut visit);
        }
        Ok(())
    }

    /// `cql` takes a list of users.
    pub(super) async fn select_by_user<R>(&self, cql: String, users: &[i64]) -> Result<Vec<R>>
    where
        R: for<'frame, 'metadata> DeserializeRow<'frame, 'metadata> + 'static,
    {
        let requests = stream::iter(users.chunks(KEYS_PER_READ)).map(|some| self.select(cql.clone(), (some,)));
        requests.buffer_unordered(IN_FLIGHT).try_concat().await
    }
}
