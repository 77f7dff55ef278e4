//! The star schema. A batch's rows and its position commit in one transaction, so each record takes effect once.

pub mod analytics;
mod connect;
mod links;
mod partitions;
mod plays;
mod positions;
mod pulse;
mod quality;
mod removals;
mod schema;
mod songs;
mod statements;
mod times;
mod transactions;
mod users;
mod values;

use std::time::Duration;

use anyhow::{Result, ensure};
use async_trait::async_trait;
use futures::TryStreamExt;
use futures::future::try_join;
use sparkify_runtime::Namespace;
use sparkify_schemas::{Table, tables};
use tokio_postgres::Client;

pub use self::connect::{Options, Settings};
use self::partitions::Room;
use self::pulse::Observer;
pub use self::schema::{script, upgrade_script};
use self::transactions::Lock;
use self::values::Sql;
use crate::store::batch::Batch;
use crate::store::contract::{Admin, Auditor, Mend, Moved, Profile, Progress, Pulse, Tracked, Visit, Writer, Written};
use crate::store::position::{Advance, Extents, next_offset};
use crate::store::quality::Quality;

pub const PROFILE: Profile = Profile {
    name: "postgres",
    tables: &[tables::SONGPLAYS, tables::USERS, tables::SONGS, tables::ARTISTS, tables::TIME],
    batch_bytes: 4 << 20,
    has_sole_writer: false,
    prefers_whole_sessions: false,
    takes_removed_plays: false,
};

pub struct Postgres {
    client: Client,
    namespace: Namespace,
    observer: Observer,
    room: Room,
    /// The hour of the horizon at which this connection last found nothing more to expire.
    expired_hour: Option<i64>,
    /// Ended on drop, since a connection that hangs would never end by itself.
    connection: tokio::task::AbortHandle,
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.connection.abort();
    }
}

impl Postgres {
    async fn write_batch(&mut self, mut batch: Batch, advances: &[Advance]) -> Result<Written> {
        batch.keep_latest();
        self.make_room(batch.plays.iter().map(|play| play.key.ts)).await?;
        let lock = if batch.songs.is_empty() { Lock::Shared } else { Lock::Exclusive };
        let transaction = self.begin_writing(lock).await?;
        let mut written = Written::default();
        try_join(positions::advance(&transaction, advances), removals::require_known(&transaction, &batch.removals))
            .await?;
        songs::write(&transaction, &batch.songs, &mut written).await?;
        plays::write(&transaction, &batch.plays, &batch.texts, &mut written).await?;
        transaction.commit().await?;
        Ok(written)
    }
}

#[async_trait(?Send)]
impl Tracked for Postgres {
    async fn progress(&mut self) -> Result<Progress> {
        let has_removals = self.require_tables().await?.has("removals");
        let removals = if has_removals { removals::carried(&self.client, &self.namespace).await? } else { Vec::new() };
        Ok(Progress {
            positions: positions::read(&self.client, &self.namespace).await?,
            removals,
            ..Progress::default()
        })
    }
}

#[async_trait(?Send)]
impl Writer for Postgres {
    async fn prepare(&mut self, _: &Extents) -> Result<()> {
        let outcome = self.observer.clone().during(self.create_and_upgrade()).await;
        self.free_locks(outcome).await
    }

    async fn write(&mut self, batch: Batch, advances: &[Advance]) -> Result<Written> {
        let outcome = self.observer.clone().during(self.write_batch(batch, advances)).await;
        self.free_locks(outcome).await
    }

    async fn upkeep(&mut self, _: bool) -> Result<Written> {
        Ok(Written::default())
    }

    fn pulse(&self) -> Pulse {
        self.observer.pulse.clone()
    }
}

#[async_trait(?Send)]
impl Auditor for Postgres {
    async fn scan(&mut self, table: &'static Table, visit: &mut Visit<'_>) -> Result<()> {
        let columns = schema::find(&self.client, &self.namespace).await?.readable_columns(table);
        let sql = format!("SELECT {} FROM \"{}\".{}", columns.join(", "), self.namespace, table.name);
        let mut rows = std::pin::pin!(self.client.query_typed_raw::<Sql, _>(&sql, []).await?);
        while let Some(row) = rows.try_next().await? {
            visit(&values::of_row(&row)?)?;
        }
        Ok(())
    }

    async fn quality(&mut self) -> Result<Option<Quality>> {
        quality::check(&self.begin().await?).await.map(Some)
    }

    async fn mend(&mut self, mend: &Mend<'_>) -> Result<()> {
        let namespace = self.namespace.clone();
        schema::find(&self.client, &namespace).await?.require_upgraded()?;
        if let Some(column) = mend.table.event_time_column() {
            self.make_room(mend.put.iter().filter_map(|row| row[column].millis())).await?;
        }
        let transaction = self.begin_writing(Lock::Exclusive).await?;
        let stored = positions::read(transaction.client(), &namespace).await?;
        ensure!(mend.positions.iter().all(|(source, at)| next_offset(&stored, source) == at.next_offset), Moved);
        removals::require_known(&transaction, mend.removals).await?;
        statements::delete(&transaction, mend.table, &mend.delete).await?;
        statements::upsert(&transaction, mend.table, &mend.put).await?;
        Ok(transaction.commit().await?)
    }
}

#[async_trait(?Send)]
impl Admin for Postgres {
    async fn inventory(&mut self) -> Result<Vec<String>> {
        let found = schema::find(&self.client, &self.namespace).await?;
        Ok(found.ours.iter().map(|table| format!("table {}.{}", self.namespace, table.name)).collect())
    }

    async fn clear(&mut self) -> Result<()> {
        let tables: Vec<_> = PROFILE.tables.iter().map(|table| table.name).collect();
        let is_upgraded = !self.require_tables().await?.needs_upgrade();
        self.room = Room::default();
        let transaction = self.begin_writing(Lock::Exclusive).await?;
        transaction.batch_execute(&format!("TRUNCATE positions, {}", tables.join(", "))).await?;
        if is_upgraded {
            transaction.batch_execute("DELETE FROM misdated_plays").await?;
            // They are made again to suit the plays, which also divides the one that an upgrade left.
            partitions::drop_before(&transaction, None, Duration::MAX).await?;
        }
        Ok(transaction.commit().await?)
    }

    async fn destroy(&mut self) -> Result<()> {
        self.drop_ours().await
    }
}
