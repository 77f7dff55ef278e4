//! The worker's part in removals: when the store gets a turn at them, and what it is given.
//!
//! The member that has partition 0 of the events carries them out. Any other does so only when a load waits for one.

use std::future::pending;
use std::time::Duration;

use anyhow::{Result, ensure};
use tokio::time::{Instant, sleep_until};

use super::health::Work;
use super::input::{Answer, Input};
use super::round::Round;
use super::{Interrupted, Worker};
use crate::clock::now_ms;
use crate::store::batch::Batch;
use crate::store::contract::Writer;
use crate::store::removing::Next;

/// How often a store that has nothing to remove is asked whether anything has expired.
const LOOK_EVERY: Duration = Duration::from_secs(10);
/// A turn goes on with further steps for this long, or as long as the write before it took.
const SHORTEST_TURN: Duration = Duration::from_millis(250);
/// Enough for the reader to hand over the plays that came during a turn.
const PAUSE: Duration = Duration::from_millis(30);
/// Plays get this long between the tries of a removal that fails.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(5);

/// Shares the store's time between writes and removals.
pub struct Turns {
    due_at: Instant,
    /// The last write since the last turn took this long.
    last_write: Option<Duration>,
    search: Option<Search>,
}

/// A read of the history for [`Next::NewestPlays`]. Writes go on meanwhile.
struct Search {
    removal: String,
    plays: Answer,
}

pub enum Turn {
    Steps,
    Answer { removal: String, plays: Result<Box<Batch>> },
}

impl Turns {
    pub fn new() -> Turns {
        Turns { due_at: Instant::now(), last_write: None, search: None }
    }

    /// A new round may have new removals.
    pub fn restart(&mut self, has_failed: bool) {
        *self = Turns::new();
        if has_failed {
            self.due_at += PAUSE_AFTER_FAILURE;
        }
    }

    /// The first load after a turn was sealed early in it. So unless there is a backlog, a second one follows.
    pub fn note_write(&mut self, took: Duration) {
        if self.last_write.replace(took).is_none() && took < SHORTEST_TURN {
            self.due_at = self.due_at.max(Instant::now() + PAUSE);
        }
    }

    /// Waits for the next turn. Cancelling the wait loses nothing.
    pub async fn next(&mut self, round: &Round) -> Turn {
        if !round.is_ours_to_do(Work::Remove) || round.removals().list().is_empty() {
            return pending().await;
        }
        if self.search.is_none() {
            sleep_until(self.due_at).await;
        }
        self.at_once().await
    }

    async fn at_once(&mut self) -> Turn {
        let Some(search) = &mut self.search else { return Turn::Steps };
        let (plays, removal) = ((&mut search.plays).await.map(Box::new), search.removal.clone());
        self.search = None;
        Turn::Answer { removal, plays }
    }
}

impl<I: Input> Worker<I> {
    /// Has the store record the round's removals that it lacks. This comes before any write.
    pub(super) async fn record_removals(&mut self, store: &mut dyn Writer, round: &mut Round) -> Result<()> {
        let unrecorded = round.stored.unrecorded(round.removals());
        if !unrecorded.is_empty() && !round.ours.is_empty() {
            self.watchdog.watch(store.record(&unrecorded)).await?;
            round.stored.removals = self.watchdog.watch(store.progress()).await?.removals;
        }
        Ok(())
    }

    /// Returns whether nothing is left to remove.
    pub(super) async fn take_turn(&mut self, store: &mut dyn Writer, round: &mut Round, turn: Turn) -> Result<bool> {
        let is_retry = self.health.has_failed_at(Work::Remove);
        self.health.begin(Work::Remove);
        if let Turn::Answer { removal, plays } = turn {
            self.watchdog.watch(store.restore_users(&removal, *plays?)).await?;
        }
        let ends_at = Instant::now() + self.turns.last_write.take().unwrap_or_default().max(SHORTEST_TURN);
        let next = loop {
            match self.watchdog.watch(store.remove(round.removals(), now_ms())).await? {
                Next::AnotherStep if Instant::now() < ends_at => {}
                next => break next,
            }
        };
        let is_done = matches!(next, Next::Nothing);
        // It may be the search that failed, and that is still to come.
        if !is_retry || !matches!(next, Next::NewestPlays { .. }) {
            self.health.finish(Work::Remove);
        }
        if let Next::NewestPlays { removal, users } = next {
            // The other members may have written more since the last check.
            self.check(store, round).await?;
            let plays = self.input.newest_plays(users, round.removals().clone(), round.stored.positions.clone());
            self.turns.search = Some(Search { removal, plays });
        }
        self.turns.due_at = Instant::now() + if is_done { LOOK_EVERY } else { PAUSE };
        Ok(is_done)
    }

    /// Gives the store all its time until `is_enough`, or until nothing is left to remove.
    pub(super) async fn remove_until(
        &mut self,
        store: &mut dyn Writer,
        round: &mut Round,
        is_enough: impl Fn(&Round) -> bool,
    ) -> Result<()> {
        while !round.removals().list().is_empty() && !is_enough(round) {
            ensure!(!self.shutdown.is_requested(), Interrupted);
            let turn = self.turns.at_once().await;
            let is_done = self.take_turn(store, round, turn).await?;
            self.check(store, round).await?;
            if is_done {
                break;
            }
        }
        Ok(())
    }
}
