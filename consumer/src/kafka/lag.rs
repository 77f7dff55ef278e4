//! Looks at the topics every few seconds, on a thread of its own, and measures how far a member is behind.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use prometheus::IntGauge;
use rdkafka::error::KafkaResult;
use sparkify_runtime::Cluster;
use sparkify_schemas::Kind;
use tokio::sync::watch;

use super::group::Offsets;
use crate::store::position::Extents;

const LOOK_EVERY: Duration = Duration::from_secs(2);

/// The latest look at the topics, or why it failed. `None` before the first.
pub type Sighting = Option<Result<Extents, String>>;

#[derive(Clone)]
pub struct LagGauges {
    pub kafka_up: IntGauge,
    pub assigned_partitions: IntGauge,
    /// One for each topic that the member reads.
    pub lag: BTreeMap<Kind, IntGauge>,
}

/// The thread ends when the receiver is dropped.
pub fn watch_topics(cluster: Arc<Cluster>, offsets: Offsets, gauges: LagGauges) -> watch::Receiver<Sighting> {
    let (publish, sightings) = watch::channel(None);
    let kinds: Vec<_> = gauges.lag.keys().copied().collect();
    thread::spawn(move || {
        thread::sleep(LOOK_EVERY);
        while !publish.is_closed() {
            let extents = super::extents(&cluster, &kinds);
            gauges.kafka_up.set(extents.is_ok().into());
            if let Ok(extents) = &extents
                && let Err(error) = measure(extents, &offsets, &gauges)
            {
                tracing::debug!("the lag was not measured: {error}");
            }
            publish.send_replace(Some(extents.map_err(|error| error.root_cause().to_string())));
            thread::sleep(LOOK_EVERY);
        }
    });
    sightings
}

fn measure(extents: &Extents, offsets: &Offsets, gauges: &LagGauges) -> KafkaResult<()> {
    let ours: Vec<_> = extents.iter().filter(|(source, _)| offsets.is_ours(source)).collect();
    gauges.assigned_partitions.set(ours.len() as i64);
    for (&kind, gauge) in &gauges.lag {
        let mut lag = 0;
        for (source, held) in ours.iter().filter(|(source, _)| source.kind == kind) {
            lag += held.end - offsets.next_offset(source)?.clamp(held.start, held.end);
        }
        gauge.set(lag);
    }
    Ok(())
}
