//! `consumer accept-gap`: the one way past records that Kafka lost before a store had them.

use anyhow::Result;
use sparkify_runtime::Cluster;

use crate::cli::consent::Consent;
use crate::cli::output::print;
use crate::kafka;
use crate::store::Store;
use crate::store::batch::Batch;
use crate::store::contract::Sink;
use crate::store::position::{Advance, Gap, Position, Positions, Source};

pub async fn run(consent: &Consent, cluster: &Cluster, stores: &[Store]) -> Result<()> {
    for store in stores {
        let name = store.profile().name;
        let accept = async |sink: &mut dyn Sink| {
            let extents = kafka::extents(cluster, store.profile().kinds)?;
            sink.prepare().await?;
            let positions = sink.positions().await?;
            let gaps = Gap::find(&extents, &positions);
            if gaps.is_empty() {
                return print(&format!("{name} has no gap"));
            }
            let describe = |gap: &Gap| match gap.is_truncation() {
                true => format!("{gap}. It is read again from its start, which undoes any correction that was lost"),
                false => gap.to_string(),
            };
            consent.ask(&format!("{name} will go on past"), &gaps.iter().map(describe).collect::<Vec<_>>())?;
            jump(sink, &gaps, &positions).await?;
            print(&format!("{name} goes on from the oldest records that Kafka has"))
        };
        store.with(accept).await?;
    }
    Ok(())
}

/// Moves each position to the start of what its partition holds.
pub async fn jump(sink: &mut dyn Sink, gaps: &[Gap], positions: &Positions) -> Result<()> {
    let mut advances = Vec::new();
    for gap in gaps {
        let at = positions.get(&gap.source).copied().unwrap_or_default();
        let to = Position { next_offset: gap.held.start, ..at };
        advances.push(Advance { source: gap.source.clone(), from: gap.next_offset, to });
        // The offsets will be used again, so nothing else would tell `verify` that the store outlives these records.
        let lost = Source { topic_id: format!("{} before truncation", gap.source.topic_id), ..gap.source.clone() };
        if gap.is_truncation() && !positions.contains_key(&lost) {
            advances.push(Advance { source: lost, from: 0, to: at });
        }
    }
    sink.write(Batch::default(), &advances).await.map(drop)
}
