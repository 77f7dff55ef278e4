//! A folder, two topics in memory, and the worker's part.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use serde_json::{Value as Json, json};
use sparkify_schemas::{Content, Kind, Message, Removals, Rows, Table};

use crate::store::batch::Batch;
use crate::store::lake::archive::Archive;
use crate::store::lake::delta::folder;
use crate::store::lake::objects::Objects;
use crate::store::lake::session::Session;
use crate::store::lake::tables::{self, ALL};
use crate::store::position::{Advance, Expired, Extents, Position, Source, next_offset};

pub const START_MS: i64 = 1_541_030_400_000;
/// Kafka's time for a partition's first record.
pub const SENT_MS: i64 = START_MS + 9000 * DAY_MS;
pub const DAY_MS: i64 = 86_400_000;

pub fn events(partition: i32) -> Source {
    Source { kind: Kind::Event, topic_id: "e".into(), partition }
}

pub fn songs() -> Source {
    Source { kind: Kind::Song, topic_id: "s".into(), partition: 0 }
}

pub fn play(user: i64, ts: i64, title: i64, level: &str) -> Json {
    json!({
        "ts": ts, "userId": user, "sessionId": 1, "itemInSession": 0, "page": "NextSong", "level": level,
        "song": format!("title {title}"), "artist": "band", "length": 1.5,
    })
}

pub fn song(id: i64, title: i64, artist: i64) -> Json {
    json!({
        "song_id": format!("S{id:06}"), "title": format!("title {title}"), "artist_id": format!("A{artist}"),
        "artist_name": "band", "duration": 1.5,
    })
}

pub struct Rig {
    folder: tempfile::TempDir,
    pub objects: Objects,
    pub records: BTreeMap<Source, Vec<Json>>,
    /// The first offset that Kafka still has, where it is not 0.
    pub trimmed: BTreeMap<Source, i64>,
    /// Those that batches are filtered by.
    pub removals: Arc<Removals>,
    pub now_ms: i64,
}

impl Rig {
    pub fn new() -> Rig {
        let folder = tempfile::Builder::new().prefix("a 100% #odd name").tempdir().unwrap();
        let objects = Objects::on_disk(&folder.path().join("lake")).unwrap();
        Rig {
            folder,
            objects,
            records: BTreeMap::new(),
            trimmed: BTreeMap::new(),
            removals: Arc::default(),
            now_ms: START_MS,
        }
    }

    pub fn path(&self, table: &Table) -> PathBuf {
        self.root().join(folder(table))
    }

    pub fn root(&self) -> PathBuf {
        self.folder.path().join("lake")
    }

    pub fn send(&mut self, source: Source, records: impl IntoIterator<Item = Json>) {
        self.records.entry(source).or_default().extend(records);
    }

    pub fn prepare(&self) -> Session {
        let held = |(source, records): (&Source, &Vec<_>)| {
            (source.clone(), self.trimmed.get(source).copied().unwrap_or(0)..records.len() as i64)
        };
        let in_kafka: Extents = self.records.iter().map(held).collect();
        Session::prepare(&self.objects, None, &"tests".parse().unwrap(), &in_kafka).unwrap()
    }

    /// Writes up to `most` records of each source, from the lake's position. Says whether there were any.
    pub fn write(&self, session: &mut Session, mut most: impl FnMut() -> i64) -> Result<bool> {
        let (positions, mut batch, mut advances) = (session.progress().positions, Batch::default(), Vec::new());
        batch.removals = self.removals.clone();
        for (source, records) in &self.records {
            let from = next_offset(&positions, source);
            let end = (records.len() as i64).min(from + most());
            for offset in from..end {
                add(&mut batch, source, offset, &records[offset as usize], self.now_ms);
            }
            let to = Position { next_offset: end, ..positions.get(source).cloned().unwrap_or_default() };
            advances.extend((end > from).then(|| Advance { source: source.clone(), from, to }));
        }
        session.write(batch, &advances).map(|_| !advances.is_empty())
    }

    pub fn catch_up(&self) -> Session {
        let mut session = self.prepare();
        while self.write(&mut session, || 1 << 20).unwrap() {}
        while session.progress().settled.is_some() {
            session.upkeep(true, Duration::from_secs(3600)).unwrap();
        }
        session
    }

    /// The named columns of every row, as a new reader finds them, sorted by their text.
    pub fn rows(&self, table: &'static Table, columns: &[&str]) -> Vec<Json> {
        let table = tables::open(&self.objects, &[table]).unwrap().remove(0);
        let mut found = Vec::new();
        for rows in table.read(&table.files, columns) {
            let rows = rows.unwrap();
            let cell = |row, name| rows.get(row, table.layout.index(name)).to_json();
            found.extend(rows.rows().map(|row| columns.iter().map(|name| cell(row, name)).collect::<Json>()));
        }
        sorted(found)
    }

    pub fn archive(&self) -> Archive {
        Archive::open(&self.objects).unwrap().unwrap()
    }

    pub fn read_archive(&self, source: &Source, offsets: Range<i64>) -> Result<Vec<(i64, Json)>> {
        let (mut reader, mut records) = (self.archive().read(vec![(source.clone(), offsets)]), Vec::new());
        while let Some((_, message)) = reader.next()? {
            // A record that was made from staging has a null for each field that it was sent without.
            let mut record: serde_json::Map<String, Json> = serde_json::from_slice(message.value)?;
            record.retain(|_, value| !value.is_null());
            records.push((message.offset, record.into()));
        }
        Ok(records)
    }

    /// The source's records with their offsets.
    pub fn sent(&self, source: &Source) -> Vec<(i64, Json)> {
        (0..).zip(self.records[source].iter().cloned()).collect()
    }

    /// Takes back the commits after these versions, as if the writer had been killed before them.
    pub fn undo_commits(&self, table: &Table, after: u64) {
        for version in after + 1.. {
            if std::fs::remove_file(self.path(table).join(format!("_delta_log/{version:020}.json"))).is_err() {
                break;
            }
        }
    }
}

pub fn sorted(rows: impl IntoIterator<Item = Json>) -> Vec<Json> {
    let mut rows: Vec<_> = rows.into_iter().collect();
    rows.sort_by_cached_key(Json::to_string);
    rows
}

fn add(batch: &mut Batch, source: &Source, offset: i64, record: &Json, now_ms: i64) {
    let (value, Source { kind, topic_id, partition }) = (record.to_string(), source);
    let (partition, kafka_time, key) = (*partition, Some(SENT_MS + offset), Some(&b"key"[..]));
    let message =
        Message { topic: source.topic(), topic_id, partition, offset, kafka_time, key, value: value.as_bytes() };
    let Ok(record) = message.decode(*kind) else { return };
    if let Content::Event(event) = &record.content {
        if batch.removals.covers(event, &message) {
            return;
        }
        if batch.removals.horizon("lake", now_ms).is_some_and(|horizon| event.ts < horizon) {
            let expired = Expired::of(offset, event.ts);
            batch.expired.entry(source.clone()).and_modify(|known| known.add(&expired)).or_insert(expired);
            return;
        }
    }
    for &table in ALL.iter().filter(|table| matches!(table.rows, Rows::OfRecord { .. })) {
        table.row_of(&record, None, &mut |row| batch.stage(table, row));
    }
    match record.content {
        Content::Song(song) => batch.add_song(song, value.len()),
        Content::Event(event) => event.play.iter().for_each(|play| batch.add_play(play, offset)),
    }
}
