//! The catalogue of the `songs` table, and the artists that follow from it.

use std::sync::Arc;

use anyhow::{Context, Result};
use sparkify_schemas::Song;
use sparkify_schemas::tables::{self, ARTISTS, SONGS};

use super::delta::{Change, DataFile, DeltaTable};
use super::frame::Frame;
use super::merge::{self, Merged};
use super::tables::Tables;
use crate::store::batch::columns::Columns;
use crate::store::catalogue::Catalogue;

/// It is true only while nobody else has changed `songs` or `artists`.
#[derive(Default)]
pub struct Songs {
    /// Read when it is first needed.
    catalogue: Option<Catalogue>,
    /// `artists` is known to have the catalogue's rows.
    has_artists: bool,
}

impl Songs {
    pub fn catalogue(&mut self, songs: &DeltaTable) -> Result<&Catalogue> {
        let catalogue = match self.catalogue.take() {
            Some(catalogue) => catalogue,
            None => read_catalogue(songs, &songs.files)?,
        };
        Ok(self.catalogue.insert(catalogue))
    }

    /// Takes in the `added` songs, which `songs` stores, and works out the change to `artists`.
    ///
    /// An artist that has lost its last song stays for now, since plays still refer to it. See [`Songs::orphans`].
    pub fn update_artists(
        &mut self,
        tables: &Tables,
        songs: &mut Change,
        added: &Frame,
        merged: Merged,
    ) -> Result<(Change, Merged)> {
        let mut artists = Columns::new(ARTISTS);
        match self.catalogue.as_mut().filter(|_| self.has_artists && merged.replaced == 0) {
            // The songs are in order of their ids, so at most one of them gives each artist's row.
            Some(catalogue) => visit_songs(added, |song| {
                if catalogue.add(song) {
                    artists.push(&tables::artist(song));
                }
            })?,
            // Only the whole table says which song takes the place of a replaced one.
            None => {
                self.catalogue = None;
                let files = tables[SONGS].files_after(songs)?;
                let catalogue = read_catalogue(&tables[SONGS], &files)?;
                for rows in tables[SONGS].read(&files, &SONGS.names()) {
                    visit_songs(&rows?, |song| {
                        if catalogue.lowest_song_of(&song.artist_id) == Some(&song.song_id) {
                            artists.push(&tables::artist(song));
                        }
                    })?;
                }
                *self = Songs { catalogue: Some(catalogue), has_artists: true };
            }
        }
        let mut change = tables[ARTISTS].change();
        change.state.positions = songs.state.positions.clone();
        let merged = merge::upsert(&tables[ARTISTS], &mut change, Frame::from(artists).distinct())?;
        Ok((change, merged))
    }

    /// The keys of the artists that have no song.
    pub fn orphans(&mut self, tables: &Tables) -> Result<Frame> {
        let (catalogue, artists) = (self.catalogue(&tables[SONGS])?, &tables[ARTISTS]);
        let mut orphans = Vec::new();
        for ids in artists.read(&artists.files, &["artist_id"]) {
            orphans.push(without_songs(&ids?, catalogue));
        }
        Frame::concat(ARTISTS, orphans)
    }
}

pub fn without_songs(artists: &Frame, catalogue: &Catalogue) -> Frame {
    artists.filter(|row| artists.get(row, 0).text().and_then(|id| catalogue.lowest_song_of(id)).is_none())
}

fn read_catalogue(songs: &DeltaTable, files: &[Arc<DataFile>]) -> Result<Catalogue> {
    let mut catalogue = Catalogue::default();
    for rows in songs.read(files, &SONGS.names()) {
        visit_songs(&rows?, |song| _ = catalogue.add(song))?;
    }
    Ok(catalogue)
}

fn visit_songs(rows: &Frame, mut visit: impl FnMut(&Song)) -> Result<()> {
    let lacking = "a row of `songs` lacks an id or a title; run `consumer verify --repair`";
    rows.visit(|row| tables::stored_song(row).context(lacking).map(|song| visit(&song)))
}
