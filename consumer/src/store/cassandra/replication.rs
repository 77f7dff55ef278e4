//! How many replicas a new keyspace gets, and a warning for one that has too few.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Once;

use anyhow::{Context, Result, bail};
use scylla::cluster::metadata::Strategy;
use sparkify_runtime::Permanent;

use super::Cassandra;

/// With this many replicas, a quorum is left when one node fails.
const SAFE_REPLICAS: usize = 3;

impl Cassandra {
    /// The `replication` entries of a new keyspace. It fails for now while nodes that would hold replicas have yet to
    /// join, since the keyspace would never get those replicas.
    pub(super) async fn replicas(&self) -> Result<String> {
        // This counts the nodes that have joined and are down, too.
        let mut nodes_by_centre = BTreeMap::<String, usize>::new();
        for node in self.session.get_cluster_state().get_nodes_info() {
            *nodes_by_centre.entry(node.datacenter.clone().context("a node has no data centre")?).or_default() += 1;
        }
        let asked = self.settings.replication.map(usize::from);
        let wanted = asked.unwrap_or(SAFE_REPLICAS);
        if nodes_by_centre.values().any(|&nodes| nodes < wanted) {
            self.require_all_joined().await?;
        }

        let mut entries = Vec::new();
        for (centre, nodes) in nodes_by_centre {
            if asked.is_some() && wanted > nodes {
                bail!(Permanent(format!("--cassandra-replication is {wanted}, but {centre} has {nodes} nodes")));
            }
            entries.push(format!("'{}': {}", centre.replace('\'', "''"), wanted.min(nodes)));
        }
        Ok(entries.join(", "))
    }

    /// A node knows only the peers that it has met. The contact points and its seeds tell of the others.
    async fn require_all_joined(&self) -> Result<()> {
        let cluster = self.session.get_cluster_state();
        let joined: BTreeSet<_> = cluster.get_nodes_info().iter().map(|node| node.host_id).collect();
        // Two contact points that answer as the same node count once.
        let answers = self.settings.routes().await?.answers().await;
        let answering: BTreeSet<_> = answers.iter().map(|answer| answer.host_id).collect();
        let silent = self.settings.contact_points.len() - answers.len();

        let contacted = (answering.len() + silent).max(answering.union(&joined).count());
        for (expected, source) in [(contacted, "--cassandra"), (self.seeds().await.unwrap_or(0), "its list of seeds")] {
            if expected > joined.len() {
                bail!(
                    "the cluster seems to be starting: by {source} it has {expected} nodes, of which {} joined so far \
                     (to go on with fewer replicas, set --cassandra-replication)",
                    joined.len()
                );
            }
        }
        Ok(())
    }

    /// The number of seeds, unless the server or our role does not let us read its settings.
    async fn seeds(&self) -> Option<usize> {
        let cql = "SELECT value FROM system_views.settings WHERE name = 'seed_provider.parameters'";
        let rows = self.session.query_unpaged(cql, ()).await.ok()?.into_rows_result().ok()?;
        let (parameters,) = rows.single_row::<(String,)>().ok()?;
        Some(count_seeds(&parameters))
    }

    pub(super) fn warn_of_few_replicas(&self) {
        // The worker comes here again after every outage and rebalance.
        static WARNED: Once = Once::new();
        let (cluster, keyspace) = (self.session.get_cluster_state(), self.settings.namespace.as_str());
        let fewest = match cluster.get_keyspace(keyspace).map(|keyspace| &keyspace.strategy) {
            Some(Strategy::SimpleStrategy { replication_factor }) => Some(*replication_factor),
            Some(Strategy::NetworkTopologyStrategy { datacenter_repfactors }) => {
                datacenter_repfactors.values().copied().filter(|&replicas| replicas > 0).min()
            }
            _ => None,
        };
        if let Some(replicas) = fewest.filter(|&replicas| replicas < SAFE_REPLICAS) {
            let advice =
                "so losing a node stops it or loses rows; ALTER KEYSPACE and `nodetool repair --full` add replicas";
            WARNED.call_once(|| tracing::warn!("keyspace {keyspace} has fewer than 3 replicas ({replicas}), {advice}"));
        }
    }
}

/// `parameters` reads `{seeds=a,b, other=…}` or `{"seeds":"a,b","other":…}`, depending on the server's version.
fn count_seeds(parameters: &str) -> usize {
    let Some((_, after_key)) = parameters.split_once("seeds") else { return 0 };
    let items = after_key.trim_start_matches(['"', ':', '=', ' ']).split(['"', '}']).next().unwrap_or_default();
    let seeds = items.split(',').map(str::trim).take_while(|item| !item.contains('='));
    seeds.filter(|seed| !seed.is_empty()).collect::<BTreeSet<_>>().len()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn seeds_are_counted_in_either_form() {
        for (parameters, count) in [
            ("{seeds=10.0.0.1:7000}", 1),
            ("{seeds=a, b,c,a,, resolve_multiple_ip_addresses_per_dns_record=true}", 3),
            (r#"{"other":"x,y","seeds":"[::1]:7000,b","more":"z"}"#, 2),
            ("{}", 0),
        ] {
            assert_eq!(count_seeds(parameters), count, "{parameters}");
        }
    }
}
