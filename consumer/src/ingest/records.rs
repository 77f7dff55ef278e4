//! Reads the history's records from given positions, in an order that suits the store.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;

use anyhow::{Context, Result};
use rdkafka::Message as _;
use sparkify_runtime::KafkaSettings;
use sparkify_schemas::Message;

use super::History;
use crate::kafka::{Cursor, Feed};
use crate::store::contract::Profile;
use crate::store::position::{Positions, Source};

/// Records that make it worth reading a partition by itself: each turn can wait for one empty fetch.
const SHORTEST_TURN: i64 = 50_000;

pub struct Records {
    settings: KafkaSettings,
    feed: Feed,
    sources: Vec<Source>,
    /// One for each source.
    cursors: Vec<Cursor>,
    /// The cursors that have yet to start. Each turn waits until the backlog of those before it is read.
    turns: VecDeque<Range<usize>>,
}

impl Records {
    /// Reads the sources of `from`, starting at those positions.
    pub fn open(settings: &KafkaSettings, profile: &Profile, history: &History, from: &Positions) -> Result<Records> {
        let (mut sources, mut cursors) = (Vec::new(), Vec::new());
        for (source, end) in history.ends() {
            if let Some(at) = from.get(source) {
                let topic = settings.namespace.topic(source.kind);
                cursors.push(Cursor::new(topic, source.partition, at.next_offset..end, at.last));
                sources.push(source.clone());
            }
        }
        let (feed, turns) = (Feed::open(settings, profile.name)?, turns(profile, &sources, &cursors));
        Ok(Records { settings: settings.clone(), feed, sources, cursors, turns })
    }

    /// Each source with how far it has been read.
    pub fn cursors(&self) -> impl Iterator<Item = (&Source, &Cursor)> {
        self.sources.iter().zip(&self.cursors)
    }

    /// Whether any record that the history had at the start is still to come.
    pub fn has_backlog(&self) -> bool {
        self.cursors.iter().any(Cursor::is_behind)
    }

    /// Gives `take` the next record, with the index of its source. `None` if no record came in time.
    pub fn next<T>(&mut self, patience: Duration, take: impl FnOnce(usize, Message) -> T) -> Result<Option<T>> {
        while let Some(turn) = self.turns.pop_front_if(|turn| !self.cursors[..turn.start].iter().any(Cursor::is_behind))
        {
            self.feed.start(&mut self.cursors[turn])?;
        }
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
