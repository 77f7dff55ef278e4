//! The removals that this process knows: the topic's, and any that it has met in a store.
//!
//! Those that the topic lacks are put back there. So they outlive Kafka, and reach a store that is new or restored.

use std::sync::{Arc, Mutex, MutexGuard};

use anyhow::Result;
use hashbrown::HashSet;
use sparkify_runtime::{Cluster, RemovalNote, RemovalsTopic, TopicState};
use sparkify_schemas::{Kind, Order, Removal, Removals};

use crate::clock::now_ms;

/// Their ids, at 21 bytes each, fit in a Kafka record with room for a long cut.
const MOST_USERS_IN_ONE: usize = 35_000;

/// The removals at one moment. The topic had them all.
#[derive(Clone, Default)]
pub struct Known {
    pub removals: Arc<Removals>,
    topic: Option<TopicState>,
}

impl Known {
    #[cfg(test)]
    pub fn of(removals: Arc<Removals>) -> Known {
        Known { removals, topic: None }
    }

    /// Whether the topic has grown since. It takes one request, and blocks.
    pub fn is_outgrown(&self, cluster: &Cluster) -> Result<bool> {
        match &self.topic {
            Some(topic) => Ok(cluster.end_of_first_partition(&topic.name)? != topic.offsets[0].end),
            None => self.is_outdated(cluster),
        }
    }

    /// Whether the topic has changed in any way. Blocks.
    pub fn is_outdated(&self, cluster: &Cluster) -> Result<bool> {
        Ok(RemovalsTopic::state(cluster)? != self.topic)
    }
}

#[derive(Default)]
pub struct Register(Mutex<Known>);

impl Register {
    /// All the removals, with those `met` in a store. The topic is read only if something is new. Blocks.
    pub fn refresh(&self, cluster: &Cluster, met: Vec<Removal>) -> Result<Known> {
        let mut known = self.known();
        let has_news = met.iter().any(|removal| !known.removals.has(&removal.id));
        if !has_news && !known.is_outdated(cluster)? {
            return Ok(known.clone());
        }
        let ours = [known.removals.list(), &met].concat();
        loop {
            let state = RemovalsTopic::state(cluster)?;
            let RemovalsTopic { issued, mut announced } = RemovalsTopic::read(cluster, state.as_ref())?;
            let on_topic: HashSet<_> = issued.iter().map(|removal| removal.id.clone()).collect();
            let removals = Removals::new([&ours[..], &issued].concat());
            let mut due: Vec<_> = removals.list().iter().filter(|it| !on_topic.contains(&it.id)).cloned().collect();
            announced.retain(|removal| !removals.has(&removal.id));
            if due.is_empty() && announced.is_empty() {
                *known = Known { removals: removals.into(), topic: state };
                return Ok(known.clone());
            }
            if !due.is_empty() {
                tracing::warn!("putting back {} removals that their topic has lost", due.len());
            }
            let events = cluster.topic(&cluster.settings().namespace.topic(Kind::Event))?;
            let ends = events.map(|topic| (topic.id, topic.offsets.iter().map(|held| held.end).collect()));
            due.extend(announced.into_iter().map(|it| Removal { cut: ends.iter().cloned().collect(), ..it }));
            RemovalsTopic::append(cluster, &due.into_iter().map(RemovalNote::Issued).collect::<Vec<_>>())?;
        }
    }

    /// Makes the orders stand, later than all that are known. Returns the ids of their removals. Blocks.
    pub fn issue(&self, cluster: &Cluster, orders: Vec<Order>) -> Result<Vec<String>> {
        let latest = self.refresh(cluster, Vec::new())?.removals.list().last().map_or(0, |last| last.issued_ms);
        let (mut ids, mut notes) = (Vec::new(), Vec::new());
        for (issued_ms, order) in (now_ms().max(latest + 1)..).zip(orders.into_iter().flat_map(split)) {
            let mut random = [0; 6];
            openssl::rand::rand_bytes(&mut random)?;
            let id: String = random.iter().map(|byte| format!("{byte:02x}")).collect();
            ids.push(id.clone());
            notes.push(RemovalNote::Announced(Removal { id, issued_ms, order, cut: Default::default() }));
        }
        RemovalsTopic::append(cluster, &notes)?;
        self.refresh(cluster, Vec::new())?;
        Ok(ids)
    }

    /// Those that were known at the last refresh.
    pub fn removals(&self) -> Arc<Removals> {
        self.known().removals.clone()
    }

    fn known(&self) -> MutexGuard<'_, Known> {
        self.0.lock().expect("no holder panics")
    }
}

fn split(order: Order) -> Vec<Order> {
    match order {
        Order::Forget { users } => {
            users.chunks(MOST_USERS_IN_ONE).map(|it| Order::Forget { users: it.into() }).collect()
        }
        Order::Lift { users } => users.chunks(MOST_USERS_IN_ONE).map(|it| Order::Lift { users: it.into() }).collect(),
        Order::Retract { .. } | Order::Retain { .. } => vec![order],
    }
}
