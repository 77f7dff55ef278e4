//! Sums up the rows that a run has left, so that two runs can be proved to have done the same job.

use std::hash::{DefaultHasher, Hash, Hasher};

use anyhow::Result;
use sparkify_tests::{Cassandra, Lake, Postgres, Store, Table};

use crate::rig::Namespace;
use crate::sides::Stores;

/// For each table, the number of rows and a digest that does not depend on their order.
pub type Fingerprint = Vec<(&'static str, String)>;

pub fn fingerprint(namespace: &Namespace, stores: Stores) -> Result<Fingerprint> {
    let mut fingerprint = Fingerprint::new();
    if let Some(lake) = stores.lake(namespace)? {
        // The peer keeps no archive.
        let tables = Store::Lake.tables().iter().filter(|&&table| table != Table::Archive);
        fingerprint.extend(tables.map(|&table| (table.name(), in_lake(&lake, table))));
    }
    if matches!(stores, Stores::Both | Stores::Postgres) {
        let postgres = namespace.rig.postgres(&namespace.name);
        fingerprint.extend(Store::Postgres.tables().iter().map(|&table| (table.name(), in_postgres(&postgres, table))));
    }
    if matches!(stores, Stores::Both | Stores::Cassandra) {
        let cassandra = namespace.rig.cassandra(&namespace.name);
        // The peers write the three query tables alone.
        for &table in Store::Cassandra.tables().iter().filter(|&&table| table != Table::UserSessions) {
            fingerprint.push((table.name(), in_cassandra(&cassandra, table)?));
        }
    }
    Ok(fingerprint)
}

fn in_lake(lake: &Lake, table: Table) -> String {
    let is_staging = matches!(table, Table::StagingEvents | Table::StagingSongs);
    let place = if is_staging { ", kafka_partition, kafka_offset" } else { "" };
    let digest = format!("count(*), sum(hash(ROW({}{place})::text))::text", table.columns());
    lake.query(&format!("SELECT {digest} FROM {{{}}}", table.name()))[0].to_string()
}

fn in_postgres(postgres: &Postgres, table: Table) -> String {
    // The peers keep no locations, and any of an artist's names.
    let columns = if table == Table::Artists { "artist_id" } else { table.columns() };
    let digest = format!("count(*) || ' ' || sum(hashtextextended(ROW({columns})::text, 0))");
    postgres.query(&format!("SELECT {digest} FROM {{ns}}.{}", table.name()))[0][0].to_string()
}

fn in_cassandra(cassandra: &Cassandra, table: Table) -> Result<String> {
    let (mut count, mut sum) = (0, 0_u64);
    let add = |row: serde_json::Value| {
        let mut hasher = DefaultHasher::new();
        row.hash(&mut hasher);
        (count, sum) = (count + 1, sum.wrapping_add(hasher.finish()));
    };
    let cql = format!("SELECT {} FROM {{ns}}.{}", table.columns(), table.name());
    cassandra.visit(&cql, add).map_err(anyhow::Error::msg)?;
    Ok(format!("{count} {sum}"))
}
