//! The protocol that keeps `song_listeners` and `user_sessions`, the summaries, true to the stored plays, and its
//! decisions. No I/O.
//!
//! A play writes its summary rows blind, at its record's stamp. That is right until a play is replaced or taken out,
//! and then the rows are *revised*: worked out again from all the user's plays. A write takes these steps.
//!
//! 1. **Doubt.** A play is *new* if it is later than all that its user has, and the user's records come from one source.
//!    Any other is looked up first. The song of each version that will lose is noted as a *doubt* before it is
//!    overwritten, so a kill loses no evidence. If the user has several sources, every version is noted, since another
//!    member may overwrite it unseen.
//! 2. **Write** the sessions, and then the plays and listeners.
//! 3. **Review.** A revision may hide any blind row with a stamp up to its own, so the user's notes have the highest such
//!    stamp, `revised`. Plays that it outranks have their rows revised, and so have the doubts in their sessions. Noting a
//!    doubt raises `revised`, so a batch that is repeated finds its doubts again.
//! 4. **Revise.** Take a stamp above `revised` and the rows in question, publish it as `revised`, read the plays, and
//!    write or delete each row at that stamp. Only then does the position move.
//!
//! A reviser publishes and then reads plays; a writer writes plays and then reads `revised`. So one of them sees the
//! other, and the highest stamp always belongs to someone who saw all. A late write has an old stamp, and loses.
//!
//! The notes are not read for each write. A member keeps what it [knows](Known) of each user, and after writing reads
//! one small row of counters, which says whose notes may have changed.

use std::collections::{BTreeMap, BTreeSet};

use sparkify_schemas::PlayKey;
use sparkify_schemas::tables::day_of;
use xxhash_rust::xxh3::xxh3_64_with_seed;

/// One version of a play, from a record or from the store.
#[derive(Clone, Debug, PartialEq)]
pub struct Version<T = String> {
    pub key: PlayKey,
    pub stamp: i64,
    pub song: T,
    pub names: [Option<T>; 2],
}

impl Version {
    pub fn borrow(&self) -> Version<&str> {
        Version { key: self.key, stamp: self.stamp, song: &self.song, names: self.names.each_ref().map(Option::as_deref) }
    }
}

impl Version<&str> {
    /// Tells this play with this song from all else in its session. It is stored, so its recipe may never change.
    pub fn digest(&self) -> i64 {
        let place = [self.key.item_in_session.to_le_bytes(), self.key.ts.to_le_bytes()].concat();
        xxh3_64_with_seed(self.song.as_bytes(), xxh3_64_with_seed(&place, 0)).cast_signed()
    }
}

/// A version whose listener row may be in the store though the version is not.
#[derive(Clone, Debug, PartialEq)]
pub struct Doubt {
    pub digest: i64,
    pub song: String,
    pub stamp: i64,
}

/// What a member knows of a user.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Known {
    /// The one source that writes the user's plays. With none, the user is *shared*.
    pub source: Option<u32>,
    /// No stored play is later than this.
    pub newest_ts: i64,
    pub revised: i64,
    /// Whether a listener row may have a first or last name, which a null would have to replace.
    pub has_name: [bool; 2],
}

impl Known {
    pub fn is_shared(&self) -> bool {
        self.source.is_none()
    }

    pub fn is_new(&self, key: PlayKey) -> bool {
        !self.is_shared() && key.ts > self.newest_ts
    }

    /// Whether a revision may hide the version's blind rows, or have left its doubts unsettled.
    pub fn outranks(&self, stamp: i64) -> bool {
        stamp <= self.revised
    }

    /// Under a retention, a listener lives as long as its last play. A blind row could cut that short, unless its own
    /// play is known to be of the user's last day.
    pub fn may_have_later_day(&self, key: PlayKey) -> bool {
        self.is_shared() || day_of(key.ts) < day_of(self.newest_ts)
    }
}

/// Step 1 for one play: whether its versions, those of the batch and that of the store, must be noted.
///
/// All are noted, since another member may change which one wins. A doubt about one that stands is passed over later.
pub fn is_in_doubt(versions: &[Version<&str>], is_shared: bool) -> bool {
    is_shared || versions.iter().any(|version| version.song != versions[0].song)
}

/// One user's summary rows that must be worked out again.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Revision {
    pub songs: BTreeSet<String>,
    /// Each is a day and a session.
    pub sessions: BTreeSet<(i64, i64)>,
    /// The revision's stamp must exceed this.
    pub floor: i64,
}

/// What a revision leaves in each row: nothing, or what comes from these plays.
#[derive(Debug, PartialEq)]
pub struct Revised<'a> {
    pub listeners: BTreeMap<&'a str, Option<Listener<'a>>>,
    pub sessions: BTreeMap<(i64, i64), bool>,
    /// The highest stamp of the plays behind them.
    pub stamp: i64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Listener<'a> {
    /// Gives the name.
    pub latest_record: &'a Version,
    /// Gives the TTL.
    pub last_ts: i64,
}

impl Revision {
    pub fn is_empty(&self) -> bool {
        self.songs.is_empty() && self.sessions.is_empty()
    }

    pub fn add(&mut self, version: &Version<&str>) {
        self.add_song(version.song, version.stamp);
        self.sessions.insert((day_of(version.key.ts), version.key.session_id));
    }

    pub fn add_song(&mut self, song: &str, stamp: i64) {
        if !self.songs.contains(song) {
            self.songs.insert(song.into());
        }
        self.floor = self.floor.max(stamp);
    }

    /// Step 3 for one session: adds the doubts that none of its `stored` plays bears out.
    pub fn add_doubts(&mut self, doubts: &[Doubt], stored: &[Version]) {
        let standing: BTreeSet<i64> = stored.iter().map(|play| play.borrow().digest()).collect();
        for doubt in doubts.iter().filter(|doubt| !standing.contains(&doubt.digest)) {
            self.add_song(&doubt.song, doubt.stamp);
        }
    }

    /// Step 4, given all the user's plays.
    pub fn work_out<'a>(&'a self, plays: &'a [Version]) -> Revised<'a> {
        let mut revised = Revised {
            listeners: self.songs.iter().map(|song| (song.as_str(), None)).collect(),
            sessions: self.sessions.iter().map(|&session| (session, false)).collect(),
            stamp: 0,
        };
        for play in plays {
            if let Some(listener) = revised.listeners.get_mut(play.song.as_str()) {
                let listener = listener.get_or_insert(Listener { latest_record: play, last_ts: play.key.ts });
                listener.last_ts = listener.last_ts.max(play.key.ts);
                if play.stamp > listener.latest_record.stamp {
                    listener.latest_record = play;
                }
                revised.stamp = revised.stamp.max(play.stamp);
            }
            if let Some(has_play) = revised.sessions.get_mut(&(day_of(play.key.ts), play.key.session_id)) {
                *has_play = true;
                revised.stamp = revised.stamp.max(play.stamp);
            }
        }
        revised
    }
}

#[cfg(test)]
mod tests;
