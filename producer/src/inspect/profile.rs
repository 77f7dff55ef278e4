//! Counts what the records hold, in one pass over them in order. Values are remembered by a 64-bit hash.

use std::collections::BTreeMap;

use anyhow::Result;
use hashbrown::{HashMap, HashSet};
use sparkify_schemas::{Field, MatchKey, PlayKey, Record, means_no_number};
use xxhash_rust::xxh3::xxh3_64;

use crate::load::{Outgoing, Rank};

/// Further pages are counted together, in case the field holds free text.
const MAX_PAGES: usize = 100;

#[derive(Default)]
pub struct Profile {
    pub event_fields: FieldTallies,
    pub song_fields: FieldTallies,
    pub pages: BTreeMap<String, u64>,
    pub duplicate_events: u64,
    /// Plays whose identity came before, in the same words or not.
    pub repeated_plays: u64,
    pub matched_plays: u64,
    pub distinct_times: u64,
    /// Each song's latest match key, by its id.
    songs: HashMap<u64, Option<i64>>,
    /// The match keys of `songs`, gathered once the first event shows that all songs have come.
    catalogue: HashSet<i64>,
    /// Repeats have the same time, so only the events of one time are remembered.
    time: Option<Rank>,
    events_at_time: HashSet<u64>,
    plays_at_time: HashSet<PlayKey>,
}

/// For each field, how many records have it and which values it takes.
#[derive(Default)]
pub struct FieldTallies([Tally; Field::ALL.len()]);

#[derive(Default)]
struct Tally {
    present: u64,
    values: HashSet<u64>,
}

impl Profile {
    pub fn add(&mut self, outgoing: Outgoing) -> Result<()> {
        match outgoing.rank {
            Rank::DEAD_LETTER => Ok(()),
            Rank::SONG => self.add_song(&Record::parse(outgoing.value)?),
            _ => self.add_event(outgoing, &Record::parse(outgoing.value)?),
        }
    }

    fn add_song(&mut self, record: &Record) -> Result<()> {
        let song = record.song()?;
        self.song_fields.add(record);
        self.songs.insert(xxh3_64(song.song_id.as_bytes()), song.match_key().as_ref().map(MatchKey::digest));
        Ok(())
    }

    fn add_event(&mut self, outgoing: Outgoing, record: &Record) -> Result<()> {
        if self.time != Some(outgoing.rank) {
            self.begin_time(outgoing.rank);
        }
        if !self.events_at_time.insert(xxh3_64(outgoing.value)) {
            self.duplicate_events += 1;
        }
        self.event_fields.add(record);
        self.count_page(record.filled_text(Field::Page)?.as_deref().unwrap_or("(none)"));
        let Some(play) = record.event()?.play else { return Ok(()) };
        if !self.plays_at_time.insert(play.key) {
            self.repeated_plays += 1;
        } else if play.match_key().is_some_and(|key| self.catalogue.contains(&key.digest())) {
            self.matched_plays += 1;
        }
        Ok(())
    }

    fn begin_time(&mut self, time: Rank) {
        if self.time.is_none() {
            self.catalogue = std::mem::take(&mut self.songs).into_values().flatten().collect();
        }
        self.time = Some(time);
        self.distinct_times += 1;
        self.events_at_time.clear();
        self.plays_at_time.clear();
        // Clearing a set takes time in proportion to its capacity, which one crowded time may have raised.
        self.events_at_time.shrink_to(64);
        self.plays_at_time.shrink_to(64);
    }

    fn count_page(&mut self, page: &str) {
        if let Some(count) = self.pages.get_mut(page) {
            *count += 1;
            return;
        }
        let page = if self.pages.len() < MAX_PAGES { page } else { "(other)" };
        *self.pages.entry(page.into()).or_default() += 1;
    }
}

impl FieldTallies {
    fn add(&mut self, record: &Record) {
        for (&field, tally) in Field::ALL.iter().zip(&mut self.0) {
            let Some(json) = record.json(field) else { continue };
            let text = record.text(field).ok().flatten().unwrap_or(json.into());
            if text.is_empty() || (field.is_number() && means_no_number(&text)) {
                continue;
            }
            tally.present += 1;
            // Times come in order, so they are counted without being kept.
            if field != Field::Ts {
                // `39`, `"39"` and `39.0` are one value.
                let text = if field.is_number() { text.strip_suffix(".0").unwrap_or(&text) } else { &text };
                tally.values.insert(xxh3_64(text.as_bytes()));
            }
        }
    }

    pub fn present(&self, field: Field) -> u64 {
        self.0[field as usize].present
    }

    pub fn distinct(&self, field: Field) -> u64 {
        self.0[field as usize].values.len() as u64
    }
}
