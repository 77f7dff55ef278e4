//! The query tables. Rows are written blind, ordered by their records' stamps, and the position follows them.

mod connect;
mod packing;
mod plays;
mod positions;
mod questions;
mod replication;
mod routes;
mod schema;
mod values;

use anyhow::Result;
use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt, stream};
use scylla::client::session::Session;
use scylla::deserialize::row::DeserializeRow;
use scylla::serialize::row::SerializeRow;
use scylla::statement::prepared::PreparedStatement;
use scylla::value::Row;
use sparkify_schemas::{Table, Value, tables};

pub use self::connect::{Options, Settings};
pub use self::schema::{script, upgrade_script};
use self::values::Stamped;
use crate::store::batch::Batch;
use crate::store::contract::{Admin, Auditor, Mend, Profile, Progress, Pulse, Tracked, Visit, Writer, Written};
use crate::store::position::{Advance, Extents};
use crate::store::quality::Quality;

pub const PROFILE: Profile = Profile {
    name: "cassandra",
    tables: &[tables::SESSION_LIBRARY, tables::USER_SESSION_LIBRARY, tables::SONG_LISTENERS],
    batch_bytes: 12 << 20,
    has_sole_writer: false,
    prefers_whole_sessions: true,
};

/// Requests under way at once.
const IN_FLIGHT: usize = 32;

pub struct Cassandra {
    session: Session,
    settings: Settings,
    /// Beats with each answer.
    pulse: Pulse,
    prepared: std::cell::RefCell<hashbrown::HashMap<String, PreparedStatement>>,
}

impl Cassandra {
    fn new(session: Session, settings: &Settings) -> Cassandra {
        Cassandra { session, settings: settings.clone(), pulse: Pulse::default(), prepared: Default::default() }
    }

    fn keyspace(&self) -> &str {
        self.settings.namespace.as_str()
    }

    fn qualified(&self, table: &str) -> String {
        format!("\"{}\".{table}", self.keyspace())
    }

    /// Every statement of ours may safely run twice.
    async fn statement(&self, cql: String) -> Result<PreparedStatement> {
        if let Some(statement) = self.prepared.borrow().get(&cql) {
            return Ok(statement.clone());
        }
        let mut statement = self.session.prepare(cql.as_str()).await?;
        statement.set_is_idempotent(true);
        self.prepared.borrow_mut().insert(cql, statement.clone());
        Ok(statement)
    }

    async fn select<R>(&self, cql: String, values: impl SerializeRow) -> Result<Vec<R>>
    where
        R: for<'frame, 'metadata> DeserializeRow<'frame, 'metadata> + 'static,
    {
        let pages = self.session.execute_iter(self.statement(cql).await?, values).await?;
        self.pulse.beat();
        Ok(pages.rows_stream()?.try_collect().await?)
    }

    async fn insert(&self, table: &Table) -> Result<PreparedStatement> {
        let (columns, marks) = (table.names().join(", "), vec!["?"; table.columns.len()].join(", "));
        let name = self.qualified(table.name);
        self.statement(format!("INSERT INTO {name} ({columns}) VALUES ({marks}) USING TIMESTAMP ?")).await
    }

    async fn each(&self, statement: PreparedStatement, rows: &[Vec<Value<'_>>], stamp: i64) -> Result<()> {
        let requests = stream::iter(rows).map(|row| self.session.execute_unpaged(&statement, Stamped { row, stamp }));
        Ok(requests.buffer_unordered(IN_FLIGHT).try_for_each(async |_| Ok(())).await?)
    }
}

#[async_trait(?Send)]
impl Tracked for Cassandra {
    async fn progress(&mut self) -> Result<Progress> {
        let found = self.find().await?;
        found.require_all(&self.settings.namespace)?;
        Ok(Progress { positions: self.read_positions(&found).await?, settled: None })
    }
}

#[async_trait(?Send)]
impl Writer for Cassandra {
    async fn prepare(&mut self, _: &Extents) -> Result<()> {
        self.create_and_upgrade().await?;
        self.warn_of_few_replicas();
        Ok(())
    }

    async fn write(&mut self, mut batch: Batch, advances: &[Advance]) -> Result<Written> {
        let written = self.write_plays(&mut batch).await?;
        self.advance(advances).await?;
        Ok(written)
    }

    async fn upkeep(&mut self, _: bool) -> Result<Written> {
        Ok(Written::default())
    }

    fn pulse(&self) -> Pulse {
        self.pulse.clone()
    }
}

#[async_trait(?Send)]
impl Auditor for Cassandra {
    async fn scan(&mut self, table: &'static Table, visit: &mut Visit<'_>) -> Result<()> {
        let cql = format!("SELECT {} FROM {}", table.names().join(", "), self.qualified(table.name));
        let mut rows = self.session.execute_iter(self.statement(cql).await?, ()).await?.rows_stream::<Row>()?;
        while let Some(row) = rows.try_next().await? {
            visit(&values::of_row(&row)?)?;
        }
        Ok(())
    }

    async fn quality(&mut self) -> Result<Option<Quality>> {
        Ok(None)
    }

    async fn mend(&mut self, mend: &Mend<'_>) -> Result<()> {
        self.find().await?.require_upgraded()?;
        let (table, stamp) = (mend.table, self.reserve_stamp(mend.positions).await?);
        // DELETE takes its timestamp before the key, so it goes in the text.
        let key = table.names()[..table.key_len].join(" = ? AND ");
        let cql = format!("DELETE FROM {} USING TIMESTAMP {stamp} WHERE {key} = ?", self.qualified(table.name));
        self.each(self.statement(cql).await?, &mend.delete, stamp).await?;
        self.each(self.insert(table).await?, &mend.put, stamp).await
    }
}

#[async_trait(?Send)]
impl Admin for Cassandra {
    async fn clear(&mut self) -> Result<()> {
        // Positions go first: if this is cut short, they claim nothing that is gone.
        self.rewind_positions().await?;
        for table in PROFILE.tables.iter().map(|table| table.name).chain(["positions"]) {
            self.session.query_unpaged(format!("TRUNCATE {}", self.qualified(table)), ()).await?;
        }
        Ok(())
    }

    async fn inventory(&mut self) -> Result<Vec<String>> {
        Ok(self.find().await?.ours.iter().map(|table| format!("table {}.{}", self.keyspace(), table.name)).collect())
    }

    async fn destroy(&mut self) -> Result<()> {
        self.drop_ours().await
    }
}
