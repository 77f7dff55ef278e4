//! Takes the rows that removals cover out of the tables, in a pass that goes a step at a time.
//!
//! 1. A pass carries out all the unfinished removals, and expiry, in one table after another. `songplays` is first, so
//!    no version of it that is still the latest names a user or a time that has gone.
//! 2. When a table has no such row left, a commit notes that in its state. A removal is finished when all have.
//! 3. A writer reads the removals after the tables. If it missed one, its commit comes before that note, and the pass
//!    sees its rows, or after, and it loses.
//!
//! A pass that is cut short begins again, and finds nothing to rewrite where it has been. A table that is restored to
//! an earlier version has its earlier note, and so is purged again.

mod events;
mod records;
mod scope;
mod sweep;
mod users;

use std::time::Instant;

use anyhow::{Result, bail};
use sparkify_runtime::Permanent;
use sparkify_schemas::Table;
use sparkify_schemas::tables::{ARCHIVE, SONGPLAYS, STAGING_EVENTS, TIME, USERS};

use self::records::EventTimes;
use self::scope::Scope;
use self::sweep::{Seen, Sweep};
use self::users::Successors;
use super::delta::{self, DeltaTable};
use super::recorded::{self, Recorded, STORE};
use super::tables::Tables;
use super::{metrics, positions, relink};
use crate::store::removing::{Carried, Next};

/// The tables that events reach, in the order of a pass.
const PURGED: [&Table; 5] = [SONGPLAYS, STAGING_EVENTS, ARCHIVE, TIME, USERS];

/// Expiry goes up to the last noon or midnight before the horizon, where most files end.
const EXPIRY_INTERVAL_MS: i64 = 12 * 3_600_000;

#[derive(Default)]
pub struct Purger {
    pass: Option<Pass>,
    event_times: EventTimes,
}

struct Pass {
    goal: Goal,
    /// How many removals each table had carried out at the last step.
    counts: [usize; PURGED.len()],
    /// The files that have no row to take out.
    clean: Seen,
    successors: Successors,
}

/// Removals that are recorded during a pass wait for the next.
#[derive(Clone, Copy)]
struct Goal {
    count: usize,
    mark: u64,
    retention_number: Option<usize>,
    expires_before: Option<i64>,
}

/// How far the lake has got with each removal.
pub fn carried(tables: &Tables, recorded: &Recorded) -> Vec<Carried> {
    let counts = PURGED.map(|table| recorded.count_of(tables[table].state.purged.mark).unwrap_or(0));
    let plays = &tables[SONGPLAYS].state.purged.plays;
    let carried = recorded.list.iter().enumerate().map(|(number, removal)| Carried {
        id: removal.id.clone(),
        is_finished: counts.iter().all(|&count| number < count),
        plays: plays.get(number).copied().unwrap_or(0),
    });
    carried.collect()
}

/// A table that is new or was emptied has nothing to take out, since only filtered batches fill it.
pub fn excuse_empty_tables(tables: &mut Tables, recorded: &Recorded) -> Result<()> {
    for table in tables.0.iter_mut().filter(|table| PURGED.contains(&table.layout) && table.files.is_empty()) {
        let mut change = table.change();
        change.state.purged.mark = recorded.mark(recorded.list.len());
        if change.state != table.state {
            table.commit(change)?;
            delta::checkpoint(table)?;
        }
    }
    Ok(())
}

/// How many removals the table has carried out.
fn count_in(table: &DeltaTable, recorded: &Recorded) -> Result<usize> {
    match recorded.count_of(table.state.purged.mark) {
        Some(count) => Ok(count),
        None if table.layout == ARCHIVE => Ok(0),
        // To carry out a retraction again would take the events that were sent after it.
        None => bail!(Permanent(format!(
            "{} lacks removals that {} has carried out; restore that folder, or run `consumer rebuild --sink lake`",
            recorded::FOLDER,
            table.layout.name
        ))),
    }
}

impl Goal {
    /// `finished` is the number of the first unfinished removal.
    fn new(recorded: &Recorded, finished: usize, now_ms: i64) -> Goal {
        let (count, retention_number) = (recorded.list.len(), recorded.retention_number());
        let is_retention_new = retention_number.is_some_and(|number| number >= finished);
        let lag = |horizon: i64| if is_retention_new { 0 } else { horizon.rem_euclid(EXPIRY_INTERVAL_MS) };
        let expires_before = recorded.rules.horizon(STORE, now_ms).map(|horizon| horizon - lag(horizon));
        Goal { count, mark: recorded.mark(count), retention_number, expires_before }
    }

    fn is_reached_in(&self, table: &DeltaTable) -> bool {
        table.state.purged.mark == self.mark && table.state.purged.expired_before >= self.expires_before
    }
}

impl Pass {
    /// Not if the retention has changed, another process has got further, or a table was restored.
    fn may_go_on(&self, recorded: &Recorded, counts: &[usize]) -> bool {
        recorded.retention_number() == self.goal.retention_number
            && recorded.count_of(self.goal.mark) == Some(self.goal.count)
            && counts.iter().zip(self.counts).all(|(count, earlier)| (earlier..=self.goal.count).contains(count))
    }
}

impl Purger {
    /// Goes on until the deadline, and for at least one file.
    pub fn step(&mut self, tables: &mut Tables, recorded: &Recorded, now_ms: i64, deadline: Instant) -> Result<Next> {
        let mut counts = [0; PURGED.len()];
        for (count, table) in counts.iter_mut().zip(PURGED) {
            *count = count_in(&tables[table], recorded)?;
        }
        let mut pass = match self.pass.take().filter(|pass| pass.may_go_on(recorded, &counts)) {
            Some(pass) => Pass { counts, ..pass },
            None => {
                let goal = Goal::new(recorded, counts.into_iter().min().unwrap_or(0), now_ms);
                if PURGED.iter().all(|table| goal.is_reached_in(&tables[table])) {
                    return Ok(Next::Nothing);
                }
                Pass { goal, counts, clean: Seen::default(), successors: Successors::default() }
            }
        };
        metrics::count_upkeep("purge");
        for (table, count) in PURGED.into_iter().zip(counts) {
            if !self.purge_table(&mut pass, tables, table, count, recorded, deadline)? {
                self.pass = Some(pass);
                return Ok(Next::AnotherStep);
            }
        }
        // The versions that `songplays` names as being in step with it still have the rows.
        if !positions::is_behind(&tables[SONGPLAYS].state.positions, &tables[STAGING_EVENTS].state.positions) {
            relink::commit_plays(tables, tables[SONGPLAYS].change())?;
        }
        Ok(Next::AnotherStep)
    }

    /// Says whether the table is done. It has carried out `count` removals.
    fn purge_table(
        &mut self,
        pass: &mut Pass,
        tables: &mut Tables,
        layout: &'static Table,
        count: usize,
        recorded: &Recorded,
        deadline: Instant,
    ) -> Result<bool> {
        let (goal, table) = (pass.goal, &tables[layout]);
        // A batch that was filtered a moment ago may have brought an expired play, whose time must not go before it.
        if goal.is_reached_in(table) && layout != SONGPLAYS {
            return Ok(true);
        }
        let scope = Scope::new(recorded, count..goal.count, goal.expires_before);
        let mut sweep = Sweep { table, change: table.change(), clean: &mut pass.clean, deadline };
        let is_done = if scope.is_empty() {
            true
        } else if layout == ARCHIVE {
            records::purge(&mut sweep, &scope, &recorded.rules, &mut self.event_times)?
        } else if layout == USERS {
            users::purge(&mut sweep, &scope, tables, &mut pass.successors)?
        } else if layout == TIME {
            events::purge_time(&mut sweep, &scope, &tables[SONGPLAYS])?
        } else {
            events::purge(&mut sweep, &scope)?
        };

        let (mut change, is_due) = (sweep.change, !goal.is_reached_in(table));
        let purged = &mut change.state.purged;
        if !change.removed.is_empty() {
            purged.newest_expired = purged.newest_expired.max(goal.expires_before.map(|end| end - 1));
        }
        if is_done && is_due {
            (purged.mark, purged.expired_before) = (goal.mark, goal.expires_before);
        }
        tables[layout].commit(change)?;
        // A vacuum keeps everything since a checkpoint, so without one here the replaced files would stay longer.
        if is_done && is_due {
            delta::checkpoint(&mut tables[layout])?;
        }
        Ok(is_done)
    }
}
