//! Gives up on a call to the store that hangs, since a connection can do that without ever failing.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use prometheus::IntGauge;
use tokio::time::timeout;

use crate::store::contract::{Moved, Pulse};

const USUAL_PATIENCE: Duration = Duration::from_secs(20);
const LEAST_PATIENCE: Duration = Duration::from_secs(2);
const MOST_PATIENCE: Duration = Duration::from_secs(600);

pub struct Watchdog {
    /// Names the store in errors.
    store: String,
    store_up: IntGauge,
    usual: Duration,
    /// How long the pulse may be still. It doubles after each timeout, so that one very slow step gets through.
    patience: Duration,
    pub pulse: Pulse,
}

impl Watchdog {
    pub fn new(store: String, store_up: IntGauge, give_up_after: Option<Duration>) -> Watchdog {
        let usual = give_up_after.unwrap_or(USUAL_PATIENCE).clamp(LEAST_PATIENCE, USUAL_PATIENCE);
        Watchdog { store, store_up, usual, patience: usual, pulse: Pulse::default() }
    }

    /// Every call to the store goes through here.
    pub async fn watch<T>(&mut self, call: impl Future<Output = Result<T>>) -> Result<T> {
        let mut call = std::pin::pin!(call);
        // A beat of an earlier call must not count for this one.
        _ = self.pulse.has_beaten();
        let outcome = loop {
            match timeout(self.patience, &mut call).await {
                Ok(outcome) => break outcome,
                Err(_) if self.pulse.has_beaten() => {}
                Err(_) => {
                    let error = anyhow!("no answer in {:?}", self.patience);
                    self.patience = MOST_PATIENCE.min(self.patience * 2);
                    break Err(error);
                }
            }
        };
        if outcome.as_ref().is_err_and(|error| !error.is::<Moved>()) {
            self.store_up.set(0);
        }
        outcome.with_context(|| self.store.clone())
    }

    /// After a write that succeeded in this time. The next may be as slow.
    pub fn relax(&mut self, took: Duration) {
        self.patience = self.patience.min(2 * took).max(self.usual);
    }
}
