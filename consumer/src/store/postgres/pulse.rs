//! Tells a slow statement from a hung one, by asking the server on a second connection what the first is doing.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicI32, Ordering};
use std::time::Duration;

use anyhow::Result;
use tokio::time::sleep;
use tokio_postgres::types::Type;

use super::Settings;
use crate::store::contract::Pulse;

/// Nearly every call is over sooner, and needs no second connection.
const LOOK_EVERY: Duration = Duration::from_secs(1);

/// A backend that waits for us, for a lock or for a standby is not getting on, unless it has only just begun to.
const IS_AT_WORK: &str = "
    SELECT FROM pg_stat_activity
    WHERE pid = $1 AND (
        state_change > clock_timestamp() - interval '1 second'
        OR state = 'active' AND coalesce(wait_event_type NOT IN ('Client', 'Lock') AND wait_event <> 'SyncRep', true)
    )";

#[derive(Clone)]
pub struct Observer {
    settings: Settings,
    /// The process id of the backend that runs our transaction. Behind a pooler, each transaction may have another.
    backend: Arc<AtomicI32>,
    pub pulse: Pulse,
}

impl Observer {
    pub fn new(settings: &Settings) -> Observer {
        Observer { settings: settings.clone(), backend: Arc::default(), pulse: Pulse::default() }
    }

    pub fn follow(&self, backend: i32) {
        self.backend.store(backend, Ordering::Relaxed);
    }

    /// Beats the pulse while the server works on `call`.
    pub async fn during<T>(self, call: impl Future<Output = T>) -> T {
        let observe = async {
            loop {
                sleep(LOOK_EVERY).await;
                let Err(error) = self.look_again_and_again().await;
                tracing::debug!("cannot see whether Postgres is at work: {error:#}");
            }
        };
        tokio::select! {
            outcome = call => outcome,
            never = observe => never,
        }
    }

    async fn look_again_and_again(&self) -> Result<Infallible> {
        let second = self.settings.connect().await?;
        loop {
            let backend = self.backend.load(Ordering::Relaxed);
            if second.client.query_typed_opt(IS_AT_WORK, &[(&backend, Type::INT4)]).await?.is_some() {
                self.pulse.beat();
            }
            sleep(LOOK_EVERY / 2).await;
        }
    }
}
