//! Adds a batch's instants to `time`, and tells which were new.

use anyhow::Result;
use futures::future::try_join_all;
use sparkify_schemas::Value;
use sparkify_schemas::tables::{self, TIME};
use tokio_postgres::types::Type;
use tokio_postgres::{Row, Transaction};

use super::statements::{self, Copy};
use super::values::{DAY_MS, Sql};
use crate::store::batch::PackedPlay;

/// With fewer instants, COPY's extra round trips cost more than it saves.
const WORTH_COPYING: usize = 1000;

/// `plays` are sorted by time, and so is the result. No other writer gets past a new instant until we commit.
pub async fn add(transaction: &Transaction<'_>, plays: &[PackedPlay]) -> Result<Vec<i64>> {
    let mut instants: Vec<i64> = plays.iter().map(|play| play.key.ts).collect();
    instants.dedup();
    if instants.len() >= WORTH_COPYING {
        let known = known(transaction, &instants).await?;
        instants.retain(|instant| known.binary_search(instant).is_err());
        // It fails only if another writer has added one of them since.
        if instants.is_empty()
            || statements::unless_a_key_exists(transaction, copy(transaction, &instants)).await?.is_some()
        {
            return Ok(instants);
        }
    }
    let sql = format!(
        "WITH added AS ({} ON CONFLICT DO NOTHING RETURNING start_time)
         SELECT coalesce(array_agg(start_time), '{{}}') FROM added",
        statements::insert(TIME)
    );
    sorted(&statements::with_arrays(transaction, &sql, &TIME.types(), instants.into_iter().map(tables::time)).await?)
}

async fn known(transaction: &Transaction<'_>, instants: &[i64]) -> Result<Vec<i64>> {
    // A day at a time, or each instant would be sought in every partition.
    let days = instants.chunk_by(|a, b| a / DAY_MS == b / DAY_MS).map(async |day| {
        let in_the_day = statements::spanning(day.iter().copied());
        let sql = format!("SELECT ARRAY(SELECT start_time FROM time WHERE {in_the_day} AND start_time = ANY($1))");
        let day: Vec<_> = day.iter().map(|&ts| Sql(Value::instant(ts))).collect();
        transaction.query_typed_one(&sql, &[(&day, Type::TIMESTAMPTZ_ARRAY)]).await
    });
    sorted(&try_join_all(days).await?)
}

async fn copy(transaction: &Transaction<'_>, instants: &[i64]) -> Result<u64> {
    let mut copy = Copy::start(transaction, TIME).await?;
    for &instant in instants {
        copy.add(&tables::time(instant)).await?;
    }
    copy.finish().await
}

/// Each row is one array of times.
fn sorted(rows: &[Row]) -> Result<Vec<i64>> {
    let mut instants = Vec::new();
    for row in rows {
        instants.extend(row.try_get::<_, Vec<Sql>>(0)?.iter().filter_map(|time| match time.0 {
            Value::Time(micros) => Some(micros / 1000),
            _ => None,
        }));
    }
    instants.sort_unstable();
    Ok(instants)
}
