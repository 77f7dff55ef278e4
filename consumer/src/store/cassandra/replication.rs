//! How many replicas a new keyspace gets.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail};
use sparkify_runtime::Permanent;

use super::Cassandra;

impl Cassandra {
    /// The `replication` entries of a new keyspace.
    pub(super) async fn replicas(&self) -> Result<String> {
        let mut nodes_by_centre = BTreeMap::<String, u16>::new();
        for node in self.session.get_cluster_state().get_nodes_info() {
            *nodes_by_centre.entry(node.datacenter.clone().context("a node has no data centre")?).or_default() += 1;
        }
        let mut entries = Vec::new();
        for (centre, nodes) in nodes_by_centre {
            let replicas = self.settings.replication.unwrap_or(nodes.min(3));
            if replicas > nodes {
                bail!(Permanent(format!("--cassandra-replication is {replicas}, but {centre} has {nodes} nodes")));
            }
            entries.push(format!("'{}': {replicas}", centre.replace('\'', "''")));
        }
        Ok(entries.join(", "))
    }
}
