//! What a store must do, and all that the worker and the commands know of one.

use std::cell::Cell;
use std::fmt;
use std::rc::Rc;

use anyhow::Result;
use async_trait::async_trait;
use sparkify_schemas::tables::STAGING_EVENTS;
use sparkify_schemas::{Kind, Table, Value};

use crate::store::batch::Batch;
use crate::store::position::{Advance, Positions};

/// What is known of a kind of store without connecting to it.
pub struct Profile {
    /// Names its consumer group and labels its metrics.
    pub name: &'static str,
    pub kinds: &'static [Kind],
    pub tables: &'static [&'static Table],
    /// A batch grows with the backlog up to this much memory. One is filled while another is written.
    pub batch_bytes: usize,
    /// One member of the group writes every partition, and the others stand by.
    pub has_sole_writer: bool,
    /// A backlog is read one partition after another, so that a batch holds much of a few sessions. Otherwise it is
    /// read from all at once, so that a batch holds a short span of time.
    pub prefers_whole_sessions: bool,
}

impl Profile {
    /// Whether batches must carry each valid record as a row of the staging tables.
    pub fn stages_records(&self) -> bool {
        self.tables.contains(&STAGING_EVENTS)
    }
}

/// A connection to a store. After any error it is dropped, and the position is read again on a new one.
#[async_trait(?Send)]
pub trait Sink {
    /// Creates what is missing, safely beside other processes doing the same.
    ///
    /// If a table was missing, every position returns to 0, so that the topics fill it again.
    async fn prepare(&mut self) -> Result<()>;

    /// Fails with [`NoTables`] if any table is missing.
    async fn positions(&mut self) -> Result<Positions>;

    /// Stores the batch and makes the advances.
    ///
    /// A position may never become durable before the rows that it covers. If the store is not at each advance's `from`,
    /// this fails with [`crate::store::position::Moved`], and whatever it wrote must not have replaced newer rows.
    async fn write(&mut self, batch: Batch, advances: &[Advance]) -> Result<Written>;

    /// Set after each step of a write whose work has no bound, to show that it is slow and not hung.
    fn pulse(&self) -> Pulse {
        Pulse::default()
    }

    /// Whether songs that the positions cover have yet to reach older plays. Most stores do that in the same write.
    async fn has_deferred_work(&mut self) -> Result<bool> {
        Ok(false)
    }

    /// Does about a second of that work, if there is any and it is due or `urgent`.
    async fn do_deferred_work(&mut self, _urgent: bool) -> Result<Written> {
        Ok(Written::default())
    }

    /// Visits every row. Whatever the positions covered when the scan began must be seen.
    async fn scan(&mut self, table: &'static Table, visit: &mut Visit<'_>) -> Result<()>;

    /// Checks that need no topics. A store whose tables do not refer to each other has none.
    async fn quality(&mut self) -> Result<Option<Quality>>;

    /// Writes whole rows and deletes others, without undoing anything stored since the mend was worked out.
    async fn mend(&mut self, mend: &Mend<'_>) -> Result<()>;

    /// Empties the tables and forgets the positions. Grants, and views that users built on the tables, stay.
    async fn clear(&mut self) -> Result<()>;

    /// What [`Sink::destroy`] would remove.
    async fn inventory(&mut self) -> Result<Vec<String>>;

    /// Removes what we created, and nothing else.
    async fn destroy(&mut self) -> Result<()>;
}

pub type Pulse = Rc<Cell<bool>>;

pub type Visit<'v> = dyn FnMut(&[Value]) -> Result<()> + 'v;

pub struct Mend<'a> {
    pub table: &'static Table,
    pub put: Vec<Vec<Value<'a>>>,
    /// Primary keys.
    pub delete: Vec<Vec<Value<'a>>>,
    /// The store's positions when its rows were compared.
    pub positions: &'a Positions,
    /// Epoch microseconds. The mend takes account of every record sent before then.
    pub as_of: i64,
}

#[derive(Default)]
pub struct Written {
    /// Rows sent to or changed in each table.
    pub rows: Vec<(&'static Table, u64)>,
    /// Plays that found a song, and plays that did not, as they were written.
    pub matched: u64,
    pub unmatched: u64,
}

#[derive(serde::Serialize)]
pub struct Quality {
    pub plays: u64,
    pub matched_plays: u64,
    pub checks: Vec<Check>,
}

impl Quality {
    pub const RULES: [&'static str; 7] = [
        "songplay_id is unique",
        "a play has both ids or neither",
        "songplays.user_id is in users",
        "songplays.start_time is in time",
        "songplays.song_id is in songs",
        "songplays.artist_id is in artists",
        "songs.artist_id is in artists",
    ];

    /// `violations` counts the rows that break each of the [`Quality::RULES`].
    pub fn new(plays: u64, matched_plays: u64, violations: [u64; 7]) -> Quality {
        let checks = Quality::RULES.into_iter().zip(violations).map(|(rule, violations)| Check { rule, violations });
        Quality { plays, matched_plays, checks: checks.collect() }
    }
}

#[derive(serde::Serialize)]
pub struct Check {
    pub rule: &'static str,
    pub violations: u64,
}

/// The store lacks some of its tables: no consumer has run yet, or they were dropped.
#[derive(Debug)]
pub struct NoTables(pub Vec<&'static str>);

impl fmt::Display for NoTables {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "missing tables: {}; run `consumer` to create and fill them", self.0.join(", "))
    }
}

impl std::error::Error for NoTables {}
