//! The links and the artists that follow from a set of songs. A million songs take about 75 MB.

use anyhow::Result;
use hashbrown::HashTable;
use sparkify_schemas::tables::{self};
use sparkify_schemas::{Link, MatchKey, Song, Value};
use xxhash_rust::xxh3::Xxh3;

use crate::store::batch::texts::{TextId, Texts};

/// Stands in for a match key. Bytes need no padding, and with 96 bits no two keys will meet.
type Digest = [u8; 12];

/// Hash tables are up to half empty, so they hold only places in dense lists.
#[derive(Default)]
pub struct Catalogue {
    /// For each match key, the song with the lowest id.
    songs: Vec<LinkedSong>,
    by_key: HashTable<u32>,
    artist_ids: Texts,
    /// By the number of the artist's id: the lowest song id and the row that it gives, encoded.
    artists: Vec<Option<Packed>>,
    packed: Vec<u8>,
}

struct LinkedSong {
    key: Digest,
    song_id: Packed,
    artist_id: TextId,
}

/// Where a value's encoding starts in [`Catalogue::packed`].
#[derive(Clone, Copy)]
struct Packed(u32);

/// The lowest song id of an artist, and the artist's row.
type Artist<'a> = (&'a str, [Value<'a>; 5]);

fn digest(key: MatchKey) -> Digest {
    let mut hasher = Xxh3::new();
    std::hash::Hash::hash(&key, &mut hasher);
    *hasher.digest128().to_le_bytes().first_chunk().expect("it has 16 bytes")
}

fn hash(key: &Digest) -> u64 {
    u64::from_le_bytes(*key.first_chunk().expect("it has 12 bytes"))
}

impl Catalogue {
    /// Says whether the song now gives its artist's row. A song id may be added again only with the same content.
    pub fn add(&mut self, song: &Song) -> Result<bool> {
        if let Some(key) = song.match_key() {
            self.offer(key, Link { song_id: &song.song_id, artist_id: &song.artist_id });
        }
        let artist = Texts::number(self.artist_ids.id(&song.artist_id));
        self.artists.resize(self.artists.len().max(artist + 1), None);
        let gives_artist = self.artists[artist].is_none_or(|rival| *song.song_id < *self.unpack::<&str>(rival));
        if gives_artist {
            self.artists[artist] = Some(self.pack::<Artist>(&(&song.song_id, tables::artist(song))));
        }
        Ok(gives_artist)
    }

    /// Makes the song that of the plays with this key, unless one with a lower id is. Ids are compared byte by byte.
    pub fn offer(&mut self, key: MatchKey, song: Link) {
        let key = digest(key);
        let rival = self.find(&key);
        if rival.is_some_and(|rival| self.unpack::<&str>(self.songs[rival].song_id) <= song.song_id) {
            return;
        }
        let song = LinkedSong { key, song_id: self.pack(&song.song_id), artist_id: self.artist_ids.id(song.artist_id) };
        if let Some(rival) = rival {
            self.songs[rival] = song;
        } else {
            self.songs.push(song);
            let rehash = |&place: &u32| hash(&self.songs[place as usize].key);
            self.by_key.insert_unique(hash(&key), self.songs.len() as u32 - 1, rehash);
        }
    }

    pub fn link(&self, play: Option<MatchKey>) -> Option<Link<'_>> {
        let song = &self.songs[self.find(&digest(play?))?];
        Some(Link { song_id: self.unpack(song.song_id), artist_id: self.artist_ids.get(song.artist_id) })
    }

    pub fn has_artist(&self, artist_id: &str) -> bool {
        self.artist_ids.find(artist_id).is_some_and(|id| matches!(self.artists.get(Texts::number(id)), Some(Some(_))))
    }

    pub fn artist_rows(&self) -> impl Iterator<Item = Result<[Value<'_>; 5]>> {
        self.artists.iter().flatten().map(|&artist| Ok(self.unpack::<Artist>(artist).1))
    }

    fn find(&self, key: &Digest) -> Option<usize> {
        self.by_key.find(hash(key), |&place| self.songs[place as usize].key == *key).map(|&place| place as usize)
    }

    fn pack<T: serde::Serialize>(&mut self, value: &T) -> Packed {
        let start = self.packed.len().try_into().expect("the catalogue fits in 4 GiB");
        self.packed = postcard::to_extend(value, std::mem::take(&mut self.packed)).expect("texts and numbers encode");
        Packed(start)
    }

    fn unpack<'a, T: serde::Deserialize<'a>>(&'a self, Packed(start): Packed) -> T {
        postcard::from_bytes(&self.packed[start as usize..]).expect("it was packed as this")
    }
}
