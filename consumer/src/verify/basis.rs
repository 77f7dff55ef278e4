//! What a comparison rests on: the store's positions, and what the topics hold and have lost.

use anyhow::Result;
use sparkify_runtime::Cluster;
use sparkify_schemas::Kind;

use super::verdict::Loss;
use crate::kafka;
use crate::store::position::{Extents, Positions, next_offset};

pub struct Basis {
    pub positions: Positions,
    pub extents: Extents,
    compacted: Vec<Kind>,
}

impl Basis {
    /// Looks at the topics now.
    pub fn new(cluster: &Cluster, kinds: &[Kind], positions: Positions) -> Result<Basis> {
        let extents = kafka::extents(cluster, kinds)?;
        let mut compacted = Vec::new();
        for &kind in kinds {
            if cluster.is_compacted(&cluster.settings().namespace.topic(kind))? {
                compacted.push(kind);
            }
        }
        Ok(Basis { positions, extents, compacted })
    }

    pub fn loss(&self, kind: Kind) -> Loss {
        let has_lost = |source, held: &std::ops::Range<i64>| {
            held.start > 0 || next_offset(&self.positions, source) > held.end || self.compacted.contains(&kind)
        };
        let sources = self.extents.iter().enumerate().filter(|(_, (it, held))| it.kind == kind && has_lost(it, held));
        Loss {
            sources: sources.map(|(index, _)| index).collect(),
            earlier_topic: self
                .positions
                .keys()
                .any(|source| source.kind == kind && !self.extents.contains_key(source)),
        }
    }

    /// Whether the store may hold rows whose records are gone.
    pub fn has_loss(&self) -> bool {
        self.loss(Kind::Event).any() || self.loss(Kind::Song).any()
    }
}
