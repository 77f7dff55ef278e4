//! The plays and songs of one write. Plays are held compactly, since a larger batch costs Cassandra less for each.

pub mod columns;
pub mod texts;

use std::cmp::Reverse;
use std::num::NonZeroI64;

use hashbrown::HashMap;
use sparkify_schemas::{MatchKey, Play, PlayKey, Recency, Song, Table, Value};

use crate::store::batch::columns::Columns;
use crate::store::batch::texts::{TextId, Texts};

/// Each is in the order of its partitions' records, until it is sorted.
#[derive(Default)]
pub struct Batch {
    pub plays: Vec<PackedPlay>,
    pub texts: Texts,
    pub songs: Vec<Song<'static>>,
    /// A row for each valid record, by table, if the store has staging tables.
    pub staged: Vec<Columns>,
    other_bytes: usize,
}

/// A play whose texts are in the batch's [`Texts`].
#[derive(Clone, Copy)]
pub struct PackedPlay {
    pub key: PlayKey,
    /// See [`crate::store::position::Position::next_stamp`].
    pub stamp: i64,
    received_ts: Option<NonZeroI64>,
    pub song: TextId,
    optional: [Option<TextId>; 7],
    /// NaN for none, which no valid length is.
    length: f64,
}

impl Batch {
    pub fn add_play(&mut self, play: &Play, stamp: i64) {
        let Play { key, song, artist, length, first_name, last_name, gender, level, location, user_agent, .. } = play;
        let optional = [artist, first_name, last_name, gender, level, location, user_agent];
        self.plays.push(PackedPlay {
            key: *key,
            received_ts: play.received_ts.and_then(NonZeroI64::new),
            stamp,
            song: self.texts.id(song),
            optional: optional.map(|text| text.as_deref().map(|text| self.texts.id(text))),
            length: length.unwrap_or(f64::NAN),
        });
    }

    /// Sorts the plays by key and the songs by id, and keeps the latest version of each.
    pub fn keep_latest(&mut self) {
        self.plays.sort_unstable_by_key(|play| (play.key, Reverse(play.stamp)));
        self.plays.dedup_by_key(|play| play.key);
        // This sort is stable, so the latest record of each id comes first and stays.
        self.songs.reverse();
        self.songs.sort_by(|a, b| a.song_id.cmp(&b.song_id));
        self.songs.dedup_by(|a, b| a.song_id == b.song_id);
    }

    pub fn add_song(&mut self, song: Song, json_bytes: usize) {
        self.other_bytes += size_of::<Song>() + json_bytes;
        self.songs.push(song.into_owned());
    }

    pub fn stage(&mut self, table: &'static Table, row: &[Value]) {
        self.other_bytes += row.iter().map(|value| 4 + value.size()).sum::<usize>();
        match self.staged.iter_mut().find(|staged| staged.layout.name == table.name) {
            Some(staged) => staged.push(row),
            None => self.staged.push(Columns::of(table, [row])),
        }
    }

    /// Roughly the memory in use.
    pub fn bytes(&self) -> usize {
        size_of_val(&self.plays[..]) + self.texts.bytes() + self.other_bytes
    }
}

/// Each user's newest play, in order of their ids. `plays` have one version each.
pub fn newest_of_each_user(plays: &[PackedPlay]) -> Vec<&PackedPlay> {
    let mut newest = HashMap::new();
    for play in plays {
        let standing: &mut &PackedPlay = newest.entry(play.key.user_id).or_insert(play);
        if play.recency() > standing.recency() {
            *standing = play;
        }
    }
    let mut newest: Vec<_> = newest.into_values().collect();
    newest.sort_unstable_by_key(|play| play.key.user_id);
    newest
}

impl PackedPlay {
    /// The length of all its texts.
    pub fn text_bytes(&self, texts: &Texts) -> usize {
        self.optional.iter().flatten().chain([&self.song]).map(|&id| texts.get(id).len()).sum()
    }

    #[inline(always)]
    pub fn unpack<'a>(&self, texts: &'a Texts) -> Play<'a> {
        let [artist, first_name, last_name, gender, level, location, user_agent] = self.optional;
        Play {
            key: self.key,
            received_ts: self.received_ts.map(i64::from),
            song: texts.get(self.song).into(),
            artist: texts.borrow(artist),
            length: self.length(),
            first_name: texts.borrow(first_name),
            last_name: texts.borrow(last_name),
            gender: texts.borrow(gender),
            level: texts.borrow(level),
            location: texts.borrow(location),
            user_agent: texts.borrow(user_agent),
        }
    }

    pub fn match_key<'a>(&self, texts: &'a Texts) -> Option<MatchKey<'a>> {
        let [artist, ..] = self.optional;
        MatchKey::new(texts.get(self.song), artist.map(|id| texts.get(id)), self.length())
    }

    fn recency(&self) -> Recency {
        Recency::of(self.key, self.received_ts.map(i64::from))
    }

    fn length(&self) -> Option<f64> {
        Some(self.length).filter(|length| !length.is_nan())
    }
}

#[cfg(test)]
mod tests {
    use std::borrow::Cow;

    use rand::prelude::*;

    use super::*;

    #[test]
    fn a_packed_play_unpacks_unchanged() {
        let mut rng = StdRng::seed_from_u64(2);
        let plays: Vec<Play> = (0..3000)
            .map(|ts| {
                let length = rng.random_bool(0.8).then(|| rng.random());
                let mut text = || rng.random_bool(0.9).then(|| Cow::from("é".repeat(rng.random_range(0..300))));
                Play {
                    key: PlayKey { ts, user_id: 1, session_id: 2, item_in_session: 3 },
                    received_ts: (ts % 2 == 1).then_some(ts),
                    song: text().unwrap_or_default(),
                    artist: text(),
                    length,
                    first_name: text(),
                    last_name: text(),
                    gender: text(),
                    level: text(),
                    location: text(),
                    user_agent: text(),
                }
            })
            .collect();
        let mut batch = Batch::default();
        plays.iter().for_each(|play| batch.add_play(play, 0));
        assert_eq!(batch.plays.iter().map(|play| play.unpack(&batch.texts)).collect::<Vec<_>>(), plays);
        assert!(batch.texts.bytes() <= 300 * 600, "each text is kept once");
    }
}
