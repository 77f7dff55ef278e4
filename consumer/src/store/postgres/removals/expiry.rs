//! Expiry: drops the partitions that have passed the horizon, and deletes the plays that are left before it.

use std::time::Duration;

use anyhow::Result;
use sparkify_schemas::{Order, Period, Removal, Removals};
use tokio_postgres::Transaction;

use super::sweep::{self, Doomed};
use crate::store::postgres::values::{DAY_MS, HOUR_MS};
use crate::store::postgres::{PROFILE, partitions, users};
use crate::store::removing::Next;

/// How long a step tries to drop a table's partitions. Plays wait meanwhile.
const DROP_FOR: Duration = Duration::from_millis(50);

/// The `retention` of its row, by which `drop_partition` knows what has expired.
pub fn retention_set_by(removal: &Removal) -> Option<String> {
    let Order::Retain { store, keep } = &removal.order else { return None };
    let span = keep.as_ref().and_then(|keep| keep.parse::<jiff::Span>().ok());
    (store == PROFILE.name).then(|| span.map_or("forever".into(), |span| span.to_string()))
}

/// A step of the expiry that goes on once every removal is finished. Its plays are counted with the latest `retain`.
pub async fn keep_up(transaction: &Transaction<'_>, removals: &Removals, horizon: i64) -> Result<Next> {
    let is_done = match removals.list().iter().rfind(|removal| retention_set_by(removal).is_some()) {
        Some(retain) => step(transaction, &retain.id, lagging(horizon)).await?,
        None => true,
    };
    Ok(if is_done { Next::Nothing } else { Next::AnotherStep })
}

/// Dropping a day is far cheaper than deleting it, so this waits for the day's end. Only its first hour goes sooner,
/// which keeps any play from waiting more than 23 hours.
fn lagging(horizon: i64) -> i64 {
    let into_day = horizon.rem_euclid(DAY_MS);
    horizon - into_day + if into_day >= DAY_MS - HOUR_MS { HOUR_MS } else { 0 }
}

/// Returns whether all that is before `cutoff` has gone.
pub async fn step(transaction: &Transaction<'_>, removal: &str, cutoff: i64) -> Result<bool> {
    // A long enough retention reaches back further than Postgres's calendar.
    let cutoff = cutoff.max(0);
    let dropped = partitions::drop_before(transaction, Some(cutoff), DROP_FOR).await?;
    if dropped.partitions > 0 {
        sweep::save(transaction, removal, dropped.plays, None).await?;
        return Ok(false);
    }
    // This also empties a partition that cannot be dropped just now.
    if !sweep::step(transaction, removal, Doomed { period: Period { from: None, to: Some(cutoff) }, users: None })
        .await?
    {
        return Ok(false);
    }
    // A slow writer may have put plays behind the sweep.
    let stragglers = sweep::delete(transaction, [None, Some(cutoff * 1000 - 1)], None).await?;
    sweep::save(transaction, removal, stragglers, None).await?;
    users::expire(transaction, cutoff).await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn expiry_is_never_early_nor_a_day_late_and_moves_only_on_the_hour() {
        for horizon in (0..3 * DAY_MS).step_by(59_999) {
            assert!((0..DAY_MS - HOUR_MS).contains(&(horizon - lagging(horizon))), "{horizon}");
            assert_eq!(lagging(horizon), lagging(horizon / HOUR_MS * HOUR_MS));
        }
    }
}
