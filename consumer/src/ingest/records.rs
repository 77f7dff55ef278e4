//! Reads the history's records from given positions, in an order that suits the store.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::time::Duration;

use anyhow::{Context, Result};
use rdkafka::Message as _;
use sparkify_runtime::KafkaSettings;
use sparkify_schemas::Message;

use super::History;
use super::history::Part;
use crate::kafka::{Cursor, Feed, Silence};
use crate::store::contract::Profile;
use crate::store::lake::{Archive, ArchiveReader};
use crate::store::position::{Position, Positions, Source};

/// Records that make it worth reading a partition by itself: each turn can wait for one empty fetch.
const SHORTEST_TURN: i64 = 50_000;

pub struct Records {
    settings: KafkaSettings,
    feed: Feed,
    archive: Option<Archive>,
    /// These three have an item for each source.
    sources: Vec<Source>,
    parts: Vec<Part>,
    cursors: Vec<Cursor>,
    /// The sources that have yet to start. Each turn waits until the backlog of those before it is read.
    turns: VecDeque<Range<usize>>,
    /// The turn that is being read from the archive, before it goes on in Kafka.
    archived_turn: Option<(Range<usize>, ArchiveReader)>,
}

impl Records {
    /// Reads the sources of `from`, starting at those positions. A source's index is its place there.
    pub fn open(settings: &KafkaSettings, profile: &Profile, history: &History, from: &Positions) -> Result<Records> {
        let (mut sources, mut parts, mut cursors) = (Vec::new(), Vec::new(), Vec::new());
        for (source, part) in history.parts() {
            if let Some(at) = from.get(source) {
                let topic = settings.namespace.topic(source.kind);
                cursors.push(Cursor::new(topic, source.partition, at.next_offset..part.end, at.last));
                sources.push(source.clone());
                parts.push(part.clone());
            }
        }
        Ok(Records {
            settings: settings.clone(),
            feed: Feed::open(settings, profile.name)?,
            archive: history.archive.clone(),
            turns: turns(profile, &sources, &cursors),
            archived_turn: None,
            sources,
            parts,
            cursors,
        })
    }

    /// Visits the records at these offsets, as far as the history has them. Blocks.
    pub fn visit(
        settings: &KafkaSettings,
        profile: &Profile,
        history: &History,
        wanted: &BTreeMap<Source, Range<i64>>,
        mut visit: impl FnMut(&Source, &Part, Message) -> Result<()>,
    ) -> Result<()> {
        let start = |offsets: &Range<i64>| Position { next_offset: offsets.start, ..Position::default() };
        let unread = wanted.iter().filter(|(_, offsets)| !offsets.is_empty());
        let from = unread.map(|(source, offsets)| (source.clone(), start(offsets))).collect();
        let (mut records, mut silence) = (Records::open(settings, profile, history, &from)?, Silence::default());
        let (sources, parts, mut ends) = (records.sources.clone(), records.parts.clone(), Vec::new());
        for (cursor, source) in records.cursors.iter_mut().zip(&sources) {
            cursor.end = cursor.end.min(wanted[source].end);
            ends.push(cursor.end);
        }
        while records.has_backlog() {
            let visited = records.next(Duration::from_millis(20), |index, message| {
                (message.offset < ends[index]).then(|| visit(&sources[index], &parts[index], message))
            })?;
            silence.note(visited.flatten().transpose()?.is_some(), settings)?;
        }
        records.close_in_background();
        Ok(())
    }

    /// How far each source has been read.
    pub fn cursors(&self) -> &[Cursor] {
        &self.cursors
    }

    /// Whether any record that the history had at the start is still to come.
    pub fn has_backlog(&self) -> bool {
        self.cursors.iter().any(Cursor::is_behind)
    }

    /// Gives `take` the next record, with the index of its source. `None` if no record came in time.
    pub fn next<T>(&mut self, patience: Duration, take: impl FnOnce(usize, Message) -> T) -> Result<Option<T>> {
        loop {
            if let Some((turn, reader)) = &mut self.archived_turn {
                if let Some((within_turn, message)) = reader.next().context("the lake's archive")? {
                    let index = turn.start + within_turn;
                    self.cursors[index].skip_to(message.offset + 1);
                    return Ok(Some(take(index, message)));
                }
                let turn = turn.clone();
                self.archived_turn = None;
                self.go_on_in_kafka(turn)?;
            }
            let is_due = |turn: &mut Range<usize>| !self.cursors[..turn.start].iter().any(Cursor::is_behind);
            match self.turns.pop_front_if(is_due) {
                Some(turn) => self.begin(turn)?,
                None => return self.poll(patience, take),
            }
        }
    }

    fn begin(&mut self, turn: Range<usize>) -> Result<()> {
        let Some(archive) = &self.archive else { return self.go_on_in_kafka(turn) };
        let dropped = |index: usize| self.cursors[index].next_offset..self.parts[index].kafka_from;
        let wanted = turn.clone().map(|index| (self.sources[index].clone(), dropped(index))).collect();
        self.archived_turn = Some((turn, archive.read(wanted)));
        Ok(())
    }

    fn go_on_in_kafka(&mut self, turn: Range<usize>) -> Result<()> {
        let mut live = Vec::new();
        for (cursor, part) in self.cursors[turn.clone()].iter_mut().zip(&self.parts[turn]) {
            cursor.skip_to(part.kafka_from);
            if part.is_live() {
                live.push(cursor);
            }
        }
        self.feed.start(live)
    }

    fn poll<T>(&mut self, patience: Duration, take: impl FnOnce(usize, Message) -> T) -> Result<Option<T>> {
        let polled = self.feed.poll(&mut self.cursors, patience).with_context(|| self.settings.describe())?;
        Ok(polled.map(|(index, record)| {
            let message = Message {
                topic: &self.cursors[index].topic,
                topic_id: &self.sources[index].topic_id,
                partition: record.partition(),
                offset: record.offset(),
                kafka_time: record.timestamp().to_millis(),
                key: record.key(),
                value: record.payload().unwrap_or_default(),
            };
            take(index, message)
        }))
    }

    pub fn close_in_background(self) {
        self.feed.close_in_background();
    }
}

/// Songs come first, because a play stored before its song would have to be written twice.
fn turns(profile: &Profile, sources: &[Source], cursors: &[Cursor]) -> VecDeque<Range<usize>> {
    let (mut turns, mut backlog) = (VecDeque::<Range<usize>>::new(), 0);
    for (index, cursor) in cursors.iter().enumerate() {
        let is_full = profile.prefers_whole_sessions && backlog >= SHORTEST_TURN;
        match turns.back_mut() {
            Some(turn) if !is_full && sources[turn.start].kind == sources[index].kind => turn.end += 1,
            _ => {
                turns.push_back(index..index + 1);
                backlog = 0;
            }
        }
        backlog += cursor.end - cursor.next_offset;
    }
    turns
}
