//! Finds users' newest plays in the history, for a store that a retraction has left without them.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use hashbrown::HashMap;
use sparkify_schemas::{Kind, Message, Recency};
use tokio::sync::oneshot;

use super::{Filter, Filtered, Records, Upstream};
use crate::clock::now_ms;
use crate::store::batch::Batch;
use crate::store::contract::Profile;
use crate::store::position::{Positions, Source};

/// Is shown the history's events, and keeps each wanted user's newest play.
pub struct NewestPlays {
    filter: Filter,
    best: HashMap<i64, Option<Version>>,
}

/// Among versions of one play, the later record of the later topic wins.
struct Version {
    rank: (Recency, u32, i64),
    source: Source,
    offset: i64,
    kafka_time: Option<i64>,
    value: Vec<u8>,
}

impl NewestPlays {
    pub fn of(users: &[i64], filter: Filter) -> NewestPlays {
        NewestPlays { filter, best: users.iter().map(|&user| (user, None)).collect() }
    }

    /// Reads what the store has had, on a thread of its own. It stops soon after the future is dropped.
    pub async fn search(mut self, upstream: &Upstream, profile: &'static Profile, stored: &Positions) -> Result<Batch> {
        let (settings, history) = (upstream.cluster.settings().clone(), upstream.history(profile).await?);
        let events = stored.iter().filter(|(source, _)| source.kind == Kind::Event);
        let wanted: BTreeMap<_, _> = events.map(|(source, at)| (source.clone(), 0..at.furthest())).collect();
        // An answer is final, so it must not be given from part of the history while the rest lies in an archive.
        let lacks_archive =
            history.lost_records(Kind::Event, stored) > 0 && upstream.has_unnamed_lake().await.unwrap_or(false);
        let (reply, answer) = oneshot::channel();
        std::thread::spawn(move || {
            let read = Records::visit(&settings, profile, &history, &wanted, |source, part, message| {
                ensure!(!reply.is_closed(), "nobody waits for the plays any more");
                self.consider(source, part.generation, message);
                Ok(())
            });
            _ = reply.send(read.and_then(|()| {
                ensure!(
                    !lacks_archive || self.best.values().all(Option::is_some),
                    "a retraction needs records that Kafka has dropped; name this namespace's lake with --lake"
                );
                Ok(self.into_batch())
            }));
        });
        answer.await?
    }

    pub fn consider(&mut self, source: &Source, generation: u32, message: Message) {
        let Filtered::Admitted(record) = self.filter.admit(Kind::Event, message) else { return };
        let Some(play) = record.play() else { return };
        let Some(best) = self.best.get_mut(&play.key.user_id) else { return };
        let rank = (Recency::of(play.key, play.received_ts), generation, message.offset);
        if best.as_ref().is_none_or(|best| best.rank < rank) {
            let Message { offset, kafka_time, value, .. } = message;
            *best = Some(Version { rank, source: source.clone(), offset, kafka_time, value: value.into() });
        }
    }

    pub fn into_batch(self) -> Batch {
        let mut batch = Batch::filtered_by(self.filter.removals.clone());
        for Version { source, offset, kafka_time, value, .. } in self.best.into_values().flatten() {
            let (topic, topic_id, partition) = (source.topic(), source.topic_id.as_str(), source.partition);
            let message = Message { topic, topic_id, partition, offset, kafka_time, key: None, value: &value };
            if let Filtered::Admitted(record) = self.filter.admit(Kind::Event, message)
                && let Some(play) = record.play()
            {
                batch.add_play(play, kafka_time.unwrap_or_else(now_ms) * 1000);
            }
        }
        batch
    }
}
