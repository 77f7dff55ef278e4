//! What a connection remembers from call to call. It is true only while no call has failed.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use sparkify_runtime::Namespace;
use sparkify_schemas::Kind;
use sparkify_schemas::tables::{ARCHIVE, ARTISTS, SONGPLAYS, SONGS};

use super::delta::Effort;
use super::frame::Frame;
use super::objects::Objects;
use super::purge::{self, Purger};
use super::recorded::Recorded;
use super::relink::{self, Relinker};
use super::songs::Songs;
use super::tables::{self, ALL, Tables};
use super::upkeep::Upkeep;
use super::{archive, create, merge, metrics, truncation, upgrade, write};
use crate::store::batch::Batch;
use crate::store::contract::{Moved, NoTables, Progress, Written};
use crate::store::position::{Advance, Extents, Positions, next_offset};
use crate::store::removing::Next;

/// Fresh records wait about this long for upkeep. Relinking takes at most half.
const STEP: Duration = Duration::from_secs(1);
/// A batch of this size shows that records are waiting.
const BACKLOG_BYTES: usize = 8 << 20;

pub struct Session {
    pub tables: Tables,
    pub recorded: Recorded,
    purger: Purger,
    songs: Songs,
    relinker: Relinker,
    upkeep: Upkeep,
    /// A large batch was written since the last upkeep.
    has_backlog: bool,
}

impl Session {
    /// Brings the earlier session up to date, or begins one. It changes nothing in the lake.
    pub fn resume(objects: &Objects, earlier: Option<Session>) -> Result<Session> {
        Session::read(objects, earlier).map_err(|error| upgrade::explain_missing_tables(objects, error))
    }

    /// The removals are read after the tables, so that none is missed which a table has carried out.
    fn read(objects: &Objects, earlier: Option<Session>) -> Result<Session> {
        let Some(mut session) = earlier else {
            let (purger, songs, relinker, upkeep) = Default::default();
            let tables = Tables(tables::open(objects, ALL)?);
            let recorded = Recorded::read(objects)?;
            return Ok(Session { tables, recorded, purger, songs, relinker, upkeep, has_backlog: false });
        };
        if session.tables.refresh()?.iter().any(|table| [SONGS, ARTISTS].contains(table)) {
            session.forget_songs();
        }
        session.recorded.refresh(objects)?;
        Ok(session)
    }

    fn forget_songs(&mut self) {
        (self.songs, self.relinker) = Default::default();
    }

    pub fn prepare(
        objects: &Objects,
        earlier: Option<Session>,
        namespace: &Namespace,
        in_kafka: &Extents,
    ) -> Result<Session> {
        // This comes first, since it refuses a place that holds someone else's tables.
        let whole = match Session::read(objects, earlier) {
            Err(error) if error.is::<NoTables>() => None,
            session => Some(session?),
        };
        let format_1 = upgrade::fence(objects)?;
        let mut session = match whole {
            Some(session) => session,
            None => {
                create::missing_tables(objects, format_1.as_ref(), namespace, in_kafka)?;
                Session::read(objects, None)?
            }
        };
        if let Some(format_1) = format_1 {
            format_1.delete()?;
        }
        create::top_up_archive(&mut session.tables, namespace, in_kafka)?;
        purge::excuse_empty_tables(&mut session.tables, &session.recorded)?;
        metrics::set_sizes(&session.tables);
        Ok(session)
    }

    pub fn progress(&self) -> Progress {
        let positions = self.tables.positions();
        let settled = relink::is_needed(&self.tables).then(|| {
            let mut settled = positions.clone();
            for (source, position) in settled.iter_mut().filter(|(source, _)| source.kind == Kind::Song) {
                let linked = next_offset(&self.tables[SONGPLAYS].state.linked, source);
                position.next_offset = linked.min(position.next_offset);
            }
            settled
        });
        Progress { positions, settled, removals: purge::carried(&self.tables, &self.recorded), ..Progress::default() }
    }

    pub fn write(&mut self, batch: Batch, advances: &[Advance]) -> Result<Written> {
        self.recorded.require_known(&batch.removals)?;
        // The lake has lost some, as when it is restored under a running consumer.
        ensure!(batch.removals.list().len() == self.recorded.rules.list().len(), Moved);
        let positions = self.tables.positions();
        ensure!(advances.iter().all(|advance| next_offset(&positions, &advance.source) == advance.from), Moved);
        for advance in advances {
            if truncation::is_accepted_by(advance, positions.get(&advance.source)) {
                truncation::set_aside(&mut self.tables, advance)?;
                self.forget_songs();
            }
        }
        self.has_backlog |= batch.bytes() >= BACKLOG_BYTES;
        write::write(&mut self.tables, &mut self.songs, batch, advances)
    }

    /// A step of the unfinished removals and of expiry, which reads no further file after `deadline`.
    pub fn purge(&mut self, now_ms: i64, deadline: Instant) -> Result<Next> {
        self.purger.step(&mut self.tables, &self.recorded, now_ms, deadline)
    }

    pub fn upkeep(&mut self, is_urgent: bool, vacuum_after: Duration) -> Result<Written> {
        let (mut written, began) = (Written::default(), Instant::now());
        if relink::is_needed(&self.tables) && (is_urgent || self.relinker.is_due()) {
            let relinked = self.relinker.step(&mut self.tables, &mut self.songs, began + STEP / 2)?;
            written.rows.push((SONGPLAYS, relinked));
            metrics::count_upkeep("relink");
        }
        let effort = match std::mem::take(&mut self.has_backlog) {
            _ if is_urgent => Effort::Some,
            true => Effort::Least,
            false => Effort::Most,
        };
        // A process that only ever catches up and exits has no later turn.
        let is_last_turn = is_urgent && !relink::is_needed(&self.tables);
        self.upkeep.run(&mut self.tables, effort, vacuum_after, (!is_last_turn).then_some(began + STEP))?;
        metrics::set_sizes(&self.tables);
        Ok(written)
    }

    /// `damaged` names the files that gave no rows when the table was compared.
    pub fn mend(&mut self, put: Frame, delete: Frame, compared: &Positions, damaged: &BTreeSet<String>) -> Result<()> {
        let now = self.tables.positions();
        ensure!(now.keys().chain(compared.keys()).all(|it| next_offset(&now, it) == next_offset(compared, it)), Moved);
        self.forget_songs();
        let table = &mut self.tables[put.layout];
        let mut change = table.change();
        table.files.iter().filter(|file| damaged.contains(&table.path_of(file))).for_each(|file| change.remove(file));
        let has_lost_files = !change.removed.is_empty();
        // A wrong row may be there more than once.
        merge::remove(table, &mut change, &Frame::concat(put.layout, vec![put.clone(), delete])?)?;
        change.add(put)?;
        if table.layout == ARCHIVE { archive::commit_mend(table, change, has_lost_files) } else { table.commit(change) }
    }
}
