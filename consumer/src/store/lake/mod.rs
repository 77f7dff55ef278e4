//! The lake: Delta tables in a folder or on S3, one of which is the archive of the records themselves.
//!
//! A Delta commit covers one table, so each table keeps its own positions, and the protocol is this:
//!
//! 1. A commit adds and removes files and sets the table's positions, in one put that fails if its version exists. So
//!    a table always holds what the records before its positions call for, and a stale writer loses.
//! 2. A table takes from a batch only the records at or past its own positions.
//! 3. The lake's position is that of the table which is furthest behind.
//! 4. Tables are committed after those that they refer to: the archive first, and `songplays` last.
//!
//! Nothing else is needed for recovery. After a kill between two commits, the loss of a table, a `rebuild` or an
//! upgrade, the records are read again from the lake's position, and only the tables that lack them take them.
//!
//! The modules below block. This one runs them off the caller's thread.

mod admin;
mod archive;
mod create;
mod delta;
mod frame;
mod listing;
mod merge;
mod metrics;
mod objects;
mod positions;
mod purge;
mod quality;
mod recorded;
mod redshift;
mod relink;
mod session;
mod settings;
mod songs;
mod tables;
#[cfg(test)]
mod tests;
mod truncation;
mod upgrade;
mod upkeep;
mod write;

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use async_trait::async_trait;
use sparkify_schemas::{Period, Removal, Removals, Table};

pub use self::archive::{Archive, ArchiveReader, ArchivedPartition};
pub use self::delta::Damaged;
use self::frame::Frame;
use self::objects::{Objects, blocking};
use self::recorded::Recorded;
pub use self::redshift::script as redshift_script;
use self::session::Session;
pub use self::settings::{Options, Settings};
use super::batch::Batch;
use super::contract::{Admin, Auditor, Mend, Profile, Progress, Pulse, Tracked, Visit, Writer, Written};
use super::position::{Advance, Extents};
use super::quality::Quality;
use super::removing::{Next, Remover};

pub const PROFILE: Profile = Profile {
    name: recorded::STORE,
    tables: tables::ALL,
    batch_bytes: 14 << 20,
    has_sole_writer: true,
    prefers_whole_sessions: false,
    takes_removed_plays: false,
};

/// A step of a removal reads files for this long, and then has the last ones to write.
const PURGE_STEP: Duration = Duration::from_millis(400);

pub struct Lake {
    settings: Settings,
    objects: Objects,
    /// Taken for each call, and put back only if that succeeds.
    session: Option<Session>,
    /// The files that a scan could not read. A mend takes them out of their table.
    damaged: BTreeSet<String>,
}

impl Lake {
    pub async fn connect(settings: &Settings) -> Result<Lake> {
        let objects = settings.objects().await?;
        Ok(Lake { settings: settings.clone(), objects, session: None, damaged: BTreeSet::new() })
    }

    /// Does the work on the tables as they are now.
    async fn in_session<T: Send + 'static>(
        &mut self,
        work: impl FnOnce(&mut Session) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (objects, earlier) = (self.objects.clone(), self.session.take());
        let (session, outcome) = blocking(move || {
            let mut session = Session::resume(&objects, earlier)?;
            work(&mut session).map(|outcome| (session, outcome))
        })
        .await?;
        self.session = Some(session);
        Ok(outcome)
    }

    async fn on_files<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Objects) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let objects = self.objects.clone();
        blocking(move || work(&objects)).await
    }
}

impl Drop for Lake {
    fn drop(&mut self) {
        self.objects.close();
    }
}

#[async_trait(?Send)]
impl Tracked for Lake {
    async fn progress(&mut self) -> Result<Progress> {
        self.in_session(|session| Ok(session.progress())).await
    }
}

#[async_trait(?Send)]
impl Writer for Lake {
    async fn prepare(&mut self, in_kafka: &Extents) -> Result<()> {
        let (objects, earlier) = (self.objects.clone(), self.session.take());
        let (namespace, in_kafka) = (self.settings.namespace.clone(), in_kafka.clone());
        self.session = Some(blocking(move || Session::prepare(&objects, earlier, &namespace, &in_kafka)).await?);
        Ok(())
    }

    async fn write(&mut self, batch: Batch, advances: &[Advance]) -> Result<Written> {
        let advances = advances.to_vec();
        self.in_session(move |session| session.write(batch, &advances)).await
    }

    async fn upkeep(&mut self, is_urgent: bool) -> Result<Written> {
        let vacuum_after = self.settings.vacuum_after;
        self.in_session(move |session| session.upkeep(is_urgent, vacuum_after)).await
    }

    fn pulse(&self) -> Pulse {
        self.objects.pulse.clone()
    }
}

#[async_trait(?Send)]
impl Remover for Lake {
    async fn removals(&mut self) -> Result<Vec<Removal>> {
        self.on_files(|objects| Ok(Recorded::read(objects)?.list)).await
    }

    async fn record(&mut self, removals: &[Removal]) -> Result<()> {
        let removals = removals.to_vec();
        self.on_files(move |objects| Recorded::read(objects)?.add(objects, &removals)).await
    }

    /// It goes by its own list, whose order the tables' states refer to.
    async fn remove(&mut self, _: &Removals, now_ms: i64) -> Result<Next> {
        self.in_session(move |session| session.purge(now_ms, Instant::now() + PURGE_STEP)).await
    }

    async fn restore_users(&mut self, _: &str, _: Batch) -> Result<()> {
        bail!("the lake finds the newest plays in its archive, and asks for none")
    }
}

#[async_trait(?Send)]
impl Auditor for Lake {
    /// A damaged file gives no rows, so that they are found missing and can be mended.
    async fn scan(&mut self, table: &'static Table, visit: &mut Visit<'_>) -> Result<()> {
        let (sender, mut files) = tokio::sync::mpsc::channel(1);
        let read = self.in_session(move |session| {
            session.tables[table]
                .read_intact(&session.tables[table].files, &table.names(), |rows| Ok(sender.blocking_send(rows)?))
        });
        let visit_all = async move {
            while let Some(rows) = files.recv().await {
                rows.visit(&mut *visit)?;
            }
            Ok(())
        };
        let (damaged, ()) = tokio::try_join!(read, visit_all)?;
        damaged.iter().for_each(|file| tracing::error!("{file}"));
        self.damaged.extend(damaged.into_iter().map(|file| file.name));
        Ok(())
    }

    async fn quality(&mut self) -> Result<Option<Quality>> {
        self.in_session(|session| quality::check(&session.tables).map(Some)).await
    }

    async fn mend(&mut self, mend: &Mend<'_>) -> Result<()> {
        // A damaged file is dropped whole, so all its rows have to be put again.
        let mends_all = self.damaged.is_empty() || mend.period == Period::default();
        ensure!(mends_all, "a file is damaged, which only a repair without --from and --to can mend");
        let (put, delete) = (Frame::of(mend.table, &mend.put), Frame::of(mend.table, &mend.delete));
        let (positions, damaged) = (mend.positions.clone(), self.damaged.clone());
        let removals = mend.removals.clone();
        self.in_session(move |session| {
            session.recorded.require_known(&removals)?;
            session.mend(put, delete, &positions, &damaged)
        })
        .await
    }
}

#[async_trait(?Send)]
impl Admin for Lake {
    async fn inventory(&mut self) -> Result<Vec<String>> {
        self.on_files(admin::inventory).await
    }

    async fn clear(&mut self) -> Result<()> {
        self.on_files(admin::clear).await
    }

    async fn destroy(&mut self) -> Result<()> {
        self.on_files(admin::destroy).await
    }
}
