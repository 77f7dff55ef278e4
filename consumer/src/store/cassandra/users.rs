//! What a member knows of the users that it writes for, so that their usual plays need no read.

use std::time::{Duration, Instant};

use anyhow::Result;
use hashbrown::HashMap;

use super::Cassandra;
use super::notes::{Changes, Mark, Marks, SOURCE_LIFE_S};
use super::rules::Known;
use super::stored::Sessions;
use crate::store::batch::PackedPlay;

/// Some 16 MB of them. Past this, or when their sources' marks grow old, all are met anew.
const MOST_USERS: usize = 200_000;
const LONGEST_MEMORY: Duration = Duration::from_secs(SOURCE_LIFE_S as u64 / 2);

/// It holds only while this member reads on from one position, so a new round starts with none.
pub struct Users {
    met: HashMap<i64, Met>,
    /// As last read.
    changes: Changes,
    since: Instant,
}

struct Met {
    known: Known,
    /// The count of the user's shard before their notes were read.
    changes: i64,
}

impl Default for Users {
    fn default() -> Users {
        Users { met: HashMap::new(), changes: Changes::default(), since: Instant::now() }
    }
}

impl Users {
    /// # Panics
    /// If the user has not been met.
    pub fn known(&mut self, user: i64) -> &mut Known {
        &mut self.met.get_mut(&user).expect("a batch's users are met first").known
    }

    fn learn(&mut self, user: i64, marks: &Marks) {
        let changes = self.changes.of(user);
        self.met.entry(user).and_modify(|met| met.changes = changes);
        let known = self.known(user);
        known.revised = known.revised.max(marks.revised);
        known.source = known.source.filter(|ours| marks.sources.iter().all(|source| source == ours));
    }
}

/// The plays must be sorted by user.
pub fn by_user(plays: &[PackedPlay]) -> impl Iterator<Item = (i64, &[PackedPlay])> {
    plays.chunk_by(|a, b| a.key.user_id == b.key.user_id).map(|theirs| (theirs[0].key.user_id, theirs))
}

impl Cassandra {
    /// Marks each user's sources and then reads the marks, so of two sources at least one sees the other, and tells it.
    pub(super) async fn meet(&self, users: &mut Users, plays: &[PackedPlay]) -> Result<()> {
        if users.met.len() > MOST_USERS || users.since.elapsed() > LONGEST_MEMORY {
            *users = Users::default();
        }
        let (mut strangers, mut sources) = (Vec::new(), HashMap::new());
        for (user, theirs) in by_user(plays) {
            let is_expected = |met: &Met| met.known.source.is_none_or(|ours| theirs.iter().all(|it| it.source == ours));
            if !users.met.get(&user).is_some_and(is_expected) {
                strangers.push((user, theirs[0].source));
                sources.extend(theirs.iter().map(|play| ((user, play.source), play.stamp)));
            }
        }
        if strangers.is_empty() {
            return Ok(());
        }
        let ids: Vec<i64> = strangers.iter().map(|&(user, _)| user).collect();
        users.changes = self.read_changes().await?;
        self.mark(sources.into_iter().map(|((user, source), stamp)| (user, Mark::Source(source), stamp))).await?;
        let (marks, newest) = (self.read_marks(&ids).await?, self.newest_plays(&ids).await?);
        for (user, source) in strangers {
            let newest = newest.get(&user).copied();
            let has_name = [newest.is_some(); 2];
            let known = Known { source: Some(source), newest_ts: newest.unwrap_or(0), revised: 0, has_name };
            users.met.insert(user, Met { known, changes: 0 });
            users.learn(user, &marks[&user]);
        }
        self.announce(ids.into_iter().filter(|&user| users.known(user).is_shared())).await
    }

    /// For each user who has a session, a time that none of their plays is after.
    async fn newest_plays(&self, users: &[i64]) -> Result<HashMap<i64, i64>> {
        let (mut newest, mut of_last_day) = (HashMap::new(), Sessions::default());
        for some in users.chunks(1000) {
            for row in self.list_sessions(some).await? {
                if *newest.entry(row.user).or_insert(row.day) == row.day {
                    of_last_day.add(row.user, row.session);
                }
            }
        }
        self.visit_plays(&of_last_day, |play| {
            newest.entry(play.key.user_id).and_modify(|newest| *newest = play.key.ts.max(*newest));
        })
        .await?;
        Ok(newest)
    }

    /// After the plays are written, reads the notes that may have changed. Returns the users who turn out to be shared.
    pub(super) async fn catch_up_on(&self, users: &mut Users, plays: &[PackedPlay]) -> Result<Vec<i64>> {
        users.changes = self.read_changes().await?;
        let has_changed = |user: &i64| users.met[user].changes != users.changes.of(*user);
        let changed: Vec<i64> = by_user(plays).map(|(user, _)| user).filter(has_changed).collect();
        let mut now_shared = Vec::new();
        for (user, marks) in self.read_marks(&changed).await? {
            let was_shared = users.known(user).is_shared();
            users.learn(user, &marks);
            now_shared.extend((users.known(user).is_shared() && !was_shared).then_some(user));
        }
        Ok(now_shared)
    }
}
