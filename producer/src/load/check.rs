//! Validates one chunk, and sorts what comes of it into a run.

use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;
use sparkify_runtime::DeadLetter;
use sparkify_schemas::{Field, Kind, Record, Rejection};
use xxhash_rust::xxh3::xxh3_128;

use super::intake::{Chunk, Item, Origin};
use super::{Entry, Rank, Runs, Survey};
use crate::input::nan_to_null;

struct Checker<'a> {
    window: &'a Range<i64>,
    survey: Survey,
    run: Vec<u8>,
    /// Where each entry lies in the run.
    places: Vec<(Rank, Range<usize>)>,
}

pub fn chunk(chunk: &Chunk, window: &Range<i64>, runs: &Runs) -> Result<Survey> {
    let run = Vec::with_capacity(chunk.bytes.len() + 32 * chunk.items.len());
    let mut checker = Checker { window, survey: Survey::default(), run, places: Vec::with_capacity(chunk.items.len()) };
    let ends = chunk.origins.iter().skip(1).map(|(_, start)| *start).chain([chunk.items.len()]);
    for ((origin, start), end) in chunk.origins.iter().zip(ends) {
        for item in &chunk.items[*start..end] {
            checker.item(origin, item, &chunk.bytes);
        }
    }
    let Checker { survey, mut run, mut places, .. } = checker;
    if !places.is_sorted_by_key(|(rank, _)| *rank) {
        places.sort_by_key(|(rank, _)| *rank);
        run = places.iter().map(|(_, place)| &run[place.clone()]).collect::<Vec<_>>().concat();
    }
    if let Some((first, _)) = places.first() {
        runs.add(chunk.number, *first, &run)?;
    }
    Ok(survey)
}

impl Checker<'_> {
    fn item(&mut self, origin: &Arc<Origin>, item: &Item, bytes: &[u8]) {
        let original = &bytes[item.original.clone()];
        let mut kind = origin.kind.get().copied().unwrap_or(Kind::Event);
        let (rejection, size) = match &item.json {
            Ok(json) => {
                let json = &bytes[json.clone()];
                let outcome = self.accept(origin, json, &mut kind).or_else(|rejection| match nan_to_null(json) {
                    Some(mended) => self.accept(origin, &mended, &mut kind),
                    None => Err(rejection),
                });
                let Err(rejection) = outcome else { return };
                (rejection, original.len() as u64)
            }
            Err(fault) => (**fault).clone(),
        };
        let source = format!("{}:{}", origin.name, item.line);
        self.survey.reject(&source, &rejection);
        let place = format!("{}:{}:", origin.identity(), item.line);
        let id = format!("{:032x}", xxh3_128(&[place.as_bytes(), original].concat()));
        let letter =
            DeadLetter { original_size: size as usize, ..DeadLetter::new(id, source, kind, rejection, original) };
        self.push(Entry { rank: Rank::DEAD_LETTER, key: &Entry::label(&letter), value: &letter.bytes });
    }

    /// `kind` comes as that of the file, and leaves as that of the record if it shows one.
    fn accept(&mut self, origin: &Arc<Origin>, json: &[u8], kind: &mut Kind) -> Result<(), Rejection> {
        let record = Record::parse(json)?;
        *kind = record.kind().unwrap_or(*kind);
        if *kind == Kind::Song {
            let song = record.song()?;
            self.survey.songs += 1;
            self.push(Entry { rank: Rank::SONG, key: song.kafka_key().as_bytes(), value: json });
            return Ok(());
        }
        let event = record.event()?;
        if !self.window.contains(&event.ts) {
            self.survey.outside_window += 1;
            return Ok(());
        }
        self.survey.event(origin, &event, record.json(Field::Ts).unwrap_or_default());
        let session = record.integer(Field::SessionId).unwrap_or(None);
        self.survey.highest_session = self.survey.highest_session.max(session.unwrap_or(0));
        self.push(Entry { rank: Rank(event.ts), key: event.kafka_key().unwrap_or_default().as_bytes(), value: json });
        Ok(())
    }

    fn push(&mut self, entry: Entry) {
        let start = self.run.len();
        entry.write(&mut self.run);
        self.places.push((entry.rank, start..self.run.len()));
    }
}
