//! Looks at the topics every few seconds, on a thread of its own, and measures how far a member is behind.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use prometheus::IntGauge;
use sparkify_runtime::Cluster;
use sparkify_schemas::Kind;
use tokio::sync::watch;

use super::group::Offsets;
use crate::store::position::Extents;

const LOOK_EVERY: Duration = Duration::from_secs(2);
/// It takes more requests, and changes slowly.
const EXPIRY_EVERY: Duration = Duration::from_secs(60);

/// The latest look at the topics, or why it failed. `None` before the first.
pub type Sighting = Option<Result<Extents, String>>;

#[derive(Clone)]
pub struct LagGauges {
    pub kafka_up: IntGauge,
    pub assigned_partitions: IntGauge,
    /// One for each topic that the member reads.
    pub lag: BTreeMap<Kind, IntGauge>,
    pub near_expiry: IntGauge,
}

/// The thread ends when the receiver is dropped.
pub fn watch_topics(cluster: Arc<Cluster>, offsets: Offsets, gauges: LagGauges) -> watch::Receiver<Sighting> {
    let (publish, sightings) = watch::channel(None);
    let kinds: Vec<_> = gauges.lag.keys().copied().collect();
    thread::spawn(move || {
        let mut meter = Meter { cluster, offsets, gauges, expiry_due: Instant::now() };
        thread::sleep(LOOK_EVERY);
        while !publish.is_closed() {
            let extents = super::extents(&meter.cluster, &kinds);
            meter.gauges.kafka_up.set(extents.is_ok().into());
            if let Ok(extents) = &extents
                && let Err(error) = meter.measure(extents)
            {
                tracing::debug!("the lag was not measured: {error:#}");
            }
            publish.send_replace(Some(extents.map_err(|error| error.root_cause().to_string())));
            thread::sleep(LOOK_EVERY);
        }
    });
    sightings
}

struct Meter {
    cluster: Arc<Cluster>,
    offsets: Offsets,
    gauges: LagGauges,
    expiry_due: Instant,
}

impl Meter {
    fn measure(&mut self, extents: &Extents) -> Result<()> {
        let ours = extents.keys().filter(|source| self.offsets.is_ours(source));
        self.gauges.assigned_partitions.set(ours.count() as i64);
        for (&kind, gauge) in &self.gauges.lag {
            gauge.set(self.unstored(extents, kind, |_, held| held.end)?);
        }
        if self.gauges.lag.values().all(|lag| lag.get() == 0) {
            self.gauges.near_expiry.set(0);
        } else if self.expiry_due <= Instant::now() {
            self.expiry_due = Instant::now() + EXPIRY_EVERY;
            self.gauges.near_expiry.set(self.near_expiry(extents)?);
        }
        Ok(())
    }

    fn near_expiry(&self, extents: &Extents) -> Result<i64> {
        let mut records = 0;
        for &kind in self.gauges.lag.keys() {
            let held: Vec<_> = extents.iter().filter(|(it, _)| it.kind == kind).map(|(_, held)| held.clone()).collect();
            let old_until = self.cluster.half_expired(&self.cluster.settings().namespace.topic(kind), &held)?;
            records += self.unstored(extents, kind, |partition, _| old_until[partition])?;
        }
        Ok(records)
    }

    /// Counts the records of our partitions that Kafka has and the store has not, up to an offset of each.
    fn unstored(&self, extents: &Extents, kind: Kind, until: impl Fn(usize, &Range<i64>) -> i64) -> Result<i64> {
        let mut records = 0;
        for (source, held) in extents.iter().filter(|(source, _)| source.kind == kind && self.offsets.is_ours(source)) {
            let first = self.offsets.next_offset(source)?.max(held.start);
            records += (until(source.partition as usize, held) - first).max(0);
        }
        Ok(records)
    }
}
