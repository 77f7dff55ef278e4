//! `consumer rebuild`. Every store is checked, and the operator asked, before any is emptied.

use std::sync::Arc;

use anyhow::{Result, ensure};
use sparkify_runtime::{Cluster, grouped};

use super::{accept_gap, consume};
use crate::cli::consent::{Consent, require_no_members};
use crate::kafka;
use crate::store::Store;
use crate::store::contract::{NoTables, Profile, Sink};
use crate::store::position::{Gap, Positions};
use crate::verify::{Basis, Mode, audit};

pub async fn run(consent: &Consent, run: &consume::Options, cluster: &Arc<Cluster>, stores: &[Store]) -> Result<()> {
    let (mut items, mut gaps) = (Vec::new(), Vec::new());
    for store in stores {
        require_no_members(cluster, store.profile())?;
        let lost = Gap::find(&kafka::extents(cluster, store.profile().kinds)?, &Positions::new());
        let check = async |sink: &mut dyn Sink| {
            require_refillable(cluster, store.profile(), sink).await?;
            sink.inventory().await
        };
        items.extend(store.with(check).await?.iter().map(|item| format!("{item} in {store}")));
        items.extend(lost.iter().map(|gap| format!("less {gap}")));
        gaps.push(lost);
    }
    consent.ask("These will be emptied, and filled again from the topics", &items)?;

    stores.iter().try_for_each(|store| require_no_members(cluster, store.profile()))?;
    for (store, gaps) in stores.iter().zip(gaps) {
        let empty = async |sink: &mut dyn Sink| {
            sink.clear().await?;
            accept_gap::jump(sink, &gaps, &Positions::new()).await
        };
        store.with(empty).await?;
    }
    // The usual port may be another store's consumer's.
    let run = consume::Options { until_caught_up: true, listen: Some("127.0.0.1:0".into()), ..run.clone() };
    consume::run(&run, cluster, stores).await.map(drop)
}

async fn require_refillable(cluster: &Cluster, profile: &'static Profile, sink: &mut dyn Sink) -> Result<()> {
    let positions = match sink.positions().await {
        // This does no more than any consumer's start would.
        Err(error) if error.is::<NoTables>() => {
            sink.prepare().await?;
            sink.positions().await?
        }
        outcome => outcome?,
    };
    if Basis::new(cluster, profile.kinds, positions)?.has_loss() {
        let rows = audit(cluster, profile, sink, Mode::Compare, 0).await?.unchecked_rows();
        ensure!(
            rows == 0,
            "the topics no longer hold the records behind {} rows, which a rebuild would lose; \
             `consumer verify --repair` adds what is missing and removes nothing",
            grouped(rows)
        );
    }
    Ok(())
}
