//! Gathers records into all that one write needs.

use sparkify_runtime::DeadLetter;
use sparkify_schemas::{Content, Decoded, Kind, Message, Reason, Removals, Rows, Table};

use super::{Filter, Filtered, History};
use crate::clock::now_ms;
use crate::kafka::dead_letter;
use crate::store::batch::Batch;
use crate::store::contract::Profile;
use crate::store::position::{Advance, Expired, LastRecord, Positions};

/// Sending a dead letter takes this much memory besides its content.
const DEAD_LETTER_BYTES: usize = 2048;

#[derive(Default)]
pub struct Load {
    pub batch: Batch,
    pub dead_letters: Vec<DeadLetter>,
    pub advances: Vec<Advance>,
    pub tally: Tally,
    /// It has an event that a removal which was unfinished when reading began would take for one of its own.
    pub awaits_removals: bool,
    dead_letter_bytes: usize,
}

/// What became of a load's records.
#[derive(Default)]
pub struct Tally {
    pub plays: u64,
    pub songs: u64,
    pub not_plays: u64,
    /// Forgotten, retracted or expired.
    pub removed: u64,
    pub dead_letters: Vec<(Kind, Reason)>,
    /// The earliest Kafka time of a record, in epoch milliseconds.
    pub first_sent_ms: Option<i64>,
}

impl Tally {
    pub fn records(&self) -> u64 {
        self.plays + self.songs + self.not_plays + self.removed + self.dead_letters.len() as u64
    }
}

pub struct Loader {
    filter: Filter,
    unfinished: Removals,
    takes_removed_plays: bool,
    /// Plays and songs are held packed, and become rows in the store. These tables' rows need the whole record.
    record_tables: Vec<&'static Table>,
    batch_bytes: usize,
    tracks: Vec<Track>,
    load: Load,
}

/// One source's move since the last load.
struct Track {
    advance: Advance,
    /// The number of partitions in its topic.
    partitions: usize,
}

impl Loader {
    /// A source's index is its place in `from`.
    pub fn new(profile: &Profile, history: &History, from: &Positions, unfinished: Removals) -> Loader {
        let tracks = from.iter().map(|(source, at)| Track {
            advance: Advance { source: source.clone(), from: at.next_offset, to: at.clone() },
            partitions: history.partitions(source),
        });
        let takes_records = |table: &&Table| matches!(table.rows, Rows::OfRecord { .. });
        Loader {
            filter: Filter::new(profile, history.known.removals.clone(), now_ms()),
            unfinished,
            takes_removed_plays: profile.takes_removed_plays,
            record_tables: profile.tables.iter().copied().filter(takes_records).collect(),
            batch_bytes: profile.batch_bytes,
            tracks: tracks.collect(),
            load: Load::default(),
        }
    }

    pub fn add(&mut self, index: usize, message: Message) {
        let Track { advance: Advance { source, to, .. }, partitions } = &mut self.tracks[index];
        let now_ms = now_ms();
        self.filter.keep_time(now_ms);
        let stamp = to.next_stamp(message.kafka_time, now_ms, source.partition, *partitions);
        let Load { batch, tally, dead_letters, dead_letter_bytes, awaits_removals, .. } = &mut self.load;
        batch.set_source(source.id());
        tally.first_sent_ms = tally.first_sent_ms.into_iter().chain(message.kafka_time).min();

        let record = match self.filter.admit(source.kind, message) {
            Filtered::Admitted(record) => record,
            Filtered::Removed { event, has_expired } => {
                tally.removed += 1;
                let Some(event) = event else { return };
                if has_expired {
                    batch.add_expired(source, Expired::of(message.offset, event.ts));
                }
                if let Some(play) = event.play.as_ref().filter(|_| self.takes_removed_plays) {
                    batch.add_removed_play(play, stamp);
                }
                return;
            }
            Filtered::Rejected(rejection) => {
                tally.dead_letters.push((source.kind, rejection.reason));
                dead_letters.push(dead_letter(source.kind, &message, rejection));
                *dead_letter_bytes += DEAD_LETTER_BYTES + message.value.len();
                return;
            }
        };
        for &table in &self.record_tables {
            table.row_of(&record, None, &mut |row| batch.stage(table, row));
        }
        let Decoded { content, .. } = record;
        match content {
            Content::Song(song) => {
                tally.songs += 1;
                batch.add_song(song, message.value.len());
            }
            Content::Event(event) => {
                *awaits_removals |= self.unfinished.concerns(&event);
                to.note_event(message.offset, message.received_ts(event.ts).unwrap_or(event.ts));
                match &event.play {
                    Some(play) => {
                        tally.plays += 1;
                        batch.add_play(play, stamp);
                    }
                    None => tally.not_plays += 1,
                }
            }
        }
    }

    /// Notes how far a source has been read, which may be past offsets that hold no record.
    pub fn reach(&mut self, index: usize, next_offset: i64, last: Option<LastRecord>) {
        let to = &mut self.tracks[index].advance.to;
        (to.next_offset, to.last) = (next_offset, last);
    }

    pub fn is_full(&self) -> bool {
        self.load.batch.bytes() + self.load.dead_letter_bytes >= self.batch_bytes
    }

    pub fn has_moved(&self) -> bool {
        self.tracks.iter().any(|Track { advance, .. }| advance.to.next_offset != advance.from)
    }

    /// Hands over the load, and begins the next where it ends.
    pub fn seal(&mut self) -> Load {
        for Track { advance, .. } in &mut self.tracks {
            if advance.to.next_offset != advance.from {
                self.load.advances.push(advance.clone());
                advance.from = advance.to.next_offset;
            }
        }
        self.load.batch.removals = self.filter.removals.clone();
        std::mem::take(&mut self.load)
    }
}
