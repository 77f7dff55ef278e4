//! Turns a batch into changes to the seven tables.

use std::time::Instant;

use anyhow::{Context, Result};
use sparkify_schemas::tables::{self, ARTISTS, SONGPLAYS, SONGS, TIME, USERS};
use sparkify_schemas::{Kind, Song};

use super::journal::Journal;
use super::merge::{Bounds, Changes, Merge, Rule};
use super::scan;
use crate::store::batch::columns::{Columns, Row};
use crate::store::batch::texts::Texts;
use crate::store::batch::{Batch, PackedPlay, newest_of_each_user};
use crate::store::catalogue::Catalogue;
use crate::store::contract::{Mend, Written};
use crate::store::position::Advance;

/// What is remembered here is true only while nobody else has changed the lake, and nothing has failed.
pub struct Writer {
    pub journal: Journal,
    bounds: Bounds,
    /// That of the `songs` table, once it has been needed.
    catalogue: Option<Catalogue>,
    /// `artists` is known to follow from `songs`, which a kill between the two leaves untrue.
    has_artists: bool,
    /// When the next pass over `songplays` may begin.
    pub pass_due: Instant,
}

impl Writer {
    pub fn new(journal: Journal) -> Writer {
        Writer { journal, bounds: Bounds::default(), catalogue: None, has_artists: false, pass_due: Instant::now() }
    }

    pub async fn write(&mut self, mut batch: Batch, advances: &[Advance]) -> Result<Written> {
        let mut written = Written::default();
        batch.keep_latest();
        for staged in std::mem::take(&mut batch.staged) {
            self.merge(&staged, Rule::Upsert, &mut written).await?;
        }
        if !batch.songs.is_empty() {
            self.write_songs(&batch.songs, &mut written).await?;
        }
        if !batch.plays.is_empty() {
            self.write_plays(&batch.plays, &batch.texts, &mut written).await?;
        }
        let reached = advances.iter().map(|advance| (advance.source.clone(), advance.to.clone()));
        self.journal.commit(|state| state.positions.extend(reached)).await?;
        Ok(written)
    }

    pub async fn mend(&mut self, mend: &Mend<'_>) -> Result<()> {
        let mut written = Written::default();
        // A wrong row may be anywhere in the table, and there more than once.
        let keys = mend.put.iter().chain(&mend.delete).map(|row| &row[..mend.table.key_len]);
        self.merge(&Columns::of(mend.table, keys), Rule::Remove, &mut written).await?;
        self.journal.flush().await?;
        self.merge(&Columns::of(mend.table, &mend.put), Rule::Upsert, &mut written).await?;
        self.catalogue = None;
        self.journal.commit(|_| ()).await
    }

    async fn merge(&self, rows: &Columns, rule: Rule, written: &mut Written) -> Result<Changes> {
        let table = rows.layout;
        let changes = Merge { journal: &self.journal, bounds: &self.bounds, table, rule }.rows(&rows.sorted()).await?;
        written.rows.push((table, changes.added + changes.altered));
        Ok(changes)
    }

    async fn write_songs(&mut self, songs: &[Song<'_>], written: &mut Written) -> Result<()> {
        // Saved ahead of the files, because after a crash the same songs would look like no change.
        let state = self.journal.state();
        let (needed_pass, has_plays) = (state.needs_pass, state.positions.keys().any(|it| it.kind == Kind::Event));
        state.needs_pass |= has_plays;
        let changes = self.merge(&Columns::of(SONGS, songs.iter().map(tables::song)), Rule::Upsert, written).await?;
        self.journal.state().needs_pass = needed_pass || has_plays && changes.added + changes.altered > 0;
        let mut artists = Columns::new(ARTISTS);
        if let Some(catalogue) = self.catalogue.as_mut().filter(|_| changes.altered == 0 && self.has_artists) {
            // The songs are in order of their ids, so at most one of them gives each artist's row.
            for song in songs {
                if catalogue.add(song)? {
                    artists.push(&tables::artist(song));
                }
            }
            return self.merge(&artists, Rule::Upsert, written).await.map(drop);
        }
        // Only the whole table says which song takes the place of a replaced one.
        (self.catalogue, self.has_artists) = (None, true);
        self.journal.flush().await?;
        self.catalogue().await?.artist_rows().try_for_each(|row| row.map(|row| artists.push(&row)))?;
        self.merge(&artists, Rule::Exactly, written).await.map(drop)
    }

    async fn write_plays(&mut self, plays: &[PackedPlay], texts: &Texts, written: &mut Written) -> Result<()> {
        let (catalogue, mut songplays) = (self.catalogue().await?, Columns::new(SONGPLAYS));
        for play in plays.iter().map(|play| play.unpack(texts)) {
            let link = catalogue.link(play.match_key());
            written.matched += u64::from(link.is_some());
            songplays.push(&tables::songplay(&play, link));
        }
        written.unmatched = plays.len() as u64 - written.matched;
        self.merge(&songplays, Rule::Upsert, written).await?;
        drop(songplays);

        let times = plays.chunk_by(|a, b| a.key.ts == b.key.ts).map(|same| tables::time(same[0].key.ts));
        self.merge(&Columns::of(TIME, times), Rule::Upsert, written).await?;

        let mut users = Columns::new(USERS);
        newest_of_each_user(plays).iter().for_each(|play| users.push(&tables::user(&play.unpack(texts))));
        self.merge(&users, Rule::UpsertIf(is_as_recent), written).await.map(drop)
    }

    pub async fn catalogue(&mut self) -> Result<&Catalogue> {
        let catalogue = match self.catalogue.take() {
            Some(catalogue) => catalogue,
            None => {
                let mut catalogue = Catalogue::default();
                let lacking = "a row of `songs` lacks an id or a title; run `consumer verify --repair`";
                let add = |songs: &Columns| {
                    songs.visit(|row| catalogue.add(&tables::stored_song(row).context(lacking)?).map(drop))
                };
                scan(&self.journal.objects, SONGS.name, SONGS, &SONGS.names(), add).await?;
                catalogue
            }
        };
        Ok(self.catalogue.insert(catalogue))
    }
}

/// An equal play is a correction.
fn is_as_recent(new: Row, stored: Row) -> bool {
    let recency = |row: Row| tables::user_recency(&row.values().collect::<Vec<_>>());
    recency(new) >= recency(stored)
}
