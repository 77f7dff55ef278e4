//! Keeps forgotten users' events off Kafka, which cannot erase them. The stores do not rely on this.

use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

use anyhow::Result;
use sparkify_runtime::{Cluster, RemovalsTopic, TopicState, is_permanent};
use sparkify_schemas::Removals;

use crate::load::{Outgoing, Rank};

const LOOK_EVERY: Duration = Duration::from_secs(1);

pub struct Forgotten {
    removals: Removals,
    updates: Receiver<Removals>,
}

impl Forgotten {
    /// Reads the removals, and then follows them on a thread of its own. A principal that may not read them knows none.
    pub fn watch(cluster: &Cluster) -> Result<Forgotten> {
        let (publish, updates) = mpsc::channel();
        let mut seen = None;
        match look(cluster, &mut seen, &publish) {
            Err(error) if is_permanent(&error) => {
                tracing::warn!("forgotten users' events are sent too, though no store takes them: {error:#}");
            }
            Err(error) => return Err(error),
            Ok(()) => {
                let settings = cluster.settings().clone();
                std::thread::spawn(move || {
                    // Most replays have ended by then, and need no second client.
                    std::thread::sleep(LOOK_EVERY);
                    let Ok(cluster) = Cluster::new(&settings) else { return };
                    loop {
                        // Sending reports an outage.
                        _ = look(&cluster, &mut seen, &publish);
                        std::thread::sleep(LOOK_EVERY);
                    }
                });
            }
        }
        Ok(Forgotten { removals: Removals::default(), updates })
    }

    pub fn removals(&mut self) -> &Removals {
        if let Some(removals) = self.updates.try_iter().last() {
            self.removals = removals;
        }
        &self.removals
    }

    pub fn covers(&mut self, record: &Outgoing) -> Result<bool> {
        let removals = self.removals();
        let user = match record.rank {
            _ if removals.list().is_empty() => None,
            Rank::SONG => None,
            Rank::DEAD_LETTER => record.dead_letter()?.user(),
            _ => str::from_utf8(record.key).ok().and_then(|key| key.parse().ok()),
        };
        Ok(user.is_some_and(|user| removals.is_forgotten(user)))
    }
}

/// A topic that is deleted lifts nothing, and the consumers soon fill it again.
fn look(cluster: &Cluster, seen: &mut Option<TopicState>, publish: &Sender<Removals>) -> Result<()> {
    let state = RemovalsTopic::state(cluster)?.filter(|topic| !topic.offsets[0].is_empty());
    if state.is_some() && state != *seen {
        _ = publish.send(RemovalsTopic::read(cluster, state.as_ref())?.into_removals());
        *seen = state;
    }
    Ok(())
}
