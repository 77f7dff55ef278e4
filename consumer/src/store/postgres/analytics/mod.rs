//! Asks the analyst's questions of Postgres, for `consumer query` and `consumer report`.

mod answers;

use anyhow::Result;
use sparkify_schemas::{Period, questions};
use tokio_postgres::Transaction;
use tokio_postgres::types::{ToSql, Type};

pub use self::answers::*;
use super::values::Sql;
use super::{Postgres, quality};
use crate::store::quality::Check;

/// What a statement may name in braces. It ignores those that it does not name.
#[derive(Clone, Copy, Default)]
pub struct Parameters {
    pub period: Period,
    /// Only plays in this hour of the day, in UTC.
    pub hour: Option<i32>,
    /// The most rows of a ranking.
    pub limit: Option<i64>,
    /// The length of each [`Slot`] of a timeline.
    pub step_seconds: Option<i64>,
}

/// A view of the tables at one moment, so that several answers agree with each other while plays arrive.
pub struct Snapshot<'a>(Transaction<'a>);

impl Postgres {
    pub async fn snapshot(&mut self) -> Result<Snapshot<'_>> {
        self.require_tables().await?;
        let transaction = self.begin().await?;
        let setup = "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY;
                     SET LOCAL jit = off; SET LOCAL work_mem = '64MB'";
        transaction.batch_execute(setup).await?;
        Ok(Snapshot(transaction))
    }
}

impl Snapshot<'_> {
    /// Runs the statement whose rows are `A`s.
    pub async fn ask<A: Answer>(&self, parameters: Parameters) -> Result<Vec<A>> {
        let Parameters { period, hour, limit, step_seconds } = parameters;
        let [from, to] = [period.from, period.to].map(Sql::bound);
        let named: [(&str, &(dyn ToSql + Sync), Type); _] = [
            ("{from}", &from, Type::TIMESTAMPTZ),
            ("{to}", &to, Type::TIMESTAMPTZ),
            ("{hour}", &hour, Type::INT4),
            ("{limit}", &limit, Type::INT8),
            ("{step_seconds}", &step_seconds, Type::INT8),
        ];
        // The transaction's search path finds our tables, so they need no schema name.
        let mut sql = A::STATEMENT.replace("{plays}", questions::PLAYS).replace("{ns}.", "");
        let mut bound = Vec::new();
        for (name, value, sql_type) in named {
            bound.push((value, sql_type));
            sql = sql.replace(name, &format!("${}", bound.len()));
        }
        self.0.query_typed(&sql, &bound).await?.iter().map(A::read).collect()
    }

    /// Of the whole tables, whatever the period.
    pub async fn checks(&self) -> Result<Vec<Check>> {
        Ok(quality::check(&self.0).await?.checks)
    }
}
