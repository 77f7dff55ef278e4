//! Works out summary rows again from a user's plays: step 4 of [the protocol](super::rules).

use std::collections::BTreeMap;

use anyhow::Result;
use sparkify_schemas::Value;
use sparkify_schemas::tables::{SONG_LISTENERS, USER_SESSIONS};

use super::Cassandra;
use super::expiry::Life;
use super::notes::Mark;
use super::removals::Terms;
use super::rules::{Listener, Revised, Revision};
use super::stored::sessions_of;
use super::values::{Delete, Put};

/// All the plays of this many users are in memory at once.
pub const USERS_AT_ONCE: usize = 64;

/// By user.
pub type Revisions = BTreeMap<i64, Revision>;

#[derive(Default)]
struct Edits<'a> {
    puts: Vec<Put<Vec<Value<'a>>>>,
    deletes: Vec<Delete<'a>>,
}

impl Cassandra {
    pub(super) async fn revise(&self, revisions: Revisions, terms: &Terms) -> Result<()> {
        let mut revisions: Vec<_> = revisions.into_iter().filter(|(_, revision)| !revision.is_empty()).collect();
        for some in revisions.chunks_mut(USERS_AT_ONCE) {
            // A first try may find plays whose blind rows outrank it. Any that the second finds were written meanwhile,
            // and their rows rightly stand.
            let mut outranked = self.try_to_revise(some, terms).await?;
            if !outranked.is_empty() {
                self.try_to_revise(&mut outranked, terms).await?;
            }
        }
        Ok(())
    }

    /// Returns the revisions whose stamps proved too low, with higher floors.
    async fn try_to_revise(&self, revisions: &mut [(i64, Revision)], terms: &Terms) -> Result<Vec<(i64, Revision)>> {
        let users: Vec<i64> = revisions.iter().map(|&(user, _)| user).collect();
        let marks = self.read_marks(&users).await?;
        revisions.iter_mut().for_each(|(user, revision)| revision.floor = revision.floor.max(marks[user].revised));
        self.mark(revisions.iter().map(|(user, revision)| (*user, Mark::Revised, revision.floor + 1))).await?;
        self.announce(users.iter().copied()).await?;

        let mut sessions = sessions_of(&self.list_sessions(&users).await?);
        for (user, revision) in &*revisions {
            revision.sessions.iter().for_each(|&(_, session)| sessions.add(*user, session));
        }
        let plays = self.read_plays(&sessions, |key| key.user_id).await?;
        // So a removal that is recorded later finds our stamp in the notes, and deletes above it.
        self.require_current(terms).await?;

        let (mut listeners, mut sessions, mut outranked) = (Edits::default(), Edits::default(), Vec::new());
        for (user, revision) in &*revisions {
            let (revised, stamp) = (revision.work_out(plays.get(user).map_or(&[], Vec::as_slice)), revision.floor + 1);
            if revised.stamp >= stamp {
                outranked.push((*user, Revision { floor: revised.stamp, ..revision.clone() }));
            }
            edit(*user, revised, stamp, terms, &mut listeners, &mut sessions);
        }
        // A session's row goes last, since it is how a step that is repeated finds the user's doubts.
        for (table, Edits { puts, deletes }) in [(SONG_LISTENERS, listeners), (USER_SESSIONS, sessions)] {
            self.put(table, puts).await?;
            self.delete(table, deletes).await?;
        }
        Ok(outranked)
    }
}

fn edit<'a>(user: i64, revised: Revised<'a>, stamp: i64, terms: &Terms, listeners: &mut Edits<'a>, sessions: &mut Edits) {
    let user = Value::BigInt(user);
    for (song, listener) in revised.listeners {
        let key = vec![Value::Text(song), user];
        match listener {
            Some(Listener { latest_record, last_ts }) => {
                let names = latest_record.names.iter().map(Value::text_or_null);
                listeners.set(key, names, stamp, terms.expiry.life(last_ts));
            }
            None => listeners.deletes.push(Delete { stamp, key }),
        }
    }
    for ((day, session), has_play) in revised.sessions {
        let life = if has_play { terms.expiry.life(day) } else { Life::Over };
        sessions.set(vec![user, Value::instant(day), Value::BigInt(session)], [], stamp, life);
    }
}

impl<'a> Edits<'a> {
    fn set(&mut self, key: Vec<Value<'a>>, rest: impl IntoIterator<Item = Value<'a>>, stamp: i64, life: Life) {
        match life {
            Life::Over => self.deletes.push(Delete { stamp, key }),
            life => self.puts.push(Put::whole(key.into_iter().chain(rest).collect(), stamp, life)),
        }
    }
}
