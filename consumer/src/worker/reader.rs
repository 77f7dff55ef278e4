//! Fills the next batch on a thread of its own while the last is being written.

use std::collections::VecDeque;
use std::sync::mpsc::{self, TryRecvError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rdkafka::Message;
use rdkafka::message::BorrowedMessage;
use sparkify_runtime::{DeadLetter, KafkaSettings};
use sparkify_schemas::tables::{SONGPLAYS, STAGING_EVENTS, STAGING_SONGS};
use sparkify_schemas::{Content, Kind};
use tokio::sync::oneshot;

use crate::kafka::{Cursor, Feed, dead_letter};
use crate::store::batch::Batch;
use crate::store::contract::Profile;
use crate::store::position::{Advance, Extents, Positions};
use crate::worker::metrics::Tally;

/// How long a batch may wait for a backlog that is slow to come.
const LONGEST_FILL: Duration = Duration::from_secs(1);

/// Records that make it worth reading a partition by itself: each turn can wait for one empty fetch.
const SHORTEST_TURN: i64 = 50_000;

/// All that one write needs.
#[derive(Default)]
pub struct Load {
    pub batch: Batch,
    pub dead_letters: Vec<DeadLetter>,
    pub advances: Vec<Advance>,
    pub tally: Tally,
    dead_letter_bytes: usize,
}

type Reply = oneshot::Sender<Result<Load>>;

/// Dropping it stops the thread, and discards what was read ahead.
pub struct Reader {
    requests: mpsc::Sender<Reply>,
    pending: Option<oneshot::Receiver<Result<Load>>>,
}

impl Reader {
    /// Reads the sources of `from`, starting at those positions.
    pub fn start(
        settings: &KafkaSettings,
        profile: &'static Profile,
        linger: Duration,
        from: &Positions,
        extents: &Extents,
    ) -> Result<Reader> {
        let cursors = from.iter().map(|(source, position)| {
            Cursor::new(
                settings.namespace.topic(source.kind),
                source.partition,
                position.next_offset..extents[source].end,
            )
        });
        let feed = Feed::open(settings, &settings.namespace.group(profile.name), cursors.collect())?;
        let progress = from.iter().map(|(source, &to)| {
            let partitions = extents.keys().filter(|other| other.kind == source.kind).count();
            (Advance { source: source.clone(), from: to.next_offset, to }, partitions)
        });
        let (requests, asked) = mpsc::channel();
        let (progress, turns) = (progress.collect(), turns(profile, from, extents));
        let mut filler =
            Filler { feed, progress, profile, linger, last_sealed: None, asked, reply: None, turns, started: 0 };
        std::thread::spawn(move || {
            while let Some(load) = filler.fill().transpose() {
                let Some(reply) = filler.reply.take().or_else(|| filler.asked.recv().ok()) else { break };
                let failed = load.is_err();
                if reply.send(load).is_err() || failed {
                    break;
                }
            }
        });
        Ok(Reader { requests, pending: None })
    }

    /// Waits for a load that moves some position. Cancelling the wait loses nothing.
    pub async fn next(&mut self) -> Result<Load> {
        let pending = self.pending.get_or_insert_with(|| {
            let (reply, pending) = oneshot::channel();
            _ = self.requests.send(reply);
            pending
        });
        let load = pending.await;
        self.pending = None;
        load.context("the reader stopped")?
    }
}

/// The cursors at which reading waits until the backlog of all those before is read, and then their count.
///
/// Songs come first, because a play stored before its song would have to be written twice.
fn turns(profile: &Profile, from: &Positions, extents: &Extents) -> VecDeque<usize> {
    let (mut turns, mut backlog, mut kind) = (VecDeque::new(), 0, Kind::Song);
    for (index, (source, position)) in from.iter().enumerate() {
        if source.kind != kind || profile.prefers_whole_sessions && backlog >= SHORTEST_TURN {
            turns.push_back(index);
            (backlog, kind) = (0, source.kind);
        }
        backlog += extents[source].end - position.next_offset;
    }
    turns.push_back(from.len());
    turns
}

struct Filler {
    feed: Feed,
    /// For each cursor, the move since the last load, and the number of partitions in its topic.
    progress: Vec<(Advance, usize)>,
    profile: &'static Profile,
    /// Once the backlog is read, the least time from one load to the next, unless that is full.
    linger: Duration,
    last_sealed: Option<Instant>,
    asked: mpsc::Receiver<Reply>,
    reply: Option<Reply>,
    /// See [`turns`]. The cursors before `started` are being read.
    turns: VecDeque<usize>,
    started: usize,
}

impl Filler {
    /// A load is ready when it is full, or when the writer is waiting and Kafka has no more. So batches grow with the
    /// backlog, and shrink to single records without one. `None` means that the writer has gone.
    fn fill(&mut self) -> Result<Option<Load>> {
        let (mut load, wants) = (Load::default(), Wants::of(self.profile));
        let mut began = None;
        let rest_from = self.last_sealed.filter(|_| !self.feed.cursors.iter().any(Cursor::is_behind));
        loop {
            self.start_next_turn_if_due()?;
            let lingers = rest_from.is_some_and(|sealed| sealed.elapsed() < self.linger);
            let mut patience = Duration::from_millis(if began.is_some() && !lingers { 2 } else { 100 });
            while let Some((index, record)) = self.feed.poll(patience)? {
                let (advance, partitions) = &mut self.progress[index];
                load.add(&record, advance, *partitions, wants);
                if load.batch.bytes() + load.dead_letter_bytes >= self.profile.batch_bytes {
                    drop(record);
                    return Ok(Some(self.seal(load)));
                }
                patience = Duration::ZERO;
            }
            match self.asked.try_recv() {
                Ok(reply) => self.reply = Some(reply),
                Err(TryRecvError::Empty) => {}
                Err(TryRecvError::Disconnected) => return Ok(None),
            }
            let mut cursors = self.feed.cursors.iter().zip(&self.progress);
            if cursors.any(|(cursor, (advance, _))| cursor.next_offset() != advance.from) {
                let waited = began.get_or_insert_with(Instant::now).elapsed();
                let has_backlog = self.feed.cursors.iter().any(Cursor::is_behind);
                if self.reply.is_some() && !lingers && (!has_backlog || waited > LONGEST_FILL) {
                    return Ok(Some(self.seal(load)));
                }
            }
        }
    }

    fn start_next_turn_if_due(&mut self) -> Result<()> {
        let from = self.started;
        while !self.feed.cursors[..self.started].iter().any(Cursor::is_behind)
            && let Some(end) = self.turns.pop_front()
        {
            self.started = end;
        }
        if self.started > from { self.feed.start(&self.feed.cursors[from..self.started]) } else { Ok(()) }
    }

    fn seal(&mut self, mut load: Load) -> Load {
        self.last_sealed = Some(Instant::now());
        for (cursor, (advance, _)) in self.feed.cursors.iter().zip(&mut self.progress) {
            advance.to.next_offset = cursor.next_offset();
            if advance.to.next_offset != advance.from {
                load.advances.push(advance.clone());
                advance.from = advance.to.next_offset;
            }
        }
        load
    }
}

/// What a store's tables need beyond a play's key, song and names.
#[derive(Clone, Copy)]
struct Wants {
    star_columns: bool,
    staging_rows: bool,
}

impl Wants {
    fn of(profile: &Profile) -> Wants {
        Wants { star_columns: profile.tables.contains(&SONGPLAYS), staging_rows: profile.stages_records() }
    }
}

impl Load {
    fn add(
        &mut self,
        record: &BorrowedMessage,
        Advance { source, to, .. }: &mut Advance,
        partitions: usize,
        wants: Wants,
    ) {
        let sent_ms = record.timestamp().to_millis();
        let stamp = to.next_stamp(sent_ms.unwrap_or(0), source.partition, partitions);
        self.tally.first_sent_ms = self.tally.first_sent_ms.into_iter().chain(sent_ms).min();
        let json = record.payload().unwrap_or_default();
        let message = crate::kafka::message(source, record);
        let outcome = message.decode(source.kind).map(|decoded| {
            for table in [STAGING_EVENTS, STAGING_SONGS].into_iter().filter(|_| wants.staging_rows) {
                table.row_of(&decoded, None, &mut |row| self.batch.stage(table, row));
            }
            match decoded.content {
                Content::Song(song) => {
                    self.tally.songs += 1;
                    self.batch.add_song(song, json.len());
                }
                Content::Event(event) => {
                    to.newest_ts = to.newest_ts.max(Some(event.ts));
                    match event.play {
                        Some(mut play) => {
                            if !wants.star_columns {
                                (play.gender, play.level, play.location, play.user_agent) = (None, None, None, None);
                            }
                            self.tally.plays += 1;
                            self.batch.add_play(&play, stamp);
                        }
                        None => self.tally.not_plays += 1,
                    }
                }
            }
        });
        if let Err(rejection) = outcome {
            self.tally.dead_letters.push((source.kind, rejection.reason));
            self.dead_letters.push(dead_letter(source, record, rejection));
            // Sending one takes more memory than a small letter does.
            self.dead_letter_bytes += 2048 + json.len();
        }
    }
}
