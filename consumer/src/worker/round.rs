//! What a worker knows from one start at the store's position until the next.

use tokio::time::Instant;

use super::health::Work;
use crate::ingest::History;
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
    /// Whether work that failed in an earlier round may still fall to us.
    pub fn is_ours_to_do(&self, work: Work) -> bool {
        let is_behind = |(source, end)| self.ours.get(source).is_some_and(|at| at.next_offset < end);
        match work {
            _ if self.share == Share::Unknown => true,
            Work::Write => self.history.ends().any(is_behind),
            Work::Upkeep => !self.ours.is_empty(),
        }
    }

    /// What a survey may change: an upgraded store skips what it need not read again, and learns its last records.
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
            self.stored.positions.insert(source.clone(), to.clone());
            self.ours.insert(source, to);
        }
    }
}
