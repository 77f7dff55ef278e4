//! Fills the next load on a thread of its own while the last is being written.

use std::sync::mpsc::{self, TryRecvError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tokio::sync::oneshot;

use super::{Load, Loader, Records};

/// How long a load may wait for a backlog that is slow to come.
const LONGEST_FILL: Duration = Duration::from_secs(1);
/// How long to wait for a record when a load could be handed over instead, and when none could.
const BRIEF_WAIT: Duration = Duration::from_millis(2);
const IDLE_WAIT: Duration = Duration::from_millis(100);

type Reply = oneshot::Sender<Result<Load>>;

/// Dropping it stops the thread, and discards what was read ahead.
pub struct Reader {
    requests: mpsc::Sender<Reply>,
}

impl Reader {
    /// Once the backlog is read, `linger` is the least time from one load to the next, unless that is full.
    pub fn start(records: Records, loader: Loader, linger: Duration) -> Reader {
        let (requests, asked) = mpsc::channel();
        let filler = Filler { records, loader, linger, sealed_at: None, asked, waiting: None };
        std::thread::spawn(move || filler.run());
        Reader { requests }
    }

    /// Waits for a load that moves some position.
    pub async fn next(&self) -> Result<Load> {
        let (reply, load) = oneshot::channel();
        // If the thread has gone, the wait below says so.
        _ = self.requests.send(reply);
        load.await.context("the reader stopped")?
    }
}

struct Filler {
    records: Records,
    loader: Loader,
    linger: Duration,
    sealed_at: Option<Instant>,
    asked: mpsc::Receiver<Reply>,
    /// The writer's request, while it waits for a load.
    waiting: Option<Reply>,
}

impl Filler {
    /// Ends after an error, or when the writer has gone.
    fn run(mut self) {
        while let Some(load) = self.fill().transpose() {
            let Some(reply) = self.waiting.take().or_else(|| self.asked.recv().ok()) else { return };
            let has_failed = load.is_err();
            if reply.send(load).is_err() || has_failed {
                return;
            }
        }
    }

    /// A load is ready when it is full, or when the writer is waiting and Kafka has no more. So loads grow with the
    /// backlog, and shrink to single records without one. `None` means that the writer has gone.
    fn fill(&mut self) -> Result<Option<Load>> {
        let linger_from = self.sealed_at.filter(|_| !self.records.has_backlog());
        let mut began = None;
        loop {
            let lingers = linger_from.is_some_and(|sealed_at| sealed_at.elapsed() < self.linger);
            self.take_what_has_come(if began.is_some() && !lingers { BRIEF_WAIT } else { IDLE_WAIT })?;
            if self.loader.is_full() {
                break;
            }
            match self.asked.try_recv() {
                Ok(reply) => self.waiting = Some(reply),
                Err(TryRecvError::Empty) => {}
                Err(TryRecvError::Disconnected) => return Ok(None),
            }
            if self.loader.has_moved() {
                let waited = began.get_or_insert_with(Instant::now).elapsed();
                let expects_more = self.records.has_backlog() && waited <= LONGEST_FILL;
                if self.waiting.is_some() && !lingers && !expects_more {
                    break;
                }
            }
        }
        self.sealed_at = Some(Instant::now());
        Ok(Some(self.loader.seal()))
    }

    /// Waits for the first record only, and stops when the load is full.
    fn take_what_has_come(&mut self, mut patience: Duration) -> Result<()> {
        while !self.loader.is_full()
            && self.records.next(patience, |at, message| self.loader.add(at, message))?.is_some()
        {
            patience = Duration::ZERO;
        }
        for (index, cursor) in self.records.cursors().iter().enumerate() {
            self.loader.reach(index, cursor.next_offset, cursor.last);
        }
        Ok(())
    }
}
