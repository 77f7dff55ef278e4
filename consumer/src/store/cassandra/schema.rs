//! Creates, upgrades and drops the keyspace and its tables.

use anyhow::{Context, Result};
use scylla::errors::{DbError, ExecutionError, RequestAttemptError};
use scylla::policies::load_balancing::{NodeIdentifier, SingleTargetLoadBalancingPolicy};
use scylla::statement::Statement;
use sparkify_runtime::Namespace;
use sparkify_schemas::ddl::{self, CASSANDRA, CASSANDRA_UPGRADE, MARK, SCHEMA_VERSION};

use super::{Cassandra, PROFILE, Settings};
use crate::store::ownership::{Found, Present};

/// All that a first start would run, for an administrator.
pub fn script(settings: &Settings) -> String {
    let keyspace = settings.namespace.as_str();
    let replicas = format!("'replication_factor': {}", settings.replication.unwrap_or(3));
    let tables: String = CASSANDRA.iter().map(|table| table.statements(keyspace) + "\n").collect();
    format!("{}\n\n{tables}{}\n", create_keyspace(keyspace, &replicas), record_version(keyspace))
}

/// What the first start on tables of the earlier format would run, likewise.
pub fn upgrade_script(namespace: &Namespace) -> String {
    let keyspace = namespace.as_str();
    let added = CASSANDRA.iter().filter(|table| table.since == SCHEMA_VERSION);
    let tables: String = added.map(|table| table.statements(keyspace) + "\n").collect();
    format!("{}\n{tables}{}\n", ddl::fill(CASSANDRA_UPGRADE, keyspace), record_version(keyspace))
}

fn create_keyspace(keyspace: &str, replicas: &str) -> String {
    format!(
        "CREATE KEYSPACE IF NOT EXISTS \"{keyspace}\" WITH replication = {{'class': 'NetworkTopologyStrategy', {replicas}}};"
    )
}

fn record_version(keyspace: &str) -> String {
    format!("INSERT INTO \"{keyspace}\".schema_version (version) VALUES ({SCHEMA_VERSION});")
}

impl Cassandra {
    async fn tables(&self) -> Result<Vec<(String, String)>> {
        let cql = "SELECT table_name, comment FROM system_schema.tables WHERE keyspace_name = ?";
        self.select(cql.into(), (self.keyspace(),)).await
    }

    pub(super) async fn find(&self) -> Result<Found> {
        let mut present = Vec::new();
        for (name, comment) in self.tables().await? {
            let mut columns = Vec::new();
            // This runs every few seconds, and a marked table's columns decide nothing.
            if !comment.contains(MARK) && CASSANDRA.iter().any(|table| table.name == name) {
                let cql = "SELECT column_name FROM system_schema.columns WHERE keyspace_name = ? AND table_name = ?";
                let names = self.select::<(String,)>(cql.into(), (self.keyspace(), &name)).await?;
                columns.extend(names.into_iter().map(|(name,)| name));
            }
            present.push(Present { name, comment, columns });
        }
        let mut found = Found::among(CASSANDRA, PROFILE.tables, &present);
        if found.has("schema_version") {
            let cql = format!("SELECT version FROM {}", self.qualified("schema_version"));
            found.set_version(self.select::<(i32,)>(cql, ()).await?.iter().map(|row| row.0).max())?;
        }
        Ok(found)
    }

    /// Runs no DDL when all is there, so a role that may not create anything works.
    pub(super) async fn create_and_upgrade(&self) -> Result<()> {
        let found = self.find().await?;
        found.refuse_foreign(&self.settings.namespace)?;
        if found.is_ready_for_writes() {
            return Ok(());
        }
        self.make_ready(&found).await.map_err(|error| match error.downcast_ref() {
            Some(ExecutionError::LastAttemptError(RequestAttemptError::DbError(DbError::Unauthorized, cause))) => {
                found.ask_administrator("cassandra", cause).into()
            }
            _ => error,
        })?;
        tracing::info!("{} in keyspace {}", found.describe_changes(), self.keyspace());
        Ok(())
    }

    /// There is no transaction, so the steps are ordered such that the next start finishes what a kill interrupts.
    async fn make_ready(&self, found: &Found) -> Result<()> {
        let keyspace = self.keyspace();
        if found.needs_upgrade() {
            let is_there = |cql: &&str| found.ours.iter().any(|table| cql.contains(&format!(".{} ", table.name)));
            for cql in ddl::fill(CASSANDRA_UPGRADE, keyspace).lines().filter(is_there) {
                self.define(cql.into()).await?;
            }
        }
        if found.has("positions") && found.has_lost_a_table() {
            self.rewind_positions(true).await?;
            if found.has("schema_version") {
                self.expect_repeats().await?;
            }
        }
        let cql = "SELECT keyspace_name FROM system_schema.keyspaces WHERE keyspace_name = ?";
        let makes_keyspace = self.select::<(String,)>(cql.into(), (keyspace,)).await?.is_empty();
        if makes_keyspace {
            self.define(create_keyspace(keyspace, &self.replicas().await?)).await?;
        }
        self.prepared.borrow_mut().clear();
        for table in &found.missing {
            self.define(table.statements(keyspace)).await?;
        }
        self.define(record_version(keyspace)).await?;
        if makes_keyspace {
            let table = self.qualified("schema_version");
            self.define(format!("UPDATE {table} SET made_keyspace = true WHERE version = {SCHEMA_VERSION}")).await?;
        }
        Ok(self.session.refresh_metadata().await?)
    }

    /// Two nodes that create one table at once give it two ids, and lose rows. So every process asks the same node,
    /// which takes its schema changes one at a time.
    async fn define(&self, cql: String) -> Result<()> {
        let cluster = self.session.get_cluster_state();
        let lowest = cluster.get_nodes_info().iter().filter(|node| node.is_connected()).min_by_key(|node| node.host_id);
        let node = NodeIdentifier::Node(lowest.context("no node is connected")?.clone());
        let mut statement = Statement::new(cql);
        statement.set_load_balancing_policy(Some(SingleTargetLoadBalancingPolicy::new(node, None)));
        self.session.query_unpaged(statement, ()).await?;
        self.pulse.beat();
        // The driver waits only after a statement that changed something, and another process may have been first.
        Ok(self.session.await_schema_agreement().await.map(drop)?)
    }

    /// The keyspace stays if an operator made it, or if it holds anything of a user's.
    pub(super) async fn drop_ours(&self) -> Result<()> {
        let (keyspace, found) = (self.keyspace(), self.find().await?);
        let mut is_all_ours = found.has("schema_version") && found.ours.len() == self.tables().await?.len();
        if is_all_ours {
            let cql = format!("SELECT made_keyspace FROM {}", self.qualified("schema_version"));
            is_all_ours = self.select::<(Option<bool>,)>(cql, ()).await?.contains(&(Some(true),));
        }
        for others in ["types", "functions", "aggregates", "views", "indexes"] {
            let cql = format!("SELECT keyspace_name FROM system_schema.{others} WHERE keyspace_name = ?");
            is_all_ours &= self.select::<(String,)>(cql, (keyspace,)).await?.is_empty();
        }
        if is_all_ours {
            return self.define(format!("DROP KEYSPACE \"{keyspace}\"")).await;
        }
        for table in found.ours.iter().rev() {
            self.define(format!("DROP TABLE {}", self.qualified(table.name))).await?;
        }
        Ok(())
    }
}
