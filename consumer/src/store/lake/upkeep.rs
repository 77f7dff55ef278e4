//! Shares the time between writes among the tables' checkpoints, compaction and vacuum.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use anyhow::Result;
use sparkify_schemas::tables::ARCHIVE;

use super::delta::{self, Damaged, DeltaTable, Effort};
use super::tables::Tables;
use super::{archive, metrics, upgrade};

/// A table is vacuumed when that is due, and also four times in `--lake-vacuum-after`, or this often if that is more.
const LONGEST_VACUUM_PAUSE: Duration = Duration::from_secs(3600);
/// Damage that only an operator can mend is looked at again, and reported again, this often.
const DAMAGE_PAUSE: Duration = Duration::from_secs(600);

#[derive(Default)]
pub struct Upkeep {
    /// The table to begin with, so that none starves.
    next: usize,
    next_vacuum: HashMap<&'static str, Instant>,
    found_damaged: HashMap<&'static str, Instant>,
}

impl Upkeep {
    /// Goes on until the deadline, and for at least one table. With none, it does all that is due.
    pub fn run(
        &mut self,
        tables: &mut Tables,
        effort: Effort,
        vacuum_after: Duration,
        deadline: Option<Instant>,
    ) -> Result<()> {
        let has_time = || deadline.is_none_or(|deadline| Instant::now() < deadline);
        for _ in 0..tables.0.len() {
            self.next = (self.next + 1) % tables.0.len();
            let table = &mut tables.0[self.next];
            self.compact(table, effort, has_time)?;
            if delta::checkpoint_if_due(table)? {
                metrics::count_upkeep("checkpoint");
            }
            let pause = LONGEST_VACUUM_PAUSE.min(vacuum_after / 4);
            if deadline.is_none() || self.next_vacuum.get(table.layout.name).is_none_or(|&due| due <= Instant::now()) {
                let next_in = vacuum(table, vacuum_after, pause)?;
                self.next_vacuum.insert(table.layout.name, Instant::now() + next_in);
            }
            if !has_time() {
                break;
            }
        }
        Ok(())
    }

    /// Damage is reported, and stops neither the plays nor the other tables' upkeep.
    fn compact(&mut self, table: &mut DeltaTable, effort: Effort, has_time: impl Fn() -> bool) -> Result<()> {
        if self.found_damaged.get(table.layout.name).is_some_and(|found| found.elapsed() < DAMAGE_PAUSE) {
            return Ok(());
        }
        match merge_files(table, effort, has_time) {
            Err(error) if error.is::<Damaged>() => {
                tracing::error!("{error:#}");
                metrics::count_damage();
                self.found_damaged.insert(table.layout.name, Instant::now());
                Ok(())
            }
            outcome => outcome,
        }
    }
}

fn merge_files(table: &mut DeltaTable, effort: Effort, has_time: impl Fn() -> bool) -> Result<()> {
    if table.layout == ARCHIVE && !table.has_only_our_commits() {
        archive::take_back(table)?;
    }
    while let Some(change) = delta::compact(table, effort)? {
        table.commit(change)?;
        metrics::count_upkeep("compaction");
        if !has_time() {
            break;
        }
    }
    Ok(())
}

/// Gives the time until the next, which is at most `pause`.
fn vacuum(table: &mut DeltaTable, keep: Duration, pause: Duration) -> Result<Duration> {
    let vacuumed = delta::vacuum(table, keep)?;
    if vacuumed.has_deleted {
        metrics::count_upkeep("vacuum");
    }
    if table.layout == ARCHIVE {
        upgrade::delete_late_puts(&table.objects)?;
    }
    Ok(vacuumed.next_in.map_or(pause, |due| due.min(pause)))
}
