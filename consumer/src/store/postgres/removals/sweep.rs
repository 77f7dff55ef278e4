//! Deletes a removal's plays in order of time, a stretch a step, with the rows of `time` that only they had.
//!
//! No index leads from a user to their plays, since it would slow every write. One pass over the primary key finds
//! those of any number of users.

use anyhow::Result;
use sparkify_schemas::{Period, TS_RANGE, Value};
use tokio_postgres::Transaction;
use tokio_postgres::types::Type;

use crate::store::postgres::values::Sql;

/// A step ends with the instant at which it has read or deleted this many plays.
const READ_AT_ONCE: usize = 100_000;
const DELETED_AT_ONCE: usize = 10_000;

/// In microseconds, a time after any partition.
const AFTER_ALL: i64 = TS_RANGE.end * 1000;

/// The plays of a period: everyone's, or only these users'.
#[derive(Clone, Copy)]
pub struct Doomed<'a> {
    pub period: Period,
    pub users: Option<&'a [i64]>,
}

/// From `$1` to `$2`, both included.
const IN_STRETCH: &str = "start_time BETWEEN coalesce($1, '-infinity') AND coalesce($2, 'infinity')";
/// As a join, this might read the stretch again for each user.
const OF_USERS: &str = "($3 IS NULL OR user_id IN (SELECT unnest($3))) IS TRUE";

/// Goes on from where the removal's last step ended. Returns whether it has reached the period's end.
pub async fn step(transaction: &Transaction<'_>, removal: &str, doomed: Doomed<'_>) -> Result<bool> {
    let saved =
        transaction.query_typed_one("SELECT resume_at FROM removals WHERE id = $1", &[(&removal, Type::TEXT)]).await?;
    let first = micros(saved.get(0)).or(doomed.period.from.map(|from| from * 1000));
    let last = doomed.period.to.map(|to| to * 1000 - 1);

    let sql = format!(
        "WITH ahead AS MATERIALIZED (
             SELECT start_time, user_id FROM songplays WHERE {IN_STRETCH} ORDER BY start_time LIMIT {READ_AT_ONCE} + 1
         )
         SELECT coalesce((SELECT start_time FROM ahead WHERE {OF_USERS} OFFSET {DELETED_AT_ONCE} LIMIT 1),
                         (SELECT start_time FROM ahead OFFSET {READ_AT_ONCE}))"
    );
    let pause = micros(query(transaction, &sql, [first, last], doomed.users).await?.get(0));
    let plays = delete(transaction, [first, pause.or(last)], doomed.users).await?;
    let resume_at = pause.or(last).map_or(AFTER_ALL, |done| done + 1);
    save(transaction, removal, plays, Some(resume_at)).await?;
    Ok(pause.is_none())
}

/// Deletes all in one statement, and counts the plays. The stretch is in microseconds.
pub async fn delete(transaction: &Transaction<'_>, stretch: [Option<i64>; 2], users: Option<&[i64]>) -> Result<u64> {
    // The statement still sees the plays that it deletes, so it asks whether an instant has any others.
    let unused_times = match users {
        None => IN_STRETCH.into(),
        Some(_) => format!(
            "{IN_STRETCH} AND start_time = ANY(ARRAY(
                 SELECT DISTINCT start_time FROM plays WHERE NOT EXISTS (
                     SELECT FROM songplays
                     WHERE {IN_STRETCH} AND start_time = plays.start_time AND NOT {OF_USERS} OFFSET 0
                 )
             ))"
        ),
    };
    let sql = format!(
        "WITH plays AS (DELETE FROM songplays WHERE {IN_STRETCH} AND {OF_USERS} RETURNING start_time),
              times AS (DELETE FROM time WHERE {unused_times})
         SELECT count(*) FROM plays"
    );
    Ok(query(transaction, &sql, stretch, users).await?.get::<_, i64>(0) as u64)
}

/// Adds to the removal's count of plays, and notes where its next step begins.
pub async fn save(transaction: &Transaction<'_>, removal: &str, plays: u64, resume_at: Option<i64>) -> Result<()> {
    let sql = "UPDATE removals SET plays = plays + $2, resume_at = $3 WHERE id = $1";
    let (plays, resume_at) = (plays as i64, time(resume_at));
    transaction
        .execute_typed(sql, &[(&removal, Type::TEXT), (&plays, Type::INT8), (&resume_at, Type::TIMESTAMPTZ)])
        .await?;
    Ok(())
}

async fn query(
    transaction: &Transaction<'_>,
    sql: &str,
    stretch: [Option<i64>; 2],
    users: Option<&[i64]>,
) -> Result<tokio_postgres::Row> {
    let [first, last] = stretch.map(time);
    let parameters =
        [(&first as _, Type::TIMESTAMPTZ), (&last as _, Type::TIMESTAMPTZ), (&users as _, Type::INT8_ARRAY)];
    Ok(transaction.query_typed_one(sql, &parameters).await?)
}

fn time(micros: Option<i64>) -> Sql<'static> {
    Sql(micros.map_or(Value::Null, Value::Time))
}

fn micros(time: Sql) -> Option<i64> {
    match time.0 {
        Value::Time(micros) => Some(micros),
        _ => None,
    }
}
