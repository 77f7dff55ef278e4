//! A topic and a store in memory, on which the worker's tests run with the clock paused.

use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};
use std::future::pending;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use async_trait::async_trait;
use futures::{FutureExt, StreamExt, stream};
use sparkify_runtime::DeadLetter;
use sparkify_schemas::{Kind, Message, Order, PlayKey, Removal, Removals, tables};
use tokio::time::sleep;

use super::input::{Answer, Input, Loads};
use crate::ingest::{History, Known, Loader, Survey};
use crate::kafka::Share;
use crate::store::batch::Batch;
use crate::store::contract::{Moved, Profile, Progress, Pulse, Tracked, Writer, Written};
use crate::store::position::{Advance, Extents, Positions, Source, next_offset};
use crate::store::removing::{Carried, Next, Remover};

pub const PROFILE: Profile = Profile {
    name: "memory",
    tables: &[tables::SESSION_LIBRARY],
    batch_bytes: 1 << 20,
    has_sole_writer: true,
    prefers_whole_sessions: false,
    takes_removed_plays: false,
};

const LOAD_RECORDS: usize = 5;
const STEP: Duration = Duration::from_millis(100);

/// What the store does with one write.
#[derive(Clone, Copy, Debug)]
pub enum Mishap {
    Fails,
    /// It commits, but the answer is lost.
    FailsAfterCommit,
    Hangs,
    /// It takes this long, with a pulse.
    Dawdles(Duration),
    Refuses,
    /// It first loses all that it has.
    IsWiped,
}

/// One partition of events, and a store that it fills.
#[derive(Default)]
pub struct World {
    pub records: Vec<String>,
    /// Retention has removed the records before this.
    pub first_kept: i64,
    pub is_standby: bool,
    pub dead_letters: Vec<DeadLetter>,
    /// Those on their topic.
    pub removals: Vec<Removal>,
    /// How long it takes to find users' newest plays.
    pub search_time: Duration,

    /// Each play's title.
    pub rows: BTreeMap<PlayKey, String>,
    pub positions: Positions,
    /// The turns of upkeep that are still needed before the positions are settled, and how many each write needs.
    pub upkeep_due: u32,
    pub upkeep_per_write: u32,
    /// Those of the next writes.
    pub mishaps: VecDeque<Mishap>,
    pub writes: usize,
    pub write_time: Duration,
    pub recorded: Vec<(Removal, Carried)>,
    /// A step takes one play out. A retraction ends with a search.
    pub step_time: Duration,
    pub has_failing_steps: bool,
}

/// Both the worker's input and its connection to the store.
#[derive(Clone, Default)]
pub struct Memory {
    pub world: Rc<RefCell<World>>,
    pulse: Pulse,
}

pub fn source() -> Source {
    Source { kind: Kind::Event, topic_id: "id".into(), partition: 0 }
}

#[async_trait(?Send)]
impl Input for Memory {
    async fn join(&mut self) -> Result<()> {
        Ok(())
    }

    async fn in_kafka(&self) -> Result<Extents> {
        let world = self.world.borrow();
        Ok([(source(), world.first_kept..world.records.len() as i64)].into())
    }

    async fn look(&mut self) -> Result<(Share, History)> {
        let share = if self.world.borrow().is_standby { Share::Partitions([].into()) } else { Share::Everything };
        let known = Known::of(Input::removals(self, Vec::new()).await?);
        Ok((share, History::of_kafka(self.in_kafka().await?).with_removals(known, None)))
    }

    async fn removals(&self, met: Vec<Removal>) -> Result<Arc<Removals>> {
        let mut world = self.world.borrow_mut();
        let removals = Removals::new([&world.removals[..], &met].concat());
        world.removals = removals.list().into();
        Ok(removals.into())
    }

    async fn has_new_removals(&self, known: &Known, _: bool) -> Result<bool> {
        Ok(known.removals.list().len() != self.world.borrow().removals.len())
    }

    fn newest_plays(&self, _: Vec<i64>, removals: Arc<Removals>, _: Positions) -> Answer {
        sleep(self.world.borrow().search_time).map(|()| Ok(Batch::filtered_by(removals))).boxed_local()
    }

    async fn changed(&mut self, _: &History) -> Result<()> {
        pending().await
    }

    async fn survey(&self, history: &History, positions: &Positions) -> Result<Survey> {
        Ok(Survey::by_offsets(history, positions))
    }

    fn read(&self, history: &History, from: &Positions, unfinished: Removals) -> Result<Loads> {
        let Some(start) = from.get(&source()) else { return Ok(stream::pending().boxed_local()) };
        let state = (self.world.clone(), Loader::new(&PROFILE, history, from, unfinished), start.next_offset);
        let loads = stream::unfold(state, async |(world, mut loader, mut offset)| {
            while !loader.has_moved() {
                sleep(STEP).await;
                for record in world.borrow().records.iter().skip(offset as usize).take(LOAD_RECORDS) {
                    let (topic, topic_id, value) = ("events", "id", record.as_bytes());
                    loader
                        .add(0, Message { topic, topic_id, partition: 0, offset, kafka_time: None, key: None, value });
                    offset += 1;
                }
                loader.reach(0, offset, None);
            }
            Some((Ok(loader.seal()), (world, loader, offset)))
        });
        Ok(loads.boxed_local())
    }

    async fn set_aside(&self, letters: Vec<DeadLetter>) -> Result<()> {
        self.world.borrow_mut().dead_letters.extend(letters);
        Ok(())
    }

    fn mirror(&self, _: &Positions) {}

    async fn leave(&mut self) {}
}

#[async_trait(?Send)]
impl Tracked for Memory {
    async fn progress(&mut self) -> Result<Progress> {
        let world = self.world.borrow();
        Ok(Progress {
            has_old_summaries: false,
            positions: world.positions.clone(),
            settled: (world.upkeep_due > 0).then(Positions::new),
            removals: world.recorded.iter().map(|(_, carried)| carried.clone()).collect(),
        })
    }
}

#[async_trait(?Send)]
impl Writer for Memory {
    async fn prepare(&mut self, _: &Extents) -> Result<()> {
        Ok(())
    }

    async fn write(&mut self, batch: Batch, advances: &[Advance]) -> Result<Written> {
        self.world.borrow_mut().writes += 1;
        let mishap = self.world.borrow_mut().mishaps.pop_front();
        match mishap {
            Some(Mishap::Fails) => bail!("the disk is full"),
            Some(Mishap::Refuses) => bail!(Moved),
            Some(Mishap::Hangs) => pending().await,
            Some(Mishap::Dawdles(time)) => {
                for _ in 0..time.as_secs() {
                    sleep(Duration::from_secs(1)).await;
                    self.pulse.beat();
                }
            }
            Some(Mishap::IsWiped) => {
                let mut world = self.world.borrow_mut();
                (world.rows, world.positions, world.recorded) = Default::default();
            }
            Some(Mishap::FailsAfterCommit) | None => {}
        }
        let write_time = self.world.borrow().write_time;
        sleep(write_time).await;
        let mut world = self.world.borrow_mut();
        ensure!(world.recorded.len() == batch.removals.list().len(), Moved);
        ensure!(advances.iter().all(|advance| next_offset(&world.positions, &advance.source) == advance.from), Moved);
        world.rows.extend(batch.plays.iter().map(|play| (play.key, batch.texts.get(play.song).to_owned())));
        world.positions.extend(advances.iter().map(|advance| (advance.source.clone(), advance.to.clone())));
        world.upkeep_due = world.upkeep_per_write;
        ensure!(!matches!(mishap, Some(Mishap::FailsAfterCommit)), "the connection broke");
        Ok(Written::default())
    }

    async fn upkeep(&mut self, _: bool) -> Result<Written> {
        if self.world.borrow().upkeep_due > 0 {
            sleep(Duration::from_secs(1)).await;
            self.world.borrow_mut().upkeep_due -= 1;
        }
        Ok(Written::default())
    }

    fn pulse(&self) -> Pulse {
        self.pulse.clone()
    }
}

#[async_trait(?Send)]
impl Remover for Memory {
    async fn removals(&mut self) -> Result<Vec<Removal>> {
        Ok(self.world.borrow().recorded.iter().map(|(removal, _)| removal.clone()).collect())
    }

    async fn record(&mut self, removals: &[Removal]) -> Result<()> {
        let begun = |it: &Removal| (it.clone(), Carried { id: it.id.clone(), is_finished: false, plays: 0 });
        self.world.borrow_mut().recorded.extend(removals.iter().map(begun));
        Ok(())
    }

    /// Like a real store, it takes every row of the users or the period, whenever that was written.
    async fn remove(&mut self, _: &Removals, _: i64) -> Result<Next> {
        let step_time = self.world.borrow().step_time;
        sleep(step_time).await;
        let World { recorded, rows, has_failing_steps, .. } = &mut *self.world.borrow_mut();
        ensure!(!*has_failing_steps, "permission denied");
        let Some((removal, carried)) = recorded.iter_mut().find(|(_, carried)| !carried.is_finished) else {
            return Ok(Next::Nothing);
        };
        let is_covered = |key: &PlayKey| match &removal.order {
            Order::Forget { users } => users.contains(&key.user_id),
            Order::Retract { period } => period.contains(key.ts),
            Order::Lift { .. } | Order::Retain { .. } => false,
        };
        match (rows.keys().copied().find(is_covered), &removal.order) {
            (Some(key), _) => carried.plays += u64::from(rows.remove(&key).is_some()),
            (None, Order::Retract { .. }) => {
                return Ok(Next::NewestPlays { removal: removal.id.clone(), users: vec![1] });
            }
            (None, _) => carried.is_finished = true,
        }
        Ok(Next::AnotherStep)
    }

    async fn restore_users(&mut self, removal: &str, _: Batch) -> Result<()> {
        let recorded = &mut self.world.borrow_mut().recorded;
        recorded.iter_mut().filter(|(it, _)| it.id == removal).for_each(|(_, carried)| carried.is_finished = true);
        Ok(())
    }
}
