//! When `--until-caught-up` is done, and when it has waited too long for partitions that others hold.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use sparkify_runtime::Permanent;

use crate::store::position::{Extents, Positions, next_offset};

/// A killed member's partitions, or a lake's next flush, may rightly take this long.
const USUAL_WAIT: Duration = Duration::from_secs(30);

pub struct Goal {
    /// What the topics held when they were first seen.
    held: Extents,
    limit: Duration,
    remaining: i64,
    moved_at: Instant,
    has_warned: bool,
}

impl Goal {
    pub fn new(held: Extents, give_up_after: Duration) -> Goal {
        Goal { held, limit: give_up_after.max(USUAL_WAIT), remaining: 0, moved_at: Instant::now(), has_warned: false }
    }

    /// Time spent on an outage has its own limit.
    pub fn resume(&mut self) {
        self.moved_at = Instant::now();
    }

    /// The goal covers other members' partitions too, but not a topic that has since been deleted.
    pub fn is_reached(&mut self, extents: &Extents, stored: &Positions, has_joined: bool) -> Result<bool> {
        let current = self.held.iter().filter(|(source, _)| extents.contains_key(source));
        let remaining = current.map(|(source, held)| (held.end - next_offset(stored, source)).max(0)).sum();
        if remaining == 0 && has_joined {
            return Ok(true);
        }
        if std::mem::replace(&mut self.remaining, remaining) != remaining {
            self.resume();
        }
        let awaited = match has_joined {
            true => "another member of the group to store its partitions; `consumer status` counts the members",
            false => "the group to assign partitions",
        };
        if self.moved_at.elapsed() > self.limit {
            bail!(Permanent(format!("gave up after {:?} of waiting for {awaited}", self.limit)));
        }
        if self.moved_at.elapsed() > USUAL_WAIT / 2 && !std::mem::replace(&mut self.has_warned, true) {
            tracing::warn!("waiting for {awaited}");
        }
        Ok(false)
    }
}
