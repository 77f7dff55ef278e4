//! When `--until-caught-up` is done, and when it has waited too long for work that others hold.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, bail};
use sparkify_runtime::Permanent;
use tokio::time::Instant;

use crate::ingest::History;
use crate::store::contract::Progress;
use crate::store::position::{Positions, Source, next_offset};

/// A killed member's partitions, or a lake's next flush, may rightly take this long.
const USUAL_WAIT: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stage {
    Joining,
    /// This many records are not stored yet.
    Storing(i64),
    /// Removals are unfinished. They have taken this many plays so far.
    Removing(u64),
    /// Late songs have yet to reach older plays.
    Settling,
    Reached,
}

pub struct Goal {
    /// Where the history ended when it was first seen.
    ends: BTreeMap<Source, i64>,
    limit: Duration,
    stage: Stage,
    moved_at: Instant,
    has_warned: bool,
}

impl Goal {
    pub fn new(history: &History, give_up_after: Duration) -> Goal {
        Goal {
            ends: history.parts().map(|(source, part)| (source.clone(), part.end)).collect(),
            limit: give_up_after.max(USUAL_WAIT),
            stage: Stage::Joining,
            moved_at: Instant::now(),
            has_warned: false,
        }
    }

    /// The archive may show earlier topics that it could not when the goal was set.
    pub fn resume(&mut self, history: &History) {
        let earlier = history.parts().filter(|(_, part)| !part.is_live());
        self.ends.extend(earlier.map(|(source, part)| (source.clone(), part.end)));
        self.restart_the_wait();
    }

    /// Time spent on our own work or on an outage is not waiting for others.
    pub fn restart_the_wait(&mut self) {
        self.moved_at = Instant::now();
    }

    /// The goal covers other members' partitions too, but not a topic that has since been deleted.
    pub fn stage(&mut self, history: &History, stored: &Progress, has_joined: bool) -> Result<Stage> {
        let remaining = |positions: &Positions| -> i64 {
            let ends = self.ends.iter().filter(|(source, _)| history.has(source));
            ends.map(|(source, end)| (end - next_offset(positions, source)).max(0)).sum()
        };
        let stage = match remaining(&stored.positions) {
            _ if !has_joined => Stage::Joining,
            records @ 1.. => Stage::Storing(records),
            _ if !stored.unfinished(&history.known.removals).is_empty() => {
                Stage::Removing(stored.removals.iter().map(|carried| carried.plays).sum())
            }
            _ if stored.settled.as_ref().is_some_and(|settled| remaining(settled) > 0) => Stage::Settling,
            _ => Stage::Reached,
        };
        if stage != self.stage {
            self.stage = stage;
            self.restart_the_wait();
        }
        self.check_the_wait().map(|()| stage)
    }

    fn check_the_wait(&mut self) -> Result<()> {
        let awaited = match self.stage {
            Stage::Joining => "the group to assign partitions",
            Stage::Storing(_) => {
                "another member of the group to store its partitions; `consumer status` counts the members"
            }
            Stage::Removing(_) => "another member of the group to finish a removal",
            Stage::Settling => "another member of the group to bring late songs to older plays",
            Stage::Reached => return Ok(()),
        };
        if self.moved_at.elapsed() > self.limit {
            bail!(Permanent(format!("gave up after {:?} of waiting for {awaited}", self.limit)));
        }
        if self.moved_at.elapsed() > USUAL_WAIT / 2 && !self.has_warned {
            tracing::warn!("waiting for {awaited}");
            self.has_warned = true;
        }
        Ok(())
    }
}
