//! `consumer forget`, `retract`, `retain` and `removals`. The first three only record a removal; workers carry it out.

mod count;
pub mod forget;
pub mod list;
pub mod retain;
pub mod retract;
mod user_file;

use std::sync::Arc;

use anyhow::{Context, Result};
use sparkify_runtime::{Cluster, grouped};
use sparkify_schemas::{Kind, Order, Removals, Value};
use tokio::time::timeout;

use crate::cli::output::print;
use crate::ingest::Upstream;
use crate::store::contract::{NoTables, Progress};
use crate::store::{ANSWER_WITHIN, Store};

/// What there is to know before a removal is listed or added.
struct Standing<'s> {
    removals: Arc<Removals>,
    stores: Vec<Reached<'s>>,
    has_topics: bool,
    unnamed_lake: Option<&'static str>,
}

struct Reached<'s> {
    store: &'s Store,
    /// `None` if the store has no tables yet.
    progress: Result<Option<Progress>>,
}

impl<'s> Standing<'s> {
    /// A store that is down does not keep a removal from being issued.
    async fn gather(upstream: &Upstream, stores: &'s [Store]) -> Result<Standing<'s>> {
        let cluster = &upstream.cluster;
        let has_topics = cluster.topic(&cluster.settings().namespace.topic(Kind::Event))?.is_some();
        let reach = async |store: &'s Store| {
            let met = store.with(async |it| timeout(ANSWER_WITHIN, upstream.meet(it)).await.context("no answer")?);
            let progress = match met.await {
                Err(error) if error.is::<NoTables>() => Ok(None),
                progress => progress.map(Some),
            };
            Reached { store, progress }
        };
        let stores = futures::future::join_all(stores.iter().map(reach)).await;
        let removals = upstream.removals(Vec::new()).await?.removals;
        Ok(Standing { removals, stores, has_topics, unnamed_lake: upstream.describe_unnamed_lake().await })
    }

    /// What may mean that the command is aimed at the wrong place.
    fn warn(&self, cluster: &Cluster) -> Result<()> {
        for error in self.stores.iter().filter_map(|reached| reached.progress.as_ref().err()) {
            tracing::warn!("{error:#}; it gets the removal when it is back");
        }
        if let Some(lake) = self.unnamed_lake {
            print(&format!("Not counted, though removals reach it too: {lake}."))?;
        }
        match self.has_topics {
            true => Ok(()),
            false => {
                print(&format!("Namespace {} has no topics yet; check --namespace.", cluster.settings().namespace))
            }
        }
    }
}

fn issue(upstream: &Upstream, orders: Vec<Order>) -> Result<()> {
    let ids = upstream.register.issue(&upstream.cluster, orders)?;
    print(&format!(
        "Recorded as {}. Running consumers carry it out, or run `consumer --until-caught-up`; `consumer removals` \
         shows the progress.",
        ids.join(", ")
    ))
}

/// As in `user 10`, or `1,000 users (1, 2, 3, …)`.
fn name_users(users: &[i64]) -> String {
    const MOST_NAMED: usize = 10;
    let named = users.iter().take(MOST_NAMED).map(i64::to_string).collect::<Vec<_>>().join(", ");
    match users.len() {
        1 => format!("user {named}"),
        ..=MOST_NAMED => format!("users {named}"),
        count => format!("{} users ({named}, …)", grouped(count as u64)),
    }
}

fn name_time(ts: i64) -> String {
    let time = Value::instant(ts).to_json();
    time.as_str().map_or_else(|| time.to_string(), Into::into)
}
