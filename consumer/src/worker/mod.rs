//! One store's loop: find its position, read from there, write, advance. After any failure, start again.

mod goal;
mod health;
mod input;
#[cfg(test)]
mod memory;
mod metrics;
mod removing;
mod round;
#[cfg(test)]
mod tests;
mod watchdog;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use futures::StreamExt;
use hashbrown::HashSet;
use sparkify_runtime::{DeadLetter, Permanent, Shutdown, grouped};
use sparkify_schemas::tables::ARCHIVE;
use tokio::time::{Instant, sleep, sleep_until};

use self::goal::{Goal, Stage};
use self::health::{Health, Work};
use self::input::Input;
pub use self::input::KafkaInput;
pub use self::metrics::Metrics;
use self::removing::Turns;
use self::round::Round;
use self::watchdog::Watchdog;
use crate::ingest::Load;
use crate::kafka::Share;
use crate::store::batch::Batch;
use crate::store::contract::{Moved, Profile, Writer};
use crate::store::position::{SourceGap, next_offset};

/// How often the store's position is compared with ours, which finds a store that was restored or dropped while idle.
const CHECK_EVERY: Duration = Duration::from_secs(2);
/// The same when waiting to exit, perhaps on another member's partitions.
const CHECK_GOAL_EVERY: Duration = Duration::from_millis(250);

pub struct Worker<I> {
    profile: &'static Profile,
    input: I,
    metrics: Arc<Metrics>,
    shutdown: Shutdown,
    /// Set by `--until-caught-up`.
    give_up_after: Option<Duration>,
    goal: Option<Goal>,
    health: Health,
    watchdog: Watchdog,
    turns: Turns,
    /// The ids of the dead letters sent for writes that failed, which every retry would otherwise send again.
    sent_letters: HashSet<String>,
    records: u64,
}

enum Next {
    Stop,
    StartAgain,
}

/// Ends a round from deep inside, though nothing has failed: there are new removals, or it is time to stop.
#[derive(Debug)]
struct Interrupted;

impl fmt::Display for Interrupted {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("the round was interrupted")
    }
}

impl<I: Input> Worker<I> {
    /// `store` names it in messages.
    pub fn new(
        profile: &'static Profile,
        store: String,
        input: I,
        metrics: Arc<Metrics>,
        shutdown: Shutdown,
        give_up_after: Option<Duration>,
    ) -> Self {
        Worker {
            profile,
            input,
            shutdown,
            give_up_after,
            goal: None,
            health: Health::new(metrics.clone(), give_up_after),
            watchdog: Watchdog::new(store, metrics.store_up.clone(), give_up_after),
            turns: Turns::new(),
            metrics,
            sent_letters: HashSet::new(),
            records: 0,
        }
    }

    /// Returns the number of records dealt with.
    pub async fn run(mut self, connect: impl AsyncFn() -> Result<Box<dyn Writer>>) -> Result<u64> {
        let outcome = loop {
            let Err(error) = self.attempt(connect()).await else { break Ok(self.records) };
            match self.health.failed(error) {
                Ok(pause) => tokio::select! {
                    () = sleep(pause) => self.metrics.retries.inc(),
                    () = self.shutdown.requested() => break Ok(self.records),
                },
                Err(error) => break Err(error),
            }
        };
        self.input.leave().await;
        outcome
    }

    /// Works on one connection until it is time to stop, or something fails.
    async fn attempt(&mut self, connect: impl Future<Output = Result<Box<dyn Writer>>>) -> Result<()> {
        self.input.join().await?;
        let mut store = self.watchdog.watch(connect).await?;
        self.watchdog.pulse = store.pulse();
        loop {
            match self.follow(&mut *store).await {
                Ok(Next::Stop) => return Ok(()),
                Ok(Next::StartAgain) => {}
                Err(error) if error.is::<Interrupted>() && self.shutdown.is_requested() => return Ok(()),
                Err(error) if error.is::<Interrupted>() => {}
                Err(error) if self.health.is_a_lost_race(&error) => tracing::debug!("starting again: {error:#}"),
                Err(error) => return Err(error),
            }
        }
    }

    /// Stores loads until the partitions, the topics, the removals or the store's position change under us.
    async fn follow(&mut self, store: &mut dyn Writer) -> Result<Next> {
        let mut round = self.begin_round(store).await?;
        let mut loads = self.input.read(&round.history, &round.ours, round.unfinished())?;
        let check_every = if self.goal.is_some() { CHECK_GOAL_EVERY } else { CHECK_EVERY };
        loop {
            self.report(&round);
            if self.has_stored_its_goal(&round)? {
                // Reading stops here, or songs that keep coming would put the end off for ever.
                drop(loads);
                round.history.require_archive()?;
                return self.settle(store, &mut round).await;
            }
            if round.has_finished_a_generation() {
                return Ok(Next::StartAgain);
            }
            tokio::select! {
                biased;
                () = self.shutdown.requested() => return Ok(Next::Stop),
                changed = self.input.changed(&round.history) => return changed.map(|()| Next::StartAgain),
                () = sleep_until(round.checked_at + check_every) => self.tend(store, &mut round, false).await?,
                turn = self.turns.next(&round) => self.take_turn(store, &mut round, turn).await.map(drop)?,
                load = loads.next() => {
                    // Records that cannot be read are an outage too, until they have been written.
                    self.health.begin(Work::Write);
                    self.write(store, &mut round, load.context("the reader stopped")??).await?;
                }
            }
        }
    }

    /// Makes the store ready, and finds where to read from.
    async fn begin_round(&mut self, store: &mut dyn Writer) -> Result<Round> {
        self.watchdog.watch(store.prepare(&self.input.in_kafka().await?)).await?;
        if self.give_up_after.is_none() {
            self.health.retry_everything();
        }
        let stored = self.watchdog.watch(store.progress()).await?;
        if !stored.removals.is_empty() && stored.knows_more_than(&*self.input.removals(Vec::new()).await?) {
            self.input.removals(self.watchdog.watch(store.removals()).await?).await?;
        }
        // Only now, because a position read after the topics' ends could seem to lie beyond them.
        let (share, history) = self.input.look().await?;
        if let Some(limit) = self.give_up_after {
            self.goal.get_or_insert_with(|| Goal::new(&history, limit)).resume(&history);
        }
        self.metrics.measure_removals(&stored, &history.known.removals);
        let mut survey = self.input.survey(&history, &stored.positions).await?;
        self.stop_at_gaps(&survey.gaps)?;
        let sources = history.to_read(&share, &stored.positions);
        survey.starts.retain(|source, _| sources.contains(source));

        let mut round = Round { share, history, stored, ours: survey.starts, checked_at: Instant::now() };
        self.health.found(&round.stored.positions, |work| round.is_ours_to_do(work));
        self.turns.restart(self.health.has_failed_at(Work::Remove));
        self.record_removals(store, &mut round).await?;
        let mut advances = round.advances_to_its_start();
        // The store that keeps the archive has met the records in their order.
        if !self.profile.tables.contains(&ARCHIVE) {
            advances.extend(round.history.rewinds_for(&sources, &round.stored.positions));
        }
        if !advances.is_empty() {
            self.watchdog.watch(store.write(Batch::filtered_by(round.removals().clone()), &advances)).await?;
            round.advance(advances);
        }
        Ok(round)
    }

    fn stop_at_gaps(&self, gaps: &[SourceGap]) -> Result<()> {
        self.metrics.retention_gap.set((!gaps.is_empty()).into());
        if gaps.is_empty() {
            return Ok(());
        }
        let (name, gaps) = (self.profile.name, gaps.iter().map(SourceGap::to_string).collect::<Vec<_>>().join("; "));
        let cause = Permanent(format!("{gaps}; `consumer accept-gap --sink {name}` goes on without them"));
        Err(anyhow!(cause).context(format!("records that {name} needs and Kafka has lost")))
    }

    /// Dead letters go first: once the position has passed a record, nobody reads it again.
    async fn write(&mut self, store: &mut dyn Writer, round: &mut Round, load: Load) -> Result<()> {
        let Load { batch, dead_letters, advances, tally, awaits_removals, .. } = load;
        // Any removal whose cut the load has passed was announced before the load was read.
        ensure!(!self.input.has_new_removals(&round.history.known, false).await?, Interrupted);
        if awaits_removals {
            self.remove_until(store, round, |round| round.stored.unfinished(round.removals()).is_empty()).await?;
        }
        // A process that was frozen may have lost its partitions, and has stamped this load by a later clock.
        if round.checked_at.elapsed() > 2 * CHECK_EVERY {
            self.check(store, round).await?;
        }
        let began = Instant::now();
        self.set_aside(dead_letters).await?;
        let written = self.watchdog.watch(store.write(batch, &advances)).await?;
        self.health.finish(Work::Write);
        self.sent_letters.clear();
        round.advance(advances);

        self.turns.note_write(began.elapsed());
        self.watchdog.relax(began.elapsed());
        self.metrics.stored(&tally, &written, began.elapsed());
        self.records += tally.records();
        tracing::debug!("stored {} records in {:.1?}", grouped(tally.records()), began.elapsed());
        Ok(())
    }

    async fn set_aside(&mut self, mut letters: Vec<DeadLetter>) -> Result<()> {
        letters.retain(|letter| !self.sent_letters.contains(&letter.id));
        let Some(first) = letters.first() else { return Ok(()) };
        tracing::warn!(count = letters.len(), first = first.source, cause = first.detail, "dead letters");
        let ids: Vec<_> = letters.iter().map(|letter| letter.id.clone()).collect();
        self.input.set_aside(letters).await?;
        self.sent_letters.extend(ids);
        Ok(())
    }

    /// Gives the store its turn for upkeep, if we write to it, and checks its position and the removals.
    async fn tend(&mut self, store: &mut dyn Writer, round: &mut Round, is_urgent: bool) -> Result<()> {
        if !round.ours.is_empty() {
            self.health.begin(Work::Upkeep);
            self.metrics.count_rows(&self.watchdog.watch(store.upkeep(is_urgent)).await?);
            self.health.finish(Work::Upkeep);
        }
        ensure!(!self.input.has_new_removals(&round.history.known, true).await?, Interrupted);
        self.check(store, round).await
    }

    async fn check(&mut self, store: &mut dyn Writer, round: &mut Round) -> Result<()> {
        round.stored = self.watchdog.watch(store.progress()).await?;
        round.checked_at = Instant::now();
        let stored = &round.stored.positions;
        ensure!(round.ours.iter().all(|(source, ours)| ours.next_offset == next_offset(stored, source)), Moved);
        self.metrics.measure_removals(&round.stored, round.removals());
        ensure!(!round.stored.knows_more_than(round.removals()), Interrupted);
        // A store that was restored from a copy may lack some.
        ensure!(round.ours.is_empty() || round.stored.removals.len() == round.removals().list().len(), Moved);
        Ok(())
    }

    fn report(&mut self, round: &Round) {
        self.input.mirror(&round.ours_in_kafka());
        let awaited = (round.share == Share::Unknown).then(|| format!("the group of {}", self.profile.name));
        // A worker that must finish cannot without the archive, so that outage goes on.
        if self.goal.is_none() || round.history.require_archive().is_ok() {
            self.health.answered(awaited);
        }
    }

    fn stage(&mut self, round: &Round) -> Result<Option<Stage>> {
        let has_joined = round.share != Share::Unknown;
        self.goal.as_mut().map(|goal| goal.stage(&round.history, &round.stored, has_joined)).transpose()
    }

    fn has_stored_its_goal(&mut self, round: &Round) -> Result<bool> {
        Ok(matches!(self.stage(round)?, Some(Stage::Removing(_) | Stage::Settling | Stage::Reached)))
    }

    /// Does the removals, and the upkeep that the goal's records call for, or waits for the member whose job that is.
    async fn settle(&mut self, store: &mut dyn Writer, round: &mut Round) -> Result<Next> {
        if round.is_ours_to_do(Work::Remove) {
            self.remove_until(store, round, |_| false).await?;
        }
        loop {
            self.tend(store, round, true).await?;
            let pause = if round.ours.is_empty() || !round.stored.unfinished(round.removals()).is_empty() {
                CHECK_GOAL_EVERY
            } else {
                self.goal.iter_mut().for_each(Goal::restart_the_wait);
                Duration::ZERO
            };
            match self.stage(round)? {
                Some(Stage::Reached) => return Ok(Next::Stop),
                Some(Stage::Removing(_) | Stage::Settling) => {}
                _ => return Ok(Next::StartAgain),
            }
            tokio::select! {
                biased;
                () = self.shutdown.requested() => return Ok(Next::Stop),
                changed = self.input.changed(&round.history) => return changed.map(|()| Next::StartAgain),
                () = sleep(pause) => {}
            }
        }
    }
}
