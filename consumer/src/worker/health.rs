//! Whether the store is well: when an outage is over, and when a refused write is one.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use sparkify_runtime::Outage;

use super::metrics::Metrics;
use crate::store::contract::{Moved, NoTables};
use crate::store::position::Positions;

/// Refusals that a race with another process can explain, though no position has moved.
const MOST_REFUSALS: u32 = 2;

/// A store that merely answers is not yet back, if one of these failed.
#[derive(Clone, Copy, PartialEq)]
pub enum Work {
    Write,
    Upkeep,
    Remove,
}

pub struct Health {
    metrics: Arc<Metrics>,
    outage: Outage,
    /// Begun, and not seen to succeed since.
    unfinished: Option<Work>,
    /// Where the store was when it was last read, and how often it has refused us there.
    found_at: Positions,
    refusals: u32,
}

impl Health {
    pub fn new(metrics: Arc<Metrics>, give_up_after: Option<Duration>) -> Health {
        let outage = Outage::new(give_up_after);
        Health { metrics, outage, unfinished: None, found_at: Positions::new(), refusals: 0 }
    }

    /// How long to pause before the next try, or the error if there should be none.
    pub fn failed(&mut self, error: anyhow::Error) -> Result<Duration> {
        self.metrics.set_awaited(Some(error.to_string()));
        self.outage.failed(error)
    }

    /// Whether the error only means that another process was first, so that reading can start again at once.
    pub fn is_a_lost_race(&mut self, error: &anyhow::Error) -> bool {
        if !error.is::<Moved>() && !error.is::<NoTables>() {
            return false;
        }
        self.refusals += 1;
        if self.refusals > MOST_REFUSALS {
            self.metrics.store_up.set(0);
        }
        self.refusals <= MOST_REFUSALS
    }

    /// The store has been read anew. Work that another member has done or taken over is no longer ours to prove.
    pub fn found(&mut self, positions: &Positions, is_still_ours: impl FnOnce(Work) -> bool) {
        if self.found_at != *positions {
            (self.found_at, self.refusals) = (positions.clone(), 0);
        }
        self.unfinished = self.unfinished.filter(|&work| is_still_ours(work));
    }

    pub fn has_failed_at(&self, work: Work) -> bool {
        self.unfinished == Some(work)
    }

    pub fn begin(&mut self, work: Work) {
        self.unfinished.get_or_insert(work);
    }

    pub fn finish(&mut self, work: Work) {
        if self.unfinished == Some(work) {
            (self.unfinished, self.refusals) = (None, 0);
        }
    }

    /// The store has answered. `awaited` is whatever else keeps the process from being ready.
    pub fn answered(&mut self, awaited: Option<String>) {
        if self.unfinished.is_none() {
            self.outage.succeeded();
            self.metrics.store_up.set(1);
            self.metrics.set_awaited(awaited);
        }
    }

    /// Once the settings have worked, a refusal is a change on the server, which its operator may undo.
    pub fn retry_everything(&mut self) {
        self.outage.retry_everything();
    }
}
