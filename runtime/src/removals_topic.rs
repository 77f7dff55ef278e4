//! The topic `NS.removals`: one partition of JSON records, which never expire. Every call blocks.
//!
//! A removal is first *announced*, with no cut. Only then are the ends of the events read, and the removal written again
//! with that cut. So whoever has read a record past the cut, and then looks at this topic, learns of the removal. Anyone
//! may give an announcement its cut, and the first cut stands.

use std::collections::HashSet;
use std::time::Duration;

use anyhow::{Context, Result};
use futures::executor::block_on;
use rdkafka::producer::{FutureProducer, FutureRecord};
use serde::{Deserialize, Serialize};
use sparkify_schemas::{Removal, Removals};

use crate::{Cluster, Permanent, TopicState, read_notes};

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RemovalNote {
    Announced(Removal),
    Issued(Removal),
}

/// What the topic held at one moment. Each removal is in one of the lists, once.
#[derive(Default)]
pub struct RemovalsTopic {
    pub issued: Vec<Removal>,
    /// These have no cut yet.
    pub announced: Vec<Removal>,
}

impl RemovalsTopic {
    /// `None` if there is no such topic. It differs whenever the topic's records do.
    pub fn state(cluster: &Cluster) -> Result<Option<TopicState>> {
        cluster.topic(&cluster.settings().namespace.removals())
    }

    pub fn read(cluster: &Cluster, state: Option<&TopicState>) -> Result<RemovalsTopic> {
        let Some(TopicState { name, offsets, .. }) = state else { return Ok(RemovalsTopic::default()) };
        let (mut topic, mut ids) = (RemovalsTopic::default(), HashSet::new());
        let take = |offset, value: &[u8]| {
            // To skip it might be to keep a user who should be forgotten.
            let unreadable = |error| {
                Permanent(format!(
                    "offset {offset} is no removal that this release knows ({error}); upgrade, or delete the topic \
                     and let the consumers fill it again"
                ))
            };
            match serde_json::from_slice(value).map_err(unreadable)? {
                RemovalNote::Announced(removal) => topic.announced.push(removal),
                RemovalNote::Issued(removal) => topic.issued.extend(ids.insert(removal.id.clone()).then_some(removal)),
            }
            Ok(())
        };
        read_notes(cluster.settings(), name, offsets[0].clone(), take)
            .with_context(|| format!("topic {name} of {}", cluster.settings().describe()))?;
        topic.announced.retain(|removal| ids.insert(removal.id.clone()));
        Ok(topic)
    }

    /// Enough to tell who is forgotten, which needs no cut.
    pub fn into_removals(self) -> Removals {
        Removals::new([self.issued, self.announced].concat())
    }

    /// Creates the topic if it is missing, and returns once the brokers have all the notes.
    pub fn append(cluster: &Cluster, notes: &[RemovalNote]) -> Result<()> {
        cluster.ensure_removals_topic()?;
        let (settings, topic) = (cluster.settings(), cluster.settings().namespace.removals());
        let producer: FutureProducer = settings.producer(&[("message.timeout.ms", "20000")]).create()?;
        // This spares the first record a wait of half a second. Sending meets any lasting fault again.
        _ = rdkafka::producer::Producer::client(&producer).fetch_metadata(Some(&topic), Duration::from_secs(3));
        let failure = || format!("cannot write to {topic} of {}", settings.describe());
        let mut receipts = Vec::new();
        for note in notes {
            let json = serde_json::to_vec(note)?;
            let record = FutureRecord::<(), _>::to(&topic).partition(0).payload(&json);
            receipts.push(producer.send_result(record).map_err(|(error, _)| error).with_context(failure)?);
        }
        for receipt in receipts {
            block_on(receipt)?.map_err(|(error, _)| error).with_context(failure)?;
        }
        Ok(())
    }
}
