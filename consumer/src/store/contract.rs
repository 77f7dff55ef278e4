//! What a store must do, and all that the worker and the commands know of one.
//!
//! A connection serves three callers, each through its own trait: the worker is a [`Writer`]'s, `verify` an
//! [`Auditor`]'s, and `rebuild` and `drop` an [`Admin`]'s. These rules hold for all of them:
//!
//! - A call may be abandoned at any await, or the process killed. The store must then be as a later start can mend.
//! - After any error but [`Moved`] and [`NoTables`], the connection is dropped.
//! - An error is never about a record, and is retried unless it is [`sparkify_runtime::Permanent`].
//! - Only [`Writer::prepare`] creates or upgrades anything.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Result;
use async_trait::async_trait;
use hashbrown::HashSet;
use sparkify_schemas::{Kind, Needs, Period, Removal, Removals, Table, Value};

use super::batch::Batch;
use super::position::{Advance, Extents, Positions};
use super::quality::Quality;
use super::removing::{Carried, Remover};

/// What is known of a kind of store without connecting to it.
pub struct Profile {
    /// Names its consumer group and labels its metrics.
    pub name: &'static str,
    /// Each comes before the tables that it refers to. The first has a row for each play.
    pub tables: &'static [&'static Table],
    /// A batch grows with the backlog up to this much memory. One is filled while another is written.
    pub batch_bytes: usize,
    /// One member of the group writes every partition, and the others stand by.
    pub has_sole_writer: bool,
    /// A backlog is read one partition after another, so that a batch holds much of a few sessions. Otherwise it is
    /// read from all at once, so that a batch holds a short span of time.
    pub prefers_whole_sessions: bool,
    /// The store cannot refuse a late write, so it is given the removed plays too, to outrank any such write of them.
    pub takes_removed_plays: bool,
}

impl Profile {
    /// The kinds of record that its tables are made from, songs first.
    pub fn kinds(&self) -> Vec<Kind> {
        let is_read = |kind: &Kind| self.tables.iter().any(|table| table.kinds().contains(kind));
        [Kind::Song, Kind::Event].into_iter().filter(is_read).collect()
    }

    pub fn needs(&self) -> Needs {
        self.tables.iter().map(|table| table.needs()).fold(Needs::Essentials, Needs::max)
    }
}

#[async_trait(?Send)]
pub trait Tracked {
    /// How far the store has got. It changes nothing, and fails with [`NoTables`] if any table is missing.
    async fn progress(&mut self) -> Result<Progress>;
}

#[derive(Clone, Default)]
pub struct Progress {
    pub positions: Positions,
    /// While late songs have yet to reach older plays, the earlier positions whose effects are complete. Most stores
    /// do that in the same write, and so never have any.
    pub settled: Option<Positions>,
    /// An earlier release wrote last, so the [summaries](sparkify_schemas::tables::SUMMARIES) are as it kept them.
    pub has_old_summaries: bool,
    /// One for each removal that the store has recorded.
    pub removals: Vec<Carried>,
}

impl Progress {
    /// Those of the removals that the store has not recorded.
    pub fn unrecorded(&self, removals: &Removals) -> Vec<Removal> {
        self.other_than(removals, |_| true).cloned().collect()
    }

    /// Those of the removals that the store has not finished, whether or not it has recorded them.
    pub fn unfinished<'r>(&self, removals: &'r Removals) -> Vec<&'r Removal> {
        self.other_than(removals, |carried| carried.is_finished).collect()
    }

    fn other_than<'r>(&self, removals: &'r Removals, is: fn(&Carried) -> bool) -> impl Iterator<Item = &'r Removal> {
        let ids: HashSet<_> = self.removals.iter().filter(|it| is(it)).map(|it| it.id.as_str()).collect();
        removals.list().iter().filter(move |removal| !ids.contains(removal.id.as_str()))
    }

    /// Whether the store has recorded a removal that is not among these.
    pub fn knows_more_than(&self, removals: &Removals) -> bool {
        self.removals.iter().any(|carried| !removals.has(&carried.id))
    }
}

#[async_trait(?Send)]
pub trait Writer: Tracked + Remover {
    /// Creates what is missing and upgrades an earlier format, safely beside other processes doing the same.
    ///
    /// If a table was lost, every position is [rewound](super::position::Position::rewound) first, so that the history
    /// fills it again. An upgrade needs no records, but may ask again for those that are `in_kafka`.
    async fn prepare(&mut self, in_kafka: &Extents) -> Result<()>;

    /// Stores the batch, which may be empty, and makes the advances. Storing a batch twice is the same as once.
    ///
    /// A position may never become durable before the rows that it covers. If the store is not at each advance's `from`,
    /// this fails with [`Moved`], and whatever it wrote must not have replaced newer rows.
    async fn write(&mut self, batch: Batch, advances: &[Advance]) -> Result<Written>;

    /// Does about a second of the work that writes put off, if any is due. With `is_urgent`, all of it is due.
    async fn upkeep(&mut self, is_urgent: bool) -> Result<Written>;

    /// It must beat every second or so during any call that is getting on, however long the call takes.
    fn pulse(&self) -> Pulse;
}

#[async_trait(?Send)]
pub trait Auditor: Tracked {
    /// Visits every row. Whatever the positions covered when the scan began must be seen.
    async fn scan(&mut self, table: &'static Table, visit: &mut Visit<'_>) -> Result<()>;

    /// Checks that need no records. A store whose tables do not refer to each other has none.
    async fn quality(&mut self) -> Result<Option<Quality>>;

    /// Writes whole rows and deletes others. Any record at or past the mend's positions must still win over it.
    async fn mend(&mut self, mend: &Mend<'_>) -> Result<()>;
}

#[async_trait(?Send)]
pub trait Admin: Tracked {
    /// What [`Admin::destroy`] would remove.
    async fn inventory(&mut self) -> Result<Vec<String>>;

    /// Empties the tables and forgets the positions. Grants, and views that users built on the tables, stay.
    async fn clear(&mut self) -> Result<()>;

    /// Removes what we created, and nothing else.
    async fn destroy(&mut self) -> Result<()>;
}

/// A connection to a store, in all its roles.
pub trait Connection: Writer + Auditor + Admin {}

impl<C: Writer + Auditor + Admin> Connection for C {}

/// Tells a call that is slow from one that hangs.
#[derive(Clone, Default)]
pub struct Pulse(Arc<AtomicBool>);

impl Pulse {
    pub fn beat(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    /// Whether it has beaten since this was last asked.
    pub fn has_beaten(&self) -> bool {
        self.0.swap(false, Ordering::Relaxed)
    }
}

pub type Visit<'v> = dyn FnMut(&[Value]) -> Result<()> + 'v;

pub struct Mend<'a> {
    pub table: &'static Table,
    pub put: Vec<Vec<Value<'a>>>,
    /// Primary keys.
    pub delete: Vec<Vec<Value<'a>>>,
    /// That of the rows which were compared.
    pub period: Period,
    /// The store's positions when its rows were compared. If it has moved since, the mend fails with [`Moved`].
    pub positions: &'a Positions,
    /// Those by which the rows were judged. If the store has recorded another since, the mend fails with [`Moved`].
    pub removals: &'a Removals,
}

#[derive(Default)]
pub struct Written {
    /// Rows sent to or changed in each table.
    pub rows: Vec<(&'static Table, u64)>,
    /// Plays that found a song, and plays that did not, as they were written.
    pub matched: u64,
    pub unmatched: u64,
}

/// The store is not where its reader believed: another member wrote, or it was restored.
#[derive(Debug)]
pub struct Moved;

impl fmt::Display for Moved {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("the store refused a write, as if another process had moved its position")
    }
}

impl std::error::Error for Moved {}

/// The store lacks some of its tables: no consumer has run yet, or they were dropped.
#[derive(Debug)]
pub struct NoTables(pub Vec<&'static str>);

impl fmt::Display for NoTables {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "missing tables: {}; run `consumer` to create and fill them", self.0.join(", "))
    }
}

impl std::error::Error for NoTables {}
