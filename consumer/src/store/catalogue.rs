//! Which song a play is linked to, and which gives an artist its row. A million songs take about 60 MB.

use hashbrown::HashTable;
use sparkify_schemas::{Link, MatchKey, Song};
use xxhash_rust::xxh3::Xxh3;

use crate::store::batch::texts::{TextId, Texts};

/// Stands in for a match key. Bytes need no padding, and with 96 bits no two keys will meet.
type Digest = [u8; 12];

#[derive(Default)]
pub struct Catalogue {
    /// For each match key, the song with the lowest id.
    songs: Vec<LinkedSong>,
    /// Places in `songs`. A hash table is up to half empty, so it holds no more than that.
    by_key: HashTable<u32>,
    artist_ids: Texts,
    /// Each artist's lowest song id, by the number of the artist's id.
    lowest: Vec<Option<SongId>>,
    song_ids: SongIds,
}

struct LinkedSong {
    key: Digest,
    song_id: SongId,
    artist_id: TextId,
}

/// All in one allocation. They are never looked up by their text, so they need no interning.
#[derive(Default)]
struct SongIds(String);

/// Where an id starts in the [`SongIds`]. It ends at a NUL, which no valid text has.
#[derive(Clone, Copy)]
struct SongId(u32);

impl SongIds {
    fn add(&mut self, id: &str) -> SongId {
        let start = self.0.len().try_into().expect("the ids fit in 4 GiB");
        self.0.extend([id, "\0"]);
        SongId(start)
    }

    fn get(&self, SongId(start): SongId) -> &str {
        self.0[start as usize..].split('\0').next().unwrap_or_default()
    }
}

fn digest(key: MatchKey) -> Digest {
    let mut hasher = Xxh3::new();
    std::hash::Hash::hash(&key, &mut hasher);
    *hasher.digest128().to_le_bytes().first_chunk().expect("it has 16 bytes")
}

fn hash(key: &Digest) -> u64 {
    u64::from_le_bytes(*key.first_chunk().expect("it has 12 bytes"))
}

/// Song ids are compared byte by byte.
impl Catalogue {
    /// Says whether the song now gives its artist's row. A song id may be added again only with the same content.
    pub fn add(&mut self, song: &Song) -> bool {
        let link = Link { song_id: &song.song_id, artist_id: &song.artist_id };
        let stored_id = song.match_key().and_then(|key| self.store_if_lowest(key, link));
        let artist = Texts::number(self.artist_ids.id(link.artist_id));
        self.lowest.resize(self.lowest.len().max(artist + 1), None);
        let gives_artist = self.lowest[artist].is_none_or(|rival| link.song_id < self.song_ids.get(rival));
        if gives_artist {
            self.lowest[artist] = Some(stored_id.unwrap_or_else(|| self.song_ids.add(link.song_id)));
        }
        gives_artist
    }

    /// Makes the song that of the plays with this key, unless one with a lower id is.
    pub fn offer(&mut self, key: MatchKey, song: Link) {
        self.store_if_lowest(key, song);
    }

    fn store_if_lowest(&mut self, key: MatchKey, song: Link) -> Option<SongId> {
        let key = digest(key);
        let rival = self.find(&key);
        if rival.is_some_and(|rival| self.song_ids.get(self.songs[rival].song_id) <= song.song_id) {
            return None;
        }
        let song_id = self.song_ids.add(song.song_id);
        let song = LinkedSong { key, song_id, artist_id: self.artist_ids.id(song.artist_id) };
        if let Some(rival) = rival {
            self.songs[rival] = song;
        } else {
            self.songs.push(song);
            let rehash = |&place: &u32| hash(&self.songs[place as usize].key);
            self.by_key.insert_unique(hash(&key), self.songs.len() as u32 - 1, rehash);
        }
        Some(song_id)
    }

    fn find(&self, key: &Digest) -> Option<usize> {
        self.by_key.find(hash(key), |&place| self.songs[place as usize].key == *key).map(|&place| place as usize)
    }

    pub fn link(&self, play: Option<MatchKey>) -> Option<Link<'_>> {
        let song = &self.songs[self.find(&digest(play?))?];
        Some(Link { song_id: self.song_ids.get(song.song_id), artist_id: self.artist_ids.get(song.artist_id) })
    }

    /// The id of the song that gives the artist its row, if the artist has any.
    pub fn lowest_song_of(&self, artist_id: &str) -> Option<&str> {
        let lowest = self.lowest.get(Texts::number(self.artist_ids.find(artist_id)?))?;
        lowest.map(|id| self.song_ids.get(id))
    }
}
