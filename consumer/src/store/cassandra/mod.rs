//! The query tables. Rows are written blind, ordered by their records' stamps, and the position follows them.
//!
//! [`rules`] states how the listeners follow corrections, [`removals`] how rows are taken out, and [`upgrade`] how an
//! earlier release's tables are taken over.

mod connect;
mod erase;
mod expiry;
mod mend;
mod notes;
mod packing;
mod plays;
mod positions;
mod questions;
mod removals;
mod renames;
mod replication;
mod revise;
mod routes;
mod rules;
mod schema;
mod sending;
mod stored;
mod upgrade;
mod users;
mod values;

use anyhow::Result;
use async_trait::async_trait;
use futures::TryStreamExt;
use scylla::client::pager::TypedRowStream;
use scylla::client::session::Session;
use scylla::deserialize::row::DeserializeRow;
use scylla::serialize::row::SerializeRow;
use scylla::statement::prepared::PreparedStatement;
use scylla::value::Row;
use sparkify_schemas::{Table, tables};

pub use self::connect::{Options, Settings};
use self::plays::Writing;
use self::removals::Terms;
pub use self::schema::{script, upgrade_script};
use self::users::Users;
use crate::clock::now_ms;
use crate::store::batch::Batch;
use crate::store::contract::{Admin, Auditor, Mend, Profile, Progress, Pulse, Tracked, Visit, Writer, Written};
use crate::store::position::{Advance, Extents};
use crate::store::quality::Quality;

pub const PROFILE: Profile = Profile {
    name: "cassandra",
    tables: &[tables::SESSION_LIBRARY, tables::SONG_LISTENERS, tables::USER_SESSION_LIBRARY, tables::USER_SESSIONS],
    batch_bytes: 8 << 20,
    has_sole_writer: false,
    prefers_whole_sessions: true,
    takes_removed_plays: true,
};

/// Requests under way at once.
const IN_FLIGHT: usize = 32;

pub struct Cassandra {
    session: Session,
    settings: Settings,
    /// Beats with each answer.
    pulse: Pulse,
    prepared: std::cell::RefCell<hashbrown::HashMap<String, PreparedStatement>>,
    users: Users,
}

impl Cassandra {
    fn new(session: Session, settings: &Settings) -> Cassandra {
        let (pulse, prepared, users) = Default::default();
        Cassandra { session, settings: settings.clone(), pulse, prepared, users }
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

    async fn execute(&self, cql: String, values: impl SerializeRow) -> Result<()> {
        self.session.execute_unpaged(&self.statement(cql).await?, values).await?;
        Ok(())
    }

    async fn select<R>(&self, cql: String, values: impl SerializeRow) -> Result<Vec<R>>
    where
        R: for<'frame, 'metadata> DeserializeRow<'frame, 'metadata> + 'static,
    {
        Ok(self.stream(cql, values).await?.try_collect().await?)
    }

    async fn stream<R>(&self, cql: String, values: impl SerializeRow) -> Result<TypedRowStream<R>>
    where
        R: for<'frame, 'metadata> DeserializeRow<'frame, 'metadata> + 'static,
    {
        let pages = self.session.execute_iter(self.statement(cql).await?, values).await?;
        self.pulse.beat();
        Ok(pages.rows_stream()?)
    }
}

#[async_trait(?Send)]
impl Tracked for Cassandra {
    async fn progress(&mut self) -> Result<Progress> {
        let found = self.find().await?;
        found.require_all(&self.settings.namespace)?;
        let stored = self.read_rows(!found.needs_upgrade()).await?;
        Ok(Progress {
            has_old_summaries: found.needs_upgrade() || stored.values().any(|stored| !stored.is_ours),
            positions: stored.into_iter().map(|(source, stored)| (source, stored.position)).collect(),
            removals: if found.has("removals") { self.carried().await? } else { Vec::new() },
            ..Progress::default()
        })
    }
}

#[async_trait(?Send)]
impl Writer for Cassandra {
    async fn prepare(&mut self, _: &Extents) -> Result<()> {
        self.users = Users::default();
        self.create_and_upgrade().await?;
        self.fill_summaries_if_due().await?;
        self.warn_of_few_replicas();
        Ok(())
    }

    async fn write(&mut self, mut batch: Batch, advances: &[Advance]) -> Result<Written> {
        let terms = Terms::new(&batch.removals, now_ms());
        batch.plays.iter_mut().chain(&mut batch.removed_plays).for_each(|play| play.stamp += terms.shift);
        let mut written = Written::default();
        if !batch.plays.is_empty() || !batch.removed_plays.is_empty() {
            self.outrank(&batch, &self.require_current(&terms).await?, &terms).await?;
            // What is known of the users is lost with a write that fails.
            let mut users = std::mem::take(&mut self.users);
            let mut writing =
                Writing { store: self, users: &mut users, texts: &batch.texts, terms: &terms, first_repeated: None };
            written = writing.write(&mut batch.plays).await?;
            if let Some(stamp) = writing.first_repeated {
                self.fill_summaries_after_a_repeat(stamp).await?;
            }
            self.users = users;
            // A removal that was recorded meanwhile may have passed these rows by.
            self.require_current(&terms).await?;
        }
        self.advance(advances).await?;
        Ok(written)
    }

    async fn upkeep(&mut self, _: bool) -> Result<Written> {
        if self.read_rows(true).await?.values().any(|stored| !stored.is_ours) {
            self.fill_summaries_if_due().await?;
            self.users = Users::default();
        }
        Ok(Written::default())
    }

    fn pulse(&self) -> Pulse {
        self.pulse.clone()
    }
}

#[async_trait(?Send)]
impl Auditor for Cassandra {
    async fn scan(&mut self, table: &'static Table, visit: &mut Visit<'_>) -> Result<()> {
        // The earlier format lacks one.
        if !self.find().await?.has(table.name) {
            return Ok(());
        }
        let cql = format!("SELECT {} FROM {}", table.names().join(", "), self.qualified(table.name));
        let mut rows = self.stream::<Row>(cql, ()).await?;
        while let Some(row) = rows.try_next().await? {
            visit(&values::of_row(&row)?)?;
        }
        Ok(())
    }

    async fn quality(&mut self) -> Result<Option<Quality>> {
        Ok(None)
    }

    async fn mend(&mut self, mend: &Mend<'_>) -> Result<()> {
        self.make_repair(mend).await
    }
}

#[async_trait(?Send)]
impl Admin for Cassandra {
    async fn clear(&mut self) -> Result<()> {
        let found = self.find().await?;
        // Positions go first: if this is cut short, they claim nothing that is gone.
        self.rewind_positions(!found.needs_upgrade()).await?;
        let tables = PROFILE.tables.iter().map(|table| table.name).chain(["user_notes", "positions"]);
        for table in tables.filter(|table| found.has(table)) {
            self.session.query_unpaged(format!("TRUNCATE {}", self.qualified(table)), ()).await?;
        }
        if !found.needs_upgrade() {
            self.expect_repeats().await?;
            self.stop_outranking_expired_plays().await?;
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
