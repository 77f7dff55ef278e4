//! The Parquet lake. Each row has one home, a file that is only ever replaced whole, so a plain reader sees it once.
//!
//! A write merges a batch into the files and then moves the position. Merging again changes nothing, so a kill at any
//! moment is mended by the next start. See [`journal`] for what keeps a second writer out.

mod disk;
mod file;
mod folders;
mod footer;
mod journal;
mod merge;
mod objects;
mod quality;
mod redshift;
mod relink;
mod settings;
mod state;
mod writer;

use anyhow::{Result, bail, ensure};
use async_trait::async_trait;
use bytes::Bytes;
use futures::future::try_join_all;
use futures::{Stream, StreamExt, stream};
use sparkify_runtime::Permanent;
use sparkify_schemas::Table;
use sparkify_schemas::ddl::MARK;
use sparkify_schemas::tables::{self, STAGING_EVENTS, STAGING_SONGS};

use self::file::File;
use self::folders::Tables;
use self::journal::{Journal, Put};
use self::objects::{Listed, Objects, Version};
pub use self::redshift::script as redshift_script;
pub use self::settings::{Options, Settings};
use self::state::State;
use self::writer::Writer;
use crate::store::batch::Batch;
use crate::store::batch::columns::Columns;
use crate::store::contract::{
    self, Admin, Auditor, Mend, Moved, NoTables, Profile, Progress, Pulse, Tracked, Visit, Written,
};
use crate::store::position::{Advance, Extents, next_offset};
use crate::store::quality::Quality;

pub const PROFILE: Profile = Profile {
    name: "lake",
    tables: &[
        tables::SONGPLAYS,
        tables::USERS,
        tables::SONGS,
        tables::ARTISTS,
        tables::TIME,
        STAGING_EVENTS,
        STAGING_SONGS,
    ],
    batch_bytes: 20 << 20,
    has_sole_writer: true,
    prefers_whole_sessions: false,
    takes_removed_plays: false,
};

/// Files fetched ahead of the one being read.
const READ_AHEAD: usize = 4;

pub struct Lake {
    objects: Objects,
    /// Taken for each change, and put back only if that succeeds.
    writer: Option<Writer>,
}

impl Lake {
    fn new(objects: Objects) -> Lake {
        Lake { objects, writer: None }
    }

    /// The writer that left the lake in this state, or else a new one.
    async fn writer(&mut self, state: State) -> Result<Writer> {
        match self.writer.take_if(|writer| writer.journal.state().version == state.version) {
            Some(writer) => Ok(writer),
            None => {
                self.writer = None;
                Journal::take_over(&self.objects, state).await.map(Writer::new)
            }
        }
    }

    /// Returns every position to 0, and only then marks the tables as present.
    async fn create(&mut self, missing: &[&'static Table], state: State) -> Result<()> {
        let is_new = state.version.is_none();
        let mut journal = self.writer(state).await?.journal;
        journal
            .commit(|state| state.positions.values_mut().for_each(|position| *position = position.rewound()))
            .await?;
        if is_new {
            self.require_conditional_puts().await?;
        }
        // With a file in it, even an empty table can be queried and joined.
        for &table in missing.iter().filter(|table| !folders::is_dated(table)) {
            if folders::files(&self.objects, table.name).await?.is_empty() {
                let (name, content) = (folders::part(table.name, 0), file::encode(table, &[])?);
                journal.stage(Put { name, content, replaces: None }).await?;
            }
        }
        journal.commit(|_| ()).await?;
        let mark = async |table| self.objects.put(&folders::marker(table), format!("{MARK}\n").into(), None).await;
        try_join_all(missing.iter().copied().map(mark)).await.map(drop)
    }

    /// Some servers that speak S3 ignore the conditions, and would let two writers undo each other.
    async fn require_conditional_puts(&self) -> Result<()> {
        for wrong in [None, Some("\"0\"".into())] {
            let mut state = State::default();
            state.version = wrong;
            match state.save(&self.objects).await {
                Err(error) if error.is::<Moved>() => {}
                Err(error) => return Err(error),
                Ok(()) => {
                    self.objects.delete([state::NAME.into()]).await?;
                    bail!(Permanent(
                        "the server ignores If-Match or If-None-Match on a put; the lake needs both".into()
                    ));
                }
            }
        }
        Ok(())
    }

    /// The tables that are ours, whole or not.
    async fn own_tables(&self) -> Result<Vec<&'static Table>> {
        let Tables { mut ours, missing, .. } = Tables::find(&self.objects).await?;
        if self.objects.version(state::NAME).await?.is_some() {
            ours.extend(missing);
        }
        Ok(ours)
    }
}

/// Visits the named columns of each file under `folder`.
async fn scan(
    objects: &Objects,
    folder: &str,
    table: &'static Table,
    columns: &[&str],
    visit: impl FnMut(&Columns) -> Result<()>,
) -> Result<()> {
    read(objects, &folders::files(objects, folder).await?, table, columns, visit).await
}

/// Each file's name, with its content and version unless it has gone.
fn fetch<'a>(
    objects: &'a Objects,
    files: &'a [Listed],
) -> impl Stream<Item = (&'a String, Result<Option<(Bytes, Version)>>)> + Unpin {
    stream::iter(files).map(move |file| async move { (&file.name, objects.get(&file.name).await) }).buffered(READ_AHEAD)
}

async fn read(
    objects: &Objects,
    files: &[Listed],
    table: &'static Table,
    columns: &[&str],
    mut visit: impl FnMut(&Columns) -> Result<()>,
) -> Result<()> {
    let mut fetched = fetch(objects, files);
    while let Some((name, fetched)) = fetched.next().await {
        if let Some((content, _)) = fetched? {
            visit(&File { name, content }.columns(table, columns)?)?;
        }
    }
    Ok(())
}

#[async_trait(?Send)]
impl Tracked for Lake {
    async fn progress(&mut self) -> Result<Progress> {
        let state = State::read(&self.objects).await?;
        let tables = Tables::find(&self.objects).await?;
        tables.refuse_foreign()?;
        ensure!(tables.missing.is_empty(), NoTables(tables.missing.iter().map(|table| table.name).collect()));
        Ok(Progress {
            settled: state.links_lag().then(|| state.linked.clone()),
            positions: state.positions,
            removals: Vec::new(),
        })
    }
}

#[async_trait(?Send)]
impl contract::Writer for Lake {
    fn pulse(&self) -> Pulse {
        self.objects.pulse.clone()
    }

    async fn prepare(&mut self, _: &Extents) -> Result<()> {
        // Read first, so that a process which lost the race to create the tables cannot rewind the winner.
        let state = State::read(&self.objects).await?;
        let tables = Tables::find(&self.objects).await?;
        tables.refuse_foreign()?;
        if tables.missing.is_empty() && state.version.is_some() {
            Ok(())
        } else {
            self.create(&tables.missing, state).await
        }
    }

    async fn write(&mut self, batch: Batch, advances: &[Advance]) -> Result<Written> {
        let state = State::read(&self.objects).await?;
        ensure!(advances.iter().all(|advance| next_offset(&state.positions, &advance.source) == advance.from), Moved);
        let mut writer = self.writer(state).await?;
        let written = writer.write(batch, advances).await?;
        self.writer = Some(writer);
        Ok(written)
    }

    async fn upkeep(&mut self, urgent: bool) -> Result<Written> {
        let state = State::read(&self.objects).await?;
        if !state.links_lag() {
            return Ok(Written::default());
        }
        let mut writer = self.writer(state).await?;
        let written = if urgent || writer.is_pass_due() { writer.relink().await? } else { Written::default() };
        self.writer = Some(writer);
        Ok(written)
    }
}

#[async_trait(?Send)]
impl Auditor for Lake {
    async fn scan(&mut self, table: &'static Table, visit: &mut Visit<'_>) -> Result<()> {
        scan(&self.objects, table.name, table, &table.names(), |rows| rows.visit(&mut *visit)).await
    }

    async fn quality(&mut self) -> Result<Option<Quality>> {
        quality::check(&self.objects).await.map(Some)
    }

    async fn mend(&mut self, mend: &Mend<'_>) -> Result<()> {
        let state = State::read(&self.objects).await?;
        ensure!(
            mend.positions.iter().all(|(source, at)| next_offset(&state.positions, source) == at.next_offset),
            Moved
        );
        let mut writer = self.writer(state).await?;
        writer.mend(mend).await?;
        self.writer = Some(writer);
        Ok(())
    }
}

#[async_trait(?Send)]
impl Admin for Lake {
    async fn clear(&mut self) -> Result<()> {
        // Once the markers are gone, a folder that still holds a file would count as someone else's.
        for table in PROFILE.tables {
            let is_foreign = |file: &Listed| folders::part_number(&file.name).is_none();
            if let Some(file) = folders::files(&self.objects, table.name).await?.into_iter().find(is_foreign) {
                bail!("{} is not ours; move it out of the table's folder first", file.name);
            }
        }
        let state = State::read(&self.objects).await?;
        self.writer(state).await?.journal.commit(|state| state.positions.clear()).await?;
        for table in PROFILE.tables {
            folders::delete(&self.objects, table).await?;
        }
        contract::Writer::prepare(self, &Extents::new()).await
    }

    async fn inventory(&mut self) -> Result<Vec<String>> {
        Ok(self.own_tables().await?.iter().map(|table| format!("table {}", table.name)).collect())
    }

    async fn destroy(&mut self) -> Result<()> {
        let tables = self.own_tables().await?;
        for table in &tables {
            folders::delete(&self.objects, table).await?;
        }
        if !tables.is_empty() {
            self.objects.delete([state::NAME.into()]).await?;
            self.objects.disk.iter().for_each(|disk| disk.vacate(tables.iter().map(|table| table.name)));
        }
        Ok(())
    }
}
