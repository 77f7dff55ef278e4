//! Creates, upgrades and drops the tables.

use anyhow::Result;
use sparkify_runtime::{Namespace, Permanent};
use sparkify_schemas::ddl::{
    self, Definition, MARK, POSTGRES, POSTGRES_FUNCTIONS, POSTGRES_PARTITIONS, POSTGRES_UPGRADE, SCHEMA_VERSION,
};
use tokio_postgres::Client;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::Type;

use super::statements::has_code;
use super::{Lock, PROFILE, Postgres, positions};
use crate::store::ownership::{Found, Present};

/// All that a first start would run, for an administrator.
pub fn script(namespace: &Namespace) -> String {
    let objects = creation(POSTGRES.iter(), namespace);
    format!("CREATE SCHEMA IF NOT EXISTS \"{namespace}\";\n\n{objects}\n{}\n", record_version(namespace))
}

/// What the first start on tables of the earlier format would run, likewise. A refusal undoes all of it.
pub fn upgrade_script(namespace: &Namespace) -> String {
    format!("BEGIN;\n\n{}\nCOMMIT;\n", upgrade(namespace))
}

fn upgrade(namespace: &Namespace) -> String {
    let additions = creation(POSTGRES.iter().filter(|table| table.since == SCHEMA_VERSION), namespace);
    format!("{}\n{}\n", fill(POSTGRES_UPGRADE, namespace).replace("{additions}", &additions), record_version(namespace))
}

/// Makes these tables, and the functions.
fn creation<'a>(tables: impl Iterator<Item = &'a Definition>, namespace: &Namespace) -> String {
    let tables: String = tables.map(|table| table.statements(namespace.as_str()) + "\n").collect();
    tables + &fill(POSTGRES_PARTITIONS, namespace)
}

fn fill(template: &str, namespace: &Namespace) -> String {
    let functions = POSTGRES_FUNCTIONS.map(|name| format!("{{ns}}.{name}")).join(", ");
    ddl::fill(&template.replace("{functions}", &functions), namespace.as_str())
}

fn record_version(namespace: &Namespace) -> String {
    format!("INSERT INTO \"{namespace}\".schema_version VALUES ({SCHEMA_VERSION}) ON CONFLICT DO NOTHING;")
}

pub(super) async fn find(client: &Client, namespace: &Namespace) -> Result<Found> {
    let sql = "SELECT relname::text, coalesce(obj_description(c.oid, 'pg_class'), ''),
                      ARRAY(SELECT attname::text FROM pg_attribute WHERE attrelid = c.oid)
               FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE nspname = $1 AND relname = ANY($2)";
    let names: Vec<_> = POSTGRES.iter().map(|table| table.name).collect();
    let rows = client.query_typed(sql, &[(&namespace.as_str(), Type::NAME), (&names, Type::NAME_ARRAY)]).await?;
    let present = rows.iter().map(|row| Present { name: row.get(0), comment: row.get(1), columns: row.get(2) });
    let mut found = Found::among(POSTGRES, PROFILE.tables, &present.collect::<Vec<_>>());
    if found.has("schema_version") {
        let sql = format!("SELECT max(version) FROM \"{namespace}\".schema_version");
        found.set_version(client.query_typed_one(&sql, &[]).await?.try_get(0)?)?;
    }
    Ok(found)
}

/// `None` if there is no such schema.
async fn schema_is_ours(client: &Client, namespace: &Namespace) -> Result<Option<bool>> {
    let sql =
        "SELECT obj_description(oid, 'pg_namespace') IS NOT DISTINCT FROM $2 FROM pg_namespace WHERE nspname = $1";
    let row = client.query_typed_opt(sql, &[(&namespace.as_str(), Type::NAME), (&MARK, Type::TEXT)]).await?;
    Ok(row.map(|row| row.get(0)))
}

impl Postgres {
    pub(super) async fn require_tables(&self) -> Result<Found> {
        let found = find(&self.client, &self.namespace).await?;
        found.require_all(&self.namespace)?;
        Ok(found)
    }

    /// All in one transaction. It runs no DDL when all is there, so a role that may not create anything works.
    pub(super) async fn create_and_upgrade(&mut self) -> Result<()> {
        let namespace = self.namespace.clone();
        if find(&self.client, &namespace).await?.is_ready_for_writes() {
            return Ok(());
        }
        let transaction = self.begin_writing(Lock::Exclusive).await?;
        // Another process may have been first.
        let found = find(transaction.client(), &namespace).await?;
        found.refuse_foreign(&namespace)?;
        if found.is_ready_for_writes() {
            return Ok(());
        }
        let mut sql = String::new();
        if schema_is_ours(transaction.client(), &namespace).await?.is_none() {
            sql += &format!("CREATE SCHEMA \"{namespace}\"; COMMENT ON SCHEMA \"{namespace}\" IS '{MARK}';");
        }
        sql += &creation(found.missing.iter().copied(), &namespace);
        sql += &if found.needs_upgrade() { upgrade(&namespace) } else { record_version(&namespace) };
        transaction.batch_execute(&sql).await.map_err(|error| match anyhow::Error::from(error) {
            error if has_code(&error, &SqlState::INSUFFICIENT_PRIVILEGE) => {
                found.ask_administrator("postgres", &format!("{error:#}")).into()
            }
            // The upgrade's own refusals.
            error if has_code(&error, &SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE) => {
                Permanent(format!("{error:#}")).into()
            }
            error => error,
        })?;
        if found.has_lost_a_table() {
            positions::rewind(&transaction, &namespace).await?;
        }
        transaction.commit().await?;
        tracing::info!("{} in schema {namespace}", found.describe_changes());
        Ok(())
    }

    /// Never cascades: a user's view on our tables stops it, and a user's table keeps the schema.
    pub(super) async fn drop_ours(&mut self) -> Result<()> {
        let namespace = &self.namespace.clone();
        let found = find(&self.client, namespace).await?;
        let tables: Vec<_> = found.ours.iter().map(|table| format!("\"{namespace}\".{}", table.name)).collect();
        if !tables.is_empty() {
            // In a transaction, so that it neither waits for ever on a reader nor happens after we were killed.
            let transaction = self.begin_writing(Lock::Exclusive).await?;
            transaction.batch_execute(&format!("DROP TABLE {}", tables.join(", "))).await?;
            transaction.batch_execute(&fill("DROP FUNCTION IF EXISTS {functions}", namespace)).await?;
            transaction.commit().await?;
        }
        if schema_is_ours(&self.client, namespace).await? == Some(true) {
            match self.client.batch_execute(&format!("DROP SCHEMA \"{namespace}\"")).await {
                Err(error) if error.code() == Some(&SqlState::DEPENDENT_OBJECTS_STILL_EXIST) => {}
                outcome => outcome?,
            }
        }
        Ok(())
    }
}
