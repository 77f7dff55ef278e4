//! The catalogue that a store's plays and artists must agree with, and the parts of it that are changing.

use anyhow::{Context, Result};
use hashbrown::{HashMap, HashSet};
use sparkify_schemas::{MatchKey, Song, tables};

use super::entry::{Entry, decode};
use super::verdict::{Verdict, winners};
use crate::store::catalogue::Catalogue;

#[derive(Default)]
pub struct Songs {
    pub catalogue: Catalogue,
    /// By artist id, the encoded row that the lowest song gives.
    pub artists: HashMap<Box<str>, Box<[u8]>>,
    /// The digests of the match keys, and the artist ids, of every version of each song that is on its way.
    changing_keys: HashSet<i64>,
    changing_artists: HashSet<String>,
}

impl Songs {
    /// Takes all the entries of one row of `songs`.
    pub fn add(&mut self, entries: &[Entry], verdict: Verdict) -> Result<()> {
        let standing = match verdict {
            Verdict::Right(it) | Verdict::Missing(it) | Verdict::Different(it) | Verdict::Unproved(it) => Some(it),
            Verdict::InFlight => winners(entries).first().copied(),
            Verdict::Extra | Verdict::Absent => None,
        };
        if let Some(entry) = standing {
            let song = song(entry)?;
            if self.catalogue.add(&song) {
                let row = postcard::to_extend(&tables::artist(&song)[..], Vec::new())?;
                self.artists.insert(song.artist_id.as_ref().into(), row.into());
            }
        }
        if entries.iter().any(|entry| entry.witness.is_changing) {
            for entry in entries {
                let version = song(entry)?;
                self.changing_keys.extend(version.match_key().map(|key| key.digest()));
                self.changing_artists.insert(version.artist_id.into_owned());
            }
        }
        Ok(())
    }

    pub fn are_changing(&self) -> bool {
        !self.changing_artists.is_empty()
    }

    pub fn is_link_changing(&self, play: Option<MatchKey>) -> bool {
        self.are_changing() && play.is_some_and(|key| self.changing_keys.contains(&key.digest()))
    }

    pub fn is_artist_changing(&self, artist_id: &str) -> bool {
        self.changing_artists.contains(artist_id)
    }
}

fn song<'a>(entry: &Entry<'a>) -> Result<Song<'a>> {
    tables::stored_song(&decode(entry.row)?).context("a song lacks an id or a title")
}
