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
use sparkify_schemas::tables::{self};
use sparkify_schemas::{Kind, Table, Value};

pub use self::connect::{Options, Settings};
pub use self::schema::script;
use self::values::Stamped;
use crate::store::batch::Batch;
use crate::store::contract::{Mend, Profile, Quality, Sink, Visit, Written};
use crate::store::position::{Advance, Positions};

pub const PROFILE: Profile = Profile {
    name: "cassandra",
    kinds: &[Kind::Event],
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
    prepared: std::cell::RefCell<hashbrown::HashMap<String, PreparedStatement>>,
}

impl Cassandra {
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
impl Sink for Cassandra {
    async fn prepare(&mut self) -> Result<()> {
        self.create_missing().await?;
        self.warn_of_few_replicas();
        Ok(())
    }

    async fn positions(&mut self) -> Result<Positions> {
        self.find().await?.require_all(&self.settings.namespace)?;
        self.read_positions().await
    }

    async fn write(&mut self, mut batch: Batch, advances: &[Advance]) -> Result<Written> {
        let written = self.write_plays(&mut batch).await?;
        self.advance(advances).await?;
        Ok(written)
    }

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
        let &Mend { table, as_of, .. } = mend;
        // DELETE takes its timestamp before the key, so it goes in the text.
        let key = table.names()[..table.key_len].join(" = ? AND ");
        let cql = format!("DELETE FROM {} USING TIMESTAMP {as_of} WHERE {key} = ?", self.qualified(table.name));
        self.each(self.statement(cql).await?, &mend.delete, as_of).await?;
        self.each(self.insert(table).await?, &mend.put, as_of).await
    }

    async fn clear(&mut self) -> Result<()> {
        // Positions go first: if this is cut short, they claim nothing that is gone.
        self.rewind_positions().await?;
        for table in PROFILE.tables.iter().map(|layout| layout.name).chain(["positions"]) {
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
