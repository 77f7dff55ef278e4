//! The consumer's dealings with Kafka. No store knows of them.

mod dead_letters;
mod feed;
mod group;
mod lag;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use rdkafka::ClientContext;
use rdkafka::client::Client;
use sparkify_runtime::Cluster;
use sparkify_schemas::Kind;

pub use self::dead_letters::{DeadLetterSender, count_dead_letters, dead_letter, dead_letter_id, read_dead_letters};
pub use self::feed::{Cursor, Feed, Silence, identify, read_all};
pub use self::group::{Group, Share};
pub use self::lag::{LagGauges, Sighting, watch_topics};
use crate::store::position::{Extents, Source};

/// What the topics of these kinds hold now. Blocks.
pub fn extents(cluster: &Cluster, kinds: &[Kind]) -> Result<Extents> {
    let mut extents = Extents::new();
    for &kind in kinds {
        let name = cluster.settings().namespace.topic(kind);
        let missing = || format!("there is no topic {name}; check --namespace, or run `producer --replay` first");
        let topic = cluster.topic(&name)?.with_context(missing).with_context(|| cluster.settings().describe())?;
        let source = |partition| Source { kind, topic_id: topic.id.clone(), partition };
        extents.extend((0..).map(source).zip(topic.offsets.iter().cloned()));
    }
    Ok(extents)
}

/// Runs blocking calls without holding up the thread's other tasks.
pub async fn ask<T: Send + 'static>(
    cluster: &Arc<Cluster>,
    calls: impl FnOnce(&Cluster) -> Result<T> + Send + 'static,
) -> Result<T> {
    let cluster = cluster.clone();
    tokio::task::spawn_blocking(move || calls(&cluster)).await?
}

/// Spares a client the wait for librdkafka's timer, which asks for a new topic's metadata only once a second.
fn look_up(client: &Client<impl ClientContext>, topic: &str) {
    // The timer is still there if this fails.
    _ = client.fetch_metadata(Some(topic), Duration::from_millis(250));
}
