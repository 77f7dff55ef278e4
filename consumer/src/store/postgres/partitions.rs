//! Has partitions made and dropped. The functions in `partitions.sql` do it, so that a role needs no right to DDL.

use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::Result;
use sparkify_schemas::tables::SONGPLAYS;
use sparkify_schemas::{Table, Value};
use tokio_postgres::Transaction;
use tokio_postgres::types::Type;

use super::values::Sql;
use super::{Lock, PROFILE, Postgres};

/// The tables that are divided by time, each before those that it may refer to.
fn divided_tables() -> Vec<&'static str> {
    let is_divided = |table: &&&Table| table.event_time_column().is_some();
    PROFILE.tables.iter().filter(is_divided).map(|table| table.name).collect()
}

/// The times for which every table had a partition, when this connection last looked.
///
/// If one has been dropped since, a write fails, and the next connection looks again.
#[derive(Default)]
pub struct Room(Vec<Range<i64>>);

impl Room {
    fn has(&self, ts: i64) -> bool {
        let next = self.0.partition_point(|span| span.end <= ts);
        self.0.get(next).is_some_and(|span| span.contains(&ts))
    }
}

impl Postgres {
    /// Each partition is made in a transaction of its own, since a server has room for only so many locks.
    pub(super) async fn make_room(&mut self, instants: impl Iterator<Item = i64>) -> Result<()> {
        let mut has_looked = false;
        for ts in instants {
            if !self.room.has(ts) && !has_looked {
                self.room = self.find_room().await?;
                has_looked = true;
            }
            if !self.room.has(ts) {
                // With users' foreign keys, attaching locks other tables, and could deadlock with a writer.
                let transaction = self.begin_writing(Lock::Exclusive).await?;
                transaction
                    .execute_typed("SELECT make_room($1)", &[(&Sql(Value::instant(ts)), Type::TIMESTAMPTZ)])
                    .await?;
                transaction.commit().await?;
                self.room = self.find_room().await?;
            }
        }
        Ok(())
    }

    async fn find_room(&self) -> Result<Room> {
        let sql = format!(
            "SELECT greatest(lower(span), 'epoch'), upper(span) FROM unnest((
                 SELECT range_intersect_agg(spans) FROM (
                     SELECT range_agg(span) AS spans FROM \"{}\".partitions() GROUP BY parent
                 ) tables HAVING count(*) = {}
             )) span",
            self.namespace,
            divided_tables().len()
        );
        let rows = self.client.query_typed(&sql, &[]).await?;
        let spans =
            rows.iter().filter_map(|row| Some(row.get::<_, Sql>(0).0.millis()?..row.get::<_, Sql>(1).0.millis()?));
        Ok(Room(spans.collect()))
    }
}

#[derive(Default)]
pub struct Dropped {
    pub partitions: usize,
    pub plays: u64,
}

/// Drops the partitions that end by `end`, as far as they are expired or empty, and not in use.
///
/// It goes on with a table for only so long.
pub async fn drop_before(transaction: &Transaction<'_>, end: Option<i64>, for_each: Duration) -> Result<Dropped> {
    // Plays that stay keep their times.
    let sql = "SELECT partition::oid FROM partitions()
               WHERE parent = $1 AND upper(span) <= coalesce($2, 'infinity') AND (parent = 'songplays' OR NOT EXISTS (
                   SELECT FROM songplays WHERE start_time >= lower(span) AND start_time < upper(span) OFFSET 0
               ))
               ORDER BY span";
    let mut dropped = Dropped::default();
    for table in divided_tables() {
        let due = transaction.query_typed(sql, &[(&table, Type::NAME), (&Sql::bound(end), Type::TIMESTAMPTZ)]).await?;
        let began = Instant::now();
        for row in due.iter().take_while(|_| began.elapsed() < for_each) {
            let partition: u32 = row.get(0);
            let answer = transaction.query_typed_one("SELECT drop_partition($1)", &[(&partition, Type::OID)]).await?;
            if let Some(rows) = answer.get::<_, Option<i64>>(0) {
                dropped.partitions += 1;
                dropped.plays += if table == SONGPLAYS.name { rows as u64 } else { 0 };
            }
        }
    }
    Ok(dropped)
}
