//! Brings late and replaced songs to older plays, in a pass over `songplays` that goes a step at a time.

use std::time::{Duration, Instant};

use anyhow::Result;
use bytes::Bytes;
use futures::StreamExt;
use sparkify_schemas::tables::SONGPLAYS;
use sparkify_schemas::{MatchKey, Type, Value};

use super::file::{File, encode};
use super::journal::Put;
use super::writer::Writer;
use super::{fetch, folders};
use crate::store::batch::columns::Column;
use crate::store::catalogue::Catalogue;
use crate::store::contract::Written;

/// Fresh records wait no longer than this for their turn.
const STEP: Duration = Duration::from_secs(1);
/// A pass reads the whole table, so the next waits this many times as long as it took, up to the limit.
const REST_FACTOR: u32 = 30;
const LONGEST_REST: Duration = Duration::from_secs(30 * 60);

impl Writer {
    pub fn is_pass_due(&mut self) -> bool {
        self.journal.state().passed.is_some() || self.pass_due <= Instant::now()
    }

    pub async fn relink(&mut self) -> Result<Written> {
        let state = self.journal.state();
        // Songs that come during this pass ask for another.
        state.needs_pass &= state.passed.is_some();
        if state.passed.is_none() {
            state.linking = state.positions.clone();
        }
        let passed = state.passed.get_or_insert_default().clone();

        let (objects, listing_began) = (self.journal.objects.clone(), Instant::now());
        let mut files = folders::files(&objects, SONGPLAYS.name).await?;
        files.retain(|file| file.name > passed);
        let mut fetched = fetch(&objects, &files);
        let (began, mut relinked, mut stopped_after) = (Instant::now(), 0, None);
        while let Some((name, fetched)) = fetched.next().await {
            if let Some((content, version)) = fetched?
                && let Some((content, count)) = relink(&File { name, content }, self.catalogue().await?)?
            {
                self.journal.stage(Put { name: name.clone(), content, replaces: Some(version) }).await?;
                relinked += count;
            }
            // A slow listing earns a longer step, or listings would be most of the pass.
            if began.elapsed() > STEP.max(began - listing_began) {
                stopped_after = Some(name.clone());
                break;
            }
        }
        if stopped_after.is_none() {
            let state = self.journal.state();
            state.linked = std::mem::take(&mut state.linking);
        }
        self.journal.commit(|state| state.passed = stopped_after).await?;
        let now = Instant::now();
        self.pass_due = (self.pass_due.max(now) + listing_began.elapsed() * REST_FACTOR).min(now + LONGEST_REST);
        Ok(Written { rows: vec![(SONGPLAYS, relinked)], ..Written::default() })
    }
}

/// The file with the right ids and the number of plays that had others, unless there were none.
fn relink(file: &File, catalogue: &Catalogue) -> Result<Option<(Bytes, u64)>> {
    let plays = file.columns(SONGPLAYS, &["song_title", "artist_name", "length", "song_id", "artist_id"])?;
    let (mut links, mut wrong) = (Vec::with_capacity(plays.len()), 0);
    for play in plays.rows() {
        let link =
            catalogue.link(play.text(0).and_then(|title| MatchKey::new(title, play.text(1), play.get(2).double())));
        let ids = link.map_or([Value::Null; 2], |link| [link.song_id, link.artist_id].map(Value::Text));
        wrong += u64::from(ids != [play.get(3), play.get(4)]);
        links.push(ids);
    }
    if wrong == 0 {
        return Ok(None);
    }
    let mut rows = file.rows(SONGPLAYS)?;
    for (column, side) in [("song_id", 0), ("artist_id", 1)] {
        let column = &mut rows.columns[SONGPLAYS.index(column)];
        *column = Column::new(Type::Text);
        links.iter().for_each(|ids| column.push(ids[side]));
    }
    Ok(Some((encode(SONGPLAYS, &rows.sorted())?, wrong)))
}
