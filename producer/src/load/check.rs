//! Validates one chunk, and sorts what comes of it into a run.

use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;
use sparkify_runtime::DeadLetter;
use sparkify_schemas::{Field, Kind, Record, Rejection, user_named_in};
use xxhash_rust::xxh3::xxh3_128;

use super::intake::{Chunk, Item};
use super::origin::Origin;
use super::outgoing::{Outgoing, Rank};
use super::runs::Runs;
use super::survey::Survey;

struct Checker<'a> {
    window: &'a Range<i64>,
    survey: Survey,
    run: Vec<u8>,
    places: Vec<Place>,
}

/// Where a record lies in the run.
struct Place {
    rank: Rank,
    bytes: Range<usize>,
}

pub fn chunk(chunk: &Chunk, window: &Range<i64>, runs: &Runs) -> Result<Survey> {
    // A record in a run is its JSON and about this much more.
    const OVERHEAD_BYTES: usize = 32;
    let run = Vec::with_capacity(chunk.bytes.len() + OVERHEAD_BYTES * chunk.item_count);
    let mut checker = Checker { window, survey: Survey::default(), run, places: Vec::with_capacity(chunk.item_count) };
    for stretch in &chunk.stretches {
        for item in &stretch.items {
            checker.item(&stretch.origin, item, &chunk.bytes);
        }
    }
    let Checker { survey, mut run, mut places, .. } = checker;
    if !places.is_sorted_by_key(|place| place.rank) {
        places.sort_by_key(|place| place.rank);
        run = places.iter().map(|place| &run[place.bytes.clone()]).collect::<Vec<_>>().concat();
    }
    if let Some(first) = places.first() {
        runs.add(chunk.number, first.rank, &run)?;
    }
    Ok(survey)
}

impl Checker<'_> {
    fn item(&mut self, origin: &Arc<Origin>, item: &Item, bytes: &[u8]) {
        let original = &bytes[item.original.clone()];
        let mut kind = origin.kind.get().copied().unwrap_or(Kind::Event);
        let (rejection, size) = match &item.json {
            Ok(json) => match self.accept(origin, &bytes[json.clone()], &mut kind) {
                Ok(()) => return,
                Err(rejection) => (rejection, original.len() as u64),
            },
            Err(unusable) => (unusable.rejection.clone(), unusable.size),
        };
        let source = format!("{}:{}", origin.name, item.line);
        self.survey.add_rejection(&source, &rejection);
        // The same line gets the same id on every replay, so that it is listed once.
        let place = format!("{}:{}:", origin.identity(), item.line);
        let id = format!("{:032x}", xxh3_128(&[place.as_bytes(), original].concat()));
        let named_user = item.json.as_ref().ok().and_then(|json| user_named_in(&bytes[json.clone()]));
        let letter = DeadLetter {
            original_size: size as usize,
            named_user,
            ..DeadLetter::new(id, source, kind, rejection, original)
        };
        self.push(Outgoing { rank: Rank::DEAD_LETTER, key: &Outgoing::key_of(&letter), value: &letter.bytes });
    }

    /// Adds a valid record to the run. `kind` starts as the file's, and is changed to the record's own if that shows.
    fn accept(&mut self, origin: &Arc<Origin>, json: &[u8], kind: &mut Kind) -> Result<(), Rejection> {
        let record = Record::parse(json)?;
        if let Some(completed) = origin.folder_fields.complete(&record) {
            return self.accept(origin, completed.as_bytes(), kind);
        }
        let json = record.strict_json();
        let json = json.as_bytes();
        *kind = record.kind().unwrap_or(*kind);
        if *kind == Kind::Song {
            let song = record.song()?;
            self.survey.songs += 1;
            self.push(Outgoing { rank: Rank::SONG, key: song.kafka_key().as_bytes(), value: json });
            return Ok(());
        }
        let event = record.event()?;
        if !self.window.contains(&event.ts) {
            self.survey.outside_window += 1;
            return Ok(());
        }
        self.survey.add_event(origin, &event, record.json(Field::Ts).unwrap_or_default());
        let session = record.integer(Field::SessionId).unwrap_or(None);
        self.survey.highest_session = self.survey.highest_session.max(session.unwrap_or(0));
        self.push(Outgoing {
            rank: Rank(event.ts),
            key: event.kafka_key().unwrap_or_default().as_bytes(),
            value: json,
        });
        Ok(())
    }

    fn push(&mut self, record: Outgoing) {
        let start = self.run.len();
        record.write(&mut self.run);
        self.places.push(Place { rank: record.rank, bytes: start..self.run.len() });
    }
}
