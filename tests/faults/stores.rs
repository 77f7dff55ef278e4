//! What the faults need to know of each store. A new store is added here, and meets them all.

use sparkify_tests::{Pipeline, Store, block_on, eventually};

use crate::lab::Service;

pub struct Sink {
    pub store: Store,
    /// As `--sink` and its group have it.
    pub name: &'static str,
    pub topics: &'static [&'static str],
    /// The server without which it cannot take rows.
    pub service: Option<Service>,
    /// Removes it whole, as an operator might by mistake.
    pub destroy: fn(&Pipeline),
}

pub const SINKS: &[Sink] = &[
    Sink {
        store: Store::Postgres,
        name: "postgres",
        topics: &["events", "songs"],
        service: Some(Service::Postgres),
        destroy: |pipeline| execute_beside_writers(pipeline, "DROP SCHEMA {ns} CASCADE"),
    },
    Sink {
        store: Store::Cassandra,
        name: "cassandra",
        topics: &["events"],
        service: Some(Service::Cassandra),
        destroy: |pipeline| pipeline.cassandra().execute("DROP KEYSPACE {ns}"),
    },
    Sink {
        store: Store::Lake,
        name: "lake",
        topics: &["events", "songs"],
        service: Some(Service::S3),
        destroy: |pipeline| pipeline.lake().delete_folder(""),
    },
];

/// DDL locks tables in its own order, so Postgres may end it as the victim of a deadlock.
pub fn execute_beside_writers(pipeline: &Pipeline, sql: &str) {
    let (postgres, sql) = (pipeline.postgres(), sql.replace("{ns}", &pipeline.namespace));
    eventually(&sql, || block_on(postgres.client.batch_execute(&sql)).map_err(|error| format!("{error:?}")));
}
