//! The links and the artists that follow from a set of songs.

use anyhow::Result;
use hashbrown::HashMap;
use sparkify_schemas::tables::{self};
use sparkify_schemas::{Link, MatchKey, Song, Value};
use xxhash_rust::xxh3::Xxh3;

use crate::store::batch::texts::{TextId, Texts};

/// Stands in for a match key. Bytes need no padding, and with 96 bits no two keys will meet.
type Digest = [u8; 12];

#[derive(Default)]
pub struct Catalogue {
    ids: Texts,
    /// The lowest song id with each key, and its artist id.
    links: HashMap<Digest, (TextId, TextId)>,
    /// By artist id, the lowest song id and the encoded row that it gives.
    artists: HashMap<TextId, (TextId, Box<[u8]>)>,
}

fn digest(key: MatchKey) -> Digest {
    let mut hasher = Xxh3::new();
    std::hash::Hash::hash(&key, &mut hasher);
    *hasher.digest128().to_le_bytes().first_chunk().expect("it has 16 bytes")
}

impl Catalogue {
    /// Says whether the song now gives its artist's row. A song id may be added again only with the same content.
    pub fn add(&mut self, song: &Song) -> Result<bool> {
        if let Some(key) = song.match_key() {
            self.offer(key, Link { song_id: &song.song_id, artist_id: &song.artist_id });
        }
        let (song_id, artist_id) = (self.ids.id(&song.song_id), self.ids.id(&song.artist_id));
        let gives_artist = self.is_lowest(&song.song_id, self.artists.get(&artist_id).map(|(rival, _)| *rival));
        if gives_artist {
            let row = postcard::to_extend(&tables::artist(song), Vec::new())?;
            self.artists.insert(artist_id, (song_id, row.into()));
        }
        Ok(gives_artist)
    }

    /// Makes the song that of the plays with this key, unless one with a lower id is.
    pub fn offer(&mut self, key: MatchKey, song: Link) {
        let key = digest(key);
        if self.is_lowest(song.song_id, self.links.get(&key).map(|(rival, _)| *rival)) {
            self.links.insert(key, (self.ids.id(song.song_id), self.ids.id(song.artist_id)));
        }
    }

    /// Ids are compared byte by byte.
    fn is_lowest(&self, song_id: &str, rival: Option<TextId>) -> bool {
        rival.is_none_or(|rival| song_id < self.ids.get(rival))
    }

    pub fn link(&self, play: Option<MatchKey>) -> Option<Link<'_>> {
        let &(song_id, artist_id) = self.links.get(&digest(play?))?;
        Some(Link { song_id: self.ids.get(song_id), artist_id: self.ids.get(artist_id) })
    }

    pub fn has_artist(&self, artist_id: &str) -> bool {
        self.ids.find(artist_id).is_some_and(|id| self.artists.contains_key(&id))
    }

    pub fn artist_rows(&self) -> impl Iterator<Item = Result<[Value<'_>; 5]>> {
        self.artists.values().map(|(_, row)| Ok(postcard::from_bytes(row)?))
    }
}
