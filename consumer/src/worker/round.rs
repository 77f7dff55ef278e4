//! What a worker knows from one start at the store's position until the next.

use std::sync::Arc;

use sparkify_schemas::{Kind, Removals};
use tokio::time::Instant;

use super::health::Work;
use crate::ingest::{History, Part};
use crate::kafka::Share;
use crate::store::contract::Progress;
use crate::store::position::{Advance, Positions};

pub struct Round {
    pub share: Share,
    pub history: History,
    /// The store's progress in all partitions, as of the last check or our last write.
    pub stored: Progress,
    /// The positions of the partitions that we read.
    pub ours: Positions,
    pub checked_at: Instant,
}

impl Round {
    pub fn removals(&self) -> &Arc<Removals> {
        &self.history.known.removals
    }

    /// The removals that the store has yet to finish.
    pub fn unfinished(&self) -> Removals {
        Removals::new(self.stored.unfinished(self.removals()).into_iter().cloned().collect())
    }

    /// Whether the work may fall to us.
    pub fn is_ours_to_do(&self, work: Work) -> bool {
        let is_behind = |(source, part): (_, &Part)| self.ours.get(source).is_some_and(|at| at.next_offset < part.end);
        match work {
            Work::Remove => self.share.covers(Kind::Event, 0) && !self.ours.is_empty(),
            _ if self.share == Share::Unknown => true,
            Work::Write => self.history.parts().any(is_behind),
            Work::Upkeep => !self.ours.is_empty(),
        }
    }

    /// Whether other sources are now due than those that we read.
    pub fn has_finished_a_generation(&self) -> bool {
        self.history.parts().any(|(_, part)| !part.is_live())
            && !self.history.to_read(&self.share, &self.stored.positions).iter().eq(self.ours.keys())
    }

    pub fn ours_in_kafka(&self) -> Positions {
        let mut ours = self.ours.clone();
        ours.retain(|source, _| self.history.in_kafka.contains_key(source));
        ours
    }

    /// What a survey may change: the store skips holes that it may pass, and after an upgrade learns its last records.
    pub fn advances_to_its_start(&self) -> Vec<Advance> {
        let mut advances = Vec::new();
        for (source, start) in &self.ours {
            let at = self.stored.positions.get(source).cloned().unwrap_or_default();
            if start.next_offset != at.next_offset || at.last.is_none() && start.last.is_some() {
                advances.push(Advance { source: source.clone(), from: at.next_offset, to: start.clone() });
            }
        }
        advances
    }

    pub fn advance(&mut self, advances: Vec<Advance>) {
        for Advance { source, to, .. } in advances {
            if let Some(ours) = self.ours.get_mut(&source) {
                ours.clone_from(&to);
            }
            self.stored.positions.insert(source, to);
        }
    }
}
