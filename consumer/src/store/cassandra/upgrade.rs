//! Brings the summaries of a store that the earlier release wrote up to date, from the store's own plays.
//!
//! That release kept no sessions, and never deleted a listener. It also leaves `positions.details` alone, so a position
//! that it wrote last can be told from ours. While there is one, the store is filled, and the positions that the filling
//! began with are then claimed as ours. So a kill, or an old consumer that writes once more, only means another filling.

use std::fs::File;
use std::io::{BufWriter, Read, Seek, Write};

use anyhow::{Context, Result};
use futures::TryStreamExt;
use hashbrown::{HashMap, HashSet};
use serde::{Deserialize, Serialize};
use sparkify_schemas::tables::{self, USER_SESSIONS};

use super::Cassandra;
use super::notes::Mark;
use super::removals::Terms;
use super::rules::Revision;
use super::stored::{PLAY_COLUMNS, PlayRow, version};
use super::values::Put;

use crate::clock::now_ms;

/// Each holds the rows of some users, and is read into memory whole.
const BUCKETS: usize = 256;
const SESSIONS_AT_ONCE: usize = 5000;
const NO_ROOM: &str = "cannot write temporary files; TMPDIR names another folder";

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
enum Of {
    Listener,
    Play,
    /// A row of `session_library`, of which only the stamp matters.
    SessionItem,
}

/// What one row says.
#[derive(Serialize, Deserialize)]
struct Said<'a> {
    user: i64,
    song: &'a str,
    of: Of,
    stamp: i64,
    #[serde(borrow)]
    names: [Option<&'a str>; 2],
}

#[derive(Default)]
struct Buckets(HashMap<u64, BufWriter<File>>);

impl Buckets {
    fn add(&mut self, said: &Said) -> Result<()> {
        let index = xxhash_rust::xxh3::xxh3_64(&said.user.to_le_bytes()) % BUCKETS as u64;
        let bucket = match self.0.entry(index) {
            hashbrown::hash_map::Entry::Occupied(bucket) => bucket.into_mut(),
            hashbrown::hash_map::Entry::Vacant(place) => {
                place.insert(BufWriter::new(tempfile::tempfile().context(NO_ROOM)?))
            }
        };
        bucket.write_all(&postcard::to_extend(said, Vec::new())?).context(NO_ROOM)
    }
}

impl Cassandra {
    pub(super) async fn fill_summaries_if_due(&self) -> Result<()> {
        let (positions, table) = (self.read_rows(true).await?, self.qualified("schema_version"));
        // With no position at all, that release may have been killed in its first write.
        if positions.is_empty() {
            return self.fill_summaries().await;
        }
        if positions.values().any(|stored| !stored.is_ours) {
            self.fill_summaries().await?;
            let version = sparkify_schemas::ddl::SCHEMA_VERSION;
            let cql = format!("UPDATE {table} USING TTL 86400 SET filled_at = ? WHERE version = {version}");
            self.execute(cql, (now_ms() * 1000,)).await?;
            self.claim(&positions).await?;
            tracing::info!("filled user_sessions and revised song_listeners in keyspace {}", self.keyspace());
        }
        Ok(())
    }

    /// An old consumer may have written its last batch after the filling, and never moved the position. The sign is that
    /// a record from before the filling, at `stamp`, was found to be stored already.
    pub(super) async fn fill_summaries_after_a_repeat(&self, stamp: i64) -> Result<()> {
        const CLOCK_MARGIN: i64 = 120_000_000;
        let cql = format!("SELECT filled_at FROM {}", self.qualified("schema_version"));
        let filled_at = self.select::<(Option<i64>,)>(cql, ()).await?.into_iter().filter_map(|row| row.0).max();
        if filled_at.is_some_and(|filled_at| stamp <= filled_at + CLOCK_MARGIN) {
            self.fill_summaries().await?;
        }
        Ok(())
    }

    /// After a rewind, every record is found to be stored already, and that is no sign of anything.
    pub(super) async fn expect_repeats(&self) -> Result<()> {
        let (table, version) = (self.qualified("schema_version"), sparkify_schemas::ddl::SCHEMA_VERSION);
        self.execute(format!("DELETE filled_at FROM {table} WHERE version = {version}"), ()).await
    }

    async fn fill_summaries(&self) -> Result<()> {
        let (terms, mut buckets) = (Terms::new(&self.read_removals().await?, now_ms()), Buckets::default());
        self.scan_listeners(&mut buckets).await?;
        self.scan_plays_and_list_their_sessions(&mut buckets, &terms).await?;
        self.scan_session_items(&mut buckets).await?;
        for bucket in buckets.0.into_values() {
            let (mut file, mut bytes) = (bucket.into_inner().context(NO_ROOM)?, Vec::new());
            file.rewind()?;
            file.read_to_end(&mut bytes)?;
            let all = decode(&bytes)?;
            let of_each_user = || all.chunk_by(|a, b| a.user == b.user);
            let repairs =
                of_each_user().filter_map(|theirs| Some((theirs[0].user, Mark::Repaired, last_repair(theirs)?)));
            self.mark(repairs).await?;
            self.revise(of_each_user().map(|theirs| (theirs[0].user, wrong_listeners(theirs))).collect(), &terms)
                .await?;
            self.pulse.beat();
        }
        Ok(())
    }

    async fn scan_listeners(&self, buckets: &mut Buckets) -> Result<()> {
        let table = self.qualified("song_listeners");
        let cql =
            format!("SELECT userid, song, firstname, lastname, WRITETIME(firstname), WRITETIME(lastname) FROM {table}");
        let mut rows =
            self.stream::<(i64, String, Option<String>, Option<String>, Option<i64>, Option<i64>)>(cql, ()).await?;
        while let Some((user, song, first, last, first_stamp, last_stamp)) = rows.try_next().await? {
            let (stamp, names) = (first_stamp.max(last_stamp).unwrap_or(0), [first.as_deref(), last.as_deref()]);
            buckets.add(&Said { user, song: &song, of: Of::Listener, stamp, names })?;
            self.pulse.beat();
        }
        Ok(())
    }

    async fn scan_session_items(&self, buckets: &mut Buckets) -> Result<()> {
        let cql = format!("SELECT userid, WRITETIME(song) FROM {}", self.qualified("session_library"));
        let mut rows = self.stream::<(i64, Option<i64>)>(cql, ()).await?;
        while let Some((user, stamp)) = rows.try_next().await? {
            buckets.add(&Said { user, song: "", of: Of::SessionItem, stamp: stamp.unwrap_or(0), names: [None; 2] })?;
            self.pulse.beat();
        }
        Ok(())
    }

    async fn scan_plays_and_list_their_sessions(&self, buckets: &mut Buckets, terms: &Terms) -> Result<()> {
        let cql = format!("SELECT {PLAY_COLUMNS} FROM {}", self.qualified("user_session_library"));
        let (mut rows, mut sessions) = (self.stream::<PlayRow>(cql, ()).await?, Vec::<Put<_>>::new());
        while let Some(row) = rows.try_next().await? {
            let Some(play) = version(row) else { continue };
            let (user, names) = (play.key.user_id, play.borrow().names);
            buckets.add(&Said { user, song: &play.song, of: Of::Play, stamp: play.stamp, names })?;
            let session = tables::user_session(play.key);
            match sessions.last_mut() {
                Some(last) if last.row == session => last.stamp = last.stamp.max(play.stamp),
                _ => sessions.push(Put::whole(session, play.stamp, terms.expiry.life(play.key.ts))),
            }
            if sessions.len() >= SESSIONS_AT_ONCE {
                self.put(USER_SESSIONS, std::mem::take(&mut sessions)).await?;
            }
            self.pulse.beat();
        }
        self.put(USER_SESSIONS, sessions).await
    }
}

/// Sorted by user and song, each listener before its plays.
fn decode(mut bytes: &[u8]) -> Result<Vec<Said<'_>>> {
    let mut all = Vec::<Said>::new();
    while !bytes.is_empty() {
        let said;
        (said, bytes) = postcard::take_from_bytes(bytes)?;
        all.push(said);
    }
    all.sort_unstable_by_key(|said| (said.user, said.song, said.of, said.stamp));
    Ok(all)
}

/// The highest stamp among one user's rows that none of their plays has. A repair or an edit by hand wrote it, and a
/// removal will have to outrank it.
fn last_repair(theirs: &[Said]) -> Option<i64> {
    let of_plays: HashSet<i64> = theirs.iter().filter(|said| said.of == Of::Play).map(|said| said.stamp).collect();
    theirs.iter().map(|said| said.stamp).filter(|stamp| *stamp > 0 && !of_plays.contains(stamp)).max()
}

/// Those of one user's listeners that no play calls for, or that do not have the name of their latest record.
fn wrong_listeners(theirs: &[Said]) -> Revision {
    // A row with no name shows no stamp. But the record that wrote it was replaced, by one that is no later than this.
    let (floor, mut revision) = (theirs.iter().map(|said| said.stamp).max().unwrap_or(0), Revision::default());
    for alike in theirs.chunk_by(|a, b| a.song == b.song) {
        let (listener, latest) = (&alike[0], &alike[alike.len() - 1]);
        if listener.of == Of::Listener && (latest.of != Of::Play || latest.names != listener.names) {
            revision.add_song(listener.song, floor);
        }
    }
    revision
}
