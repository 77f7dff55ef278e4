//! `consumer rebuild`. Every store is checked, and the operator asked, before any is emptied.

use anyhow::{Result, ensure};
use sparkify_runtime::grouped;
use sparkify_schemas::tables::ARCHIVE;

use super::{accept_gap, consume};
use crate::cli::consent::{Consent, require_no_members};
use crate::ingest::Upstream;
use crate::store::Store;
use crate::store::contract::{Connection, NoTables, Profile};
use crate::store::position::Positions;
use crate::verify::{Request, audit};

pub async fn run(consent: &Consent, run: &consume::Options, upstream: &Upstream, stores: &[Store]) -> Result<()> {
    let (mut items, mut gaps, mut incomplete) = (Vec::new(), Vec::new(), Vec::new());
    for store in stores {
        let profile = store.profile();
        require_no_members(&upstream.cluster, profile)?;
        match store.with(async |it| require_refillable(upstream, profile, it).await).await {
            // Its tables must be made before it can be checked, and that is a change already.
            Err(error) if error.is::<NoTables>() => incomplete.push(store),
            outcome => outcome?,
        }
        let tables = store.with(async |it| it.inventory().await).await?;
        let lost = upstream.gaps(profile, &Positions::new()).await?;
        // The archive is what the rest is filled from.
        let emptied = tables.iter().filter(|item| !item.starts_with(&format!("table {}", ARCHIVE.name)));
        items.extend(emptied.map(|item| format!("{item} in {store}")));
        items.extend(lost.iter().map(|gap| format!("What will not come back, in {gap}")));
        gaps.push(lost);
    }
    consent.ask("These will be emptied, and filled again from the history", &items)?;

    stores.iter().try_for_each(|store| require_no_members(&upstream.cluster, store.profile()))?;
    for store in stores {
        let in_kafka = upstream.in_kafka(store.profile().kinds()).await?;
        store.with(async |it| it.prepare(&in_kafka).await).await?;
    }
    for store in incomplete {
        store.with(async |it| require_refillable(upstream, store.profile(), it).await).await?;
    }
    for (store, gaps) in stores.iter().zip(gaps) {
        let empty = async |it: &mut dyn Connection| {
            it.clear().await?;
            accept_gap::accept(upstream, store.profile(), it, &gaps).await
        };
        store.with(empty).await?;
    }
    // The usual port may be another store's consumer's.
    let run = consume::Options { until_caught_up: true, listen: Some("127.0.0.1:0".into()), ..run.clone() };
    consume::run(&run, upstream, stores).await.map(drop)
}

async fn require_refillable(upstream: &Upstream, profile: &'static Profile, store: &mut dyn Connection) -> Result<()> {
    let (positions, kinds) = (upstream.meet(store).await?.positions, profile.kinds());
    let history = upstream.history(profile).await?;
    let has_loss = kinds.iter().any(|&kind| history.lost_records(kind, &positions) > 0)
        || !upstream.compacted(kinds).await?.is_empty()
        || !upstream.gaps(profile, &positions).await?.is_empty();
    if has_loss {
        let rows = audit(upstream, profile, store, Request::default()).await?.coverage.rows_unproved;
        ensure!(
            rows == 0,
            "the history no longer holds the records behind {} rows, which a rebuild would lose; \
             `consumer verify --repair` mends the others and leaves those",
            grouped(rows)
        );
    }
    history.check_archive()
}
