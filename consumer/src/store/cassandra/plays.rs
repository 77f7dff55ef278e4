//! Writes a batch's plays: steps 1 to 3 of [the protocol](super::rules).

use std::cmp::Reverse;

use anyhow::Result;
use hashbrown::HashMap;
use scylla::serialize::SerializationError;
use scylla::serialize::row::{RowSerializationContext, SerializeRow};
use scylla::serialize::writers::RowWriter;
use sparkify_schemas::tables::{self, SESSION_LIBRARY, SONG_LISTENERS, USER_SESSION_LIBRARY, USER_SESSIONS, day_of};
use sparkify_schemas::{Play, PlayKey, Table, Value};

use super::expiry::Life;
use super::notes::Mark;
use super::removals::Terms;
use super::revise::Revisions;
use super::rules::{self, Version};
use super::stored::Sessions;
use super::users::{Users, by_user};
use super::values::Put;
use super::{Cassandra, sending};
use crate::store::batch::PackedPlay;
use crate::store::batch::texts::Texts;
use crate::store::contract::Written;

type ToRow<const N: usize> = for<'a> fn(&'a Play) -> [Value<'a>; N];

/// The row that a play gives one table.
#[derive(Clone, Copy)]
struct Planned<'a> {
    play: &'a PackedPlay,
    life: Life,
    skips_nulls: bool,
}

/// A play that becomes a row only while it is being sent.
struct Bound<'a, const N: usize> {
    planned: Planned<'a>,
    texts: &'a Texts,
    to_row: ToRow<N>,
}

impl<const N: usize> SerializeRow for Bound<'_, N> {
    fn serialize(&self, context: &RowSerializationContext, writer: &mut RowWriter) -> Result<(), SerializationError> {
        let Planned { play, life, skips_nulls } = self.planned;
        Put { row: (self.to_row)(&play.unpack(self.texts)), stamp: play.stamp, life, skips_nulls }
            .serialize(context, writer)
    }

    fn is_empty(&self) -> bool {
        false
    }
}

pub fn version<'a>(play: &PackedPlay, texts: &'a Texts) -> Version<&'a str> {
    let names = play.names().map(|name| name.map(|id| texts.get(id)));
    Version { key: play.key, stamp: play.stamp, song: texts.get(play.song), names }
}

fn place(key: PlayKey) -> [i64; 4] {
    [key.user_id, key.session_id, key.item_in_session, key.ts]
}

/// One batch on its way into the tables.
pub struct Writing<'a> {
    pub store: &'a Cassandra,
    pub users: &'a mut Users,
    pub texts: &'a Texts,
    pub terms: &'a Terms,
    /// The lowest stamp of a record whose play the store had already, at that stamp or a later one.
    pub first_repeated: Option<i64>,
}

impl Writing<'_> {
    pub async fn write(&mut self, plays: &mut [PackedPlay]) -> Result<Written> {
        plays.sort_unstable_by_key(|play| (place(play.key), Reverse(play.stamp)));
        self.store.meet(self.users, plays).await?;
        self.doubt(plays).await?;
        let written = self.put(plays).await?;

        let now_shared = self.store.catch_up_on(self.users, plays).await?;
        if !now_shared.is_empty() {
            let now_shared: hashbrown::HashSet<_> = now_shared.into_iter().collect();
            let theirs: Vec<_> = plays.iter().filter(|play| now_shared.contains(&play.key.user_id)).copied().collect();
            self.doubt(&theirs).await?;
            self.put(&theirs).await?;
            self.store.catch_up_on(self.users, &theirs).await?;
        }
        let revisions = self.review(plays).await?;
        self.store.revise(revisions, self.terms).await?;

        for (user, theirs) in by_user(plays) {
            let known = self.users.known(user);
            known.newest_ts = theirs.iter().map(|play| play.key.ts).fold(known.newest_ts, i64::max);
        }
        Ok(written)
    }

    async fn doubt(&mut self, plays: &[PackedPlay]) -> Result<()> {
        let mut not_new = Sessions::default();
        for (user, theirs) in by_user(plays) {
            let known = *self.users.known(user);
            theirs.iter().filter(|play| !known.is_new(play.key)).for_each(|play| not_new.add(user, play.key.session_id));
        }
        // Of a second replay, nothing is kept.
        let mut stored = HashMap::new();
        let keep_if_it_matters = |found: Version| {
            let start = plays.partition_point(|play| place(play.key) < place(found.key));
            let Some(latest) = plays.get(start).filter(|play| play.key == found.key) else { return };
            if found.stamp >= latest.stamp {
                self.first_repeated = Some(self.first_repeated.map_or(latest.stamp, |first| first.min(latest.stamp)));
            }
            if found.song != self.texts.get(latest.song) {
                stored.insert(found.key, found);
            }
        };
        self.store.visit_plays(&not_new, keep_if_it_matters).await?;

        let (mut doubts, mut revised, mut versions) = (Vec::new(), HashMap::new(), Vec::new());
        for (user, theirs) in by_user(plays) {
            let known = self.users.known(user);
            for records in theirs.chunk_by(|a, b| a.key == b.key) {
                versions.clear();
                versions.extend(records.iter().map(|play| version(play, self.texts)));
                versions.extend(stored.get(&records[0].key).map(Version::borrow));
                if !rules::is_in_doubt(&versions, known.is_shared()) {
                    continue;
                }
                doubts.append(&mut versions);
                // A shared user's doubts are always looked at.
                if !known.is_shared() {
                    known.revised = known.revised.max(records[0].stamp);
                    revised.insert(user, known.revised);
                }
            }
        }
        self.store.mark(revised.into_iter().map(|(user, stamp)| (user, Mark::Revised, stamp))).await?;
        self.store.note_doubts(&doubts, &self.terms.expiry).await
    }

    async fn put(&mut self, plays: &[PackedPlay]) -> Result<Written> {
        let (mut rows, mut listeners, mut lives) = (Vec::new(), Vec::new(), HashMap::new());
        for (user, theirs) in by_user(plays) {
            let known = self.users.known(user);
            for (index, has_name) in known.has_name.iter_mut().enumerate() {
                *has_name |= theirs.iter().any(|play| play.names()[index].is_some());
            }
            for records in theirs.chunk_by(|a, b| a.key == b.key) {
                let play = &records[0];
                let life = *lives.entry(day_of(play.key.ts)).or_insert_with(|| self.terms.expiry.life(play.key.ts));
                // A member that wakes late may yet write an earlier record of this batch.
                rows.push(Planned { play, life, skips_nulls: records.len() == 1 && known.is_new(play.key) });
                if !(self.terms.has_retention() && known.may_have_later_day(play.key)) {
                    let hides_no_name = |index: usize| play.names()[index].is_some() || !known.has_name[index];
                    listeners.push(Planned { play, life, skips_nulls: !known.is_shared() && (0..2).all(hides_no_name) });
                }
            }
        }
        let by_day = |&PackedPlay { key, .. }: &_| (key.user_id, (day_of(key.ts), key.session_id));
        let by_session = |&PackedPlay { key, .. }: &_| (key.session_id, (key.item_in_session, key.user_id, key.ts));
        let by_user = |&PackedPlay { key, .. }: &_| ((key.user_id, key.session_id), (key.item_in_session, key.ts));
        let by_song = |play: &PackedPlay| (play.song, play.key.user_id);
        let rows = vec![
            self.put_table(USER_SESSIONS, |play| tables::user_session(play.key), by_day, &mut rows).await?,
            self.put_table(USER_SESSION_LIBRARY, tables::user_session_entry, by_user, &mut rows).await?,
            self.put_table(SESSION_LIBRARY, tables::session_entry, by_session, &mut rows).await?,
            self.put_table(SONG_LISTENERS, tables::listener, by_song, &mut listeners).await?,
        ];
        Ok(Written { rows, ..Written::default() })
    }

    /// `key` gives a play's partition and its place there. Of the plays with one key, the latest record gives the row,
    /// and the last play its life.
    async fn put_table<const N: usize, P: Ord, C: Ord>(
        &self,
        table: &'static Table,
        to_row: ToRow<N>,
        key: impl Fn(&PackedPlay) -> (P, C),
        plays: &mut [Planned<'_>],
    ) -> Result<(&'static Table, u64)> {
        let (insert, texts) = (self.store.insert(table).await?, self.texts);
        plays.sort_unstable_by_key(|it| (key(it.play), Reverse(it.play.stamp)));
        let rows: Vec<Planned> = (plays.chunk_by(|a, b| key(a.play) == key(b.play)))
            .map(|alike| {
                let last = alike.iter().max_by_key(|it| it.play.key.ts).unwrap_or(&alike[0]);
                Planned { life: last.life, ..alike[0] }
            })
            .collect();
        let bind = |index: usize| Bound { planned: rows[index], texts, to_row };

        let (mut partitions, mut start) = (Vec::new(), 0);
        for partition in rows.chunk_by(|a, b| key(a.play).0 == key(b.play).0) {
            partitions.push((insert.calculate_token(&bind(start))?, start..start + partition.len()));
            start += partition.len();
        }
        let (overhead, has_text) = (sending::overhead(table), table != USER_SESSIONS);
        let bytes = |index: usize| overhead + if has_text { rows[index].play.text_bytes(texts) } else { 0 };
        self.store.send(&insert, partitions, bind, bytes).await?;
        Ok((table, rows.len() as u64))
    }

    async fn review(&mut self, plays: &[PackedPlay]) -> Result<Revisions> {
        let (mut revisions, mut with_doubts) = (Revisions::new(), Sessions::default());
        for (user, theirs) in by_user(plays) {
            let known = *self.users.known(user);
            for play in theirs {
                let is_outranked = known.outranks(play.stamp);
                if is_outranked || self.terms.has_retention() && known.may_have_later_day(play.key) {
                    revisions.entry(user).or_default().add(&version(play, self.texts));
                }
                if is_outranked || known.is_shared() {
                    with_doubts.add(user, play.key.session_id);
                }
            }
        }
        self.store.add_doubts(&mut revisions, &with_doubts).await?;
        Ok(revisions)
    }
}

impl Cassandra {
    /// Adds to the revisions the doubts in these sessions that no stored play bears out.
    pub(super) async fn add_doubts(&self, revisions: &mut Revisions, sessions: &Sessions) -> Result<()> {
        let doubts = self.read_doubts(sessions).await?;
        let stored = self.read_plays(&doubts.keys().copied().collect(), |key| (key.user_id, key.session_id)).await?;
        for (session @ (user, _), doubts) in &doubts {
            revisions.entry(*user).or_default().add_doubts(doubts, stored.get(session).map_or(&[], Vec::as_slice));
        }
        Ok(())
    }
}
