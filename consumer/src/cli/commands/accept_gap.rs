//! `consumer accept-gap`: the one way past records that Kafka has lost.

use anyhow::Result;

use crate::cli::consent::Consent;
use crate::cli::output::print;
use crate::ingest::Upstream;
use crate::store::Store;
use crate::store::batch::Batch;
use crate::store::contract::{Connection, NoTables, Profile, Writer};
use crate::store::position::{self, Cause, Positions, SourceGap};

/// Nothing is changed, in any store, before the operator agrees.
pub async fn run(consent: &Consent, upstream: &Upstream, stores: &[Store]) -> Result<()> {
    let (mut items, mut stopped) = (Vec::new(), Vec::new());
    for store in stores {
        let name = store.profile().name;
        let gaps = store.with(async |it| find(upstream, store.profile(), it).await).await?;
        if gaps.is_empty() {
            print(&format!("{name} has no gap"))?;
        } else {
            items.extend(gaps.iter().map(|gap| format!("{name}, {}", describe(gap))));
            stopped.push((store, gaps));
        }
    }
    if stopped.is_empty() {
        return Ok(());
    }
    consent.ask("These gaps will be accepted, for good", &items)?;
    for (store, gaps) in stopped {
        store.with(async |it| accept(upstream, store.profile(), it, &gaps).await).await?;
        print(&format!("{} goes on with the records that remain", store.profile().name))?;
    }
    Ok(())
}

async fn find(upstream: &Upstream, profile: &Profile, store: &mut dyn Connection) -> Result<Vec<SourceGap>> {
    let positions = match upstream.meet(store).await {
        // Making the tables will rewind it.
        Err(error) if error.is::<NoTables>() => Positions::new(),
        progress => progress?.positions,
    };
    upstream.gaps(profile, &positions).await
}

fn describe(gap: &SourceGap) -> String {
    match gap.gap.cause {
        Cause::Trimmed | Cause::Expired => gap.to_string(),
        Cause::LostTail => format!("{gap}. The partition is read again, which undoes any correction that was lost"),
    }
}

/// Moves the store past the gaps that the operator has seen, as far as retention has widened them since.
pub async fn accept(upstream: &Upstream, profile: &Profile, store: &mut dyn Writer, seen: &[SourceGap]) -> Result<()> {
    store.prepare(&upstream.in_kafka(profile.kinds()).await?).await?;
    let stored = upstream.meet(store).await?;
    let removals = upstream.register.removals();
    let unrecorded = stored.unrecorded(&removals);
    if !unrecorded.is_empty() {
        store.record(&unrecorded).await?;
    }
    let positions = stored.positions;
    let mut gaps = upstream.gaps(profile, &positions).await?;
    gaps.retain(|now| seen.iter().any(|seen| seen.source == now.source && seen.gap.cause == now.gap.cause));
    store.write(Batch::filtered_by(removals), &position::accept(&gaps, &positions)).await.map(drop)
}
