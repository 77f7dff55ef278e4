//! The ways to send many rows: COPY for those known to be new, and one array a column for the rest.

use anyhow::Result;
use bytes::{BufMut, Bytes, BytesMut};
use futures::SinkExt;
use sparkify_schemas::{Table, Type as Column, Value};
use tokio_postgres::error::SqlState;
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Row, Transaction};

use super::values::{Sql, array_type, encode};

/// Bounds the memory of one statement or one COPY message, however long the texts.
const ARRAY_BYTES: usize = 1 << 20;
const COPY_BYTES: usize = 64 << 10;

/// A binary COPY in progress. One key that exists already fails all of it.
///
/// The driver's own writer sends a message for every 4 KiB, each of which wakes the connection's task.
pub struct Copy {
    sink: std::pin::Pin<Box<tokio_postgres::CopyInSink<Bytes>>>,
    buffer: BytesMut,
}

impl Copy {
    pub async fn start(transaction: &Transaction<'_>, table: &Table) -> Result<Copy> {
        let sql = format!("COPY {} ({}) FROM STDIN BINARY", table.name, table.names().join(", "));
        let header = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";
        Ok(Copy { sink: Box::pin(transaction.copy_in(&sql).await?), buffer: BytesMut::from(&header[..]) })
    }

    pub async fn add(&mut self, row: &[Value<'_>]) -> Result<()> {
        self.buffer.put_i16(row.len() as i16);
        for &value in row {
            self.buffer.put_i32(if matches!(value, Value::Null) { -1 } else { value.size() as i32 });
            encode(value, &mut self.buffer);
        }
        if self.buffer.len() >= COPY_BYTES {
            self.sink.send(self.buffer.split().freeze()).await?;
        }
        Ok(())
    }

    pub async fn finish(mut self) -> Result<u64> {
        self.buffer.put_i16(-1);
        self.sink.send(self.buffer.freeze()).await?;
        Ok(self.sink.as_mut().finish().await?)
    }
}

/// A condition that holds for all these times. It is written out, so that the planner skips the other partitions.
pub fn spanning(instants: impl Iterator<Item = i64> + Clone) -> String {
    let literal = |ts: Option<i64>| jiff::Timestamp::from_millisecond(ts?).ok();
    match (literal(instants.clone().min()), literal(instants.max())) {
        (Some(first), Some(last)) => format!("start_time BETWEEN '{first}' AND '{last}'"),
        _ => "true".into(),
    }
}

/// A condition that the column is in the period whose ends are `$1` and `$2`.
pub fn in_period(column: &str) -> String {
    format!("{column} >= coalesce($1, '-infinity') AND {column} < coalesce($2, 'infinity')")
}

pub fn has_code(error: &anyhow::Error, code: &SqlState) -> bool {
    error.downcast_ref::<tokio_postgres::Error>().and_then(|error| error.code()) == Some(code)
}

/// Runs a COPY so that a key which exists already undoes it alone, and not the transaction.
pub async fn unless_a_key_exists(
    transaction: &Transaction<'_>,
    copy: impl Future<Output = Result<u64>>,
) -> Result<Option<u64>> {
    transaction.batch_execute("SAVEPOINT copying").await?;
    match copy.await {
        Err(error) if has_code(&error, &SqlState::UNIQUE_VIOLATION) => {
            Ok(transaction.batch_execute("ROLLBACK TO copying").await.map(|()| None)?)
        }
        outcome => outcome.map(Some),
    }
}

/// A query that yields the rows given to [`with_arrays`], as the first `width` columns of `table`.
pub fn unnest(table: &Table, width: usize) -> String {
    let columns =
        (1..).zip(table.names().into_iter().take(width)).map(|(number, name)| format!("unnest(${number}) AS {name}"));
    format!("SELECT {}", columns.collect::<Vec<_>>().join(", "))
}

/// An INSERT of whole rows, up to its ON CONFLICT clause, in which the stored row is `old`.
pub fn insert(table: &Table) -> String {
    let (name, columns) = (table.name, table.names().join(", "));
    format!("INSERT INTO {name} AS old ({columns}) SELECT * FROM ({}) new", unnest(table, table.columns.len()))
}

pub fn on_conflict_replace(table: &Table) -> String {
    let names = table.names();
    let (key, rest) = names.split_at(table.key_len);
    format!("ON CONFLICT ({}) DO UPDATE SET ({}) = ({})", key.join(", "), rest.join(", "), qualified("excluded", rest))
}

fn qualified(row: &str, names: &[&str]) -> String {
    names.iter().map(|name| format!("{row}.{name}")).collect::<Vec<_>>().join(", ")
}

/// Writes the rows that are absent or different, and counts them. Keys must be distinct, and sorted to avoid deadlock.
pub async fn upsert<'a>(
    transaction: &Transaction<'_>,
    table: &Table,
    rows: impl IntoIterator<Item: AsRef<[Value<'a>]>>,
) -> Result<u64> {
    let names = table.names();
    let (key, rest) = names.split_at(table.key_len);
    let rows: Vec<_> = rows.into_iter().collect();
    let times = table.event_time_column().into_iter().flat_map(|at| rows.iter().map(move |row| row.as_ref()[at]));
    let in_their_span = spanning(times.filter_map(|time| time.millis()));
    // Equal rows are left out first, because ON CONFLICT would lock each, which writes to its page.
    let sql = format!(
        "{} WHERE NOT EXISTS (
             SELECT FROM {} same WHERE {in_their_span} AND ({}) = ({}) AND ({}) IS NOT DISTINCT FROM ({}) OFFSET 0
         ) {}",
        insert(table),
        table.name,
        qualified("same", key),
        qualified("new", key),
        qualified("same", rest),
        qualified("new", rest),
        on_conflict_replace(table),
    );
    count(transaction, &sql, &table.types(), rows).await
}

pub async fn delete(transaction: &Transaction<'_>, table: &Table, keys: &[Vec<Value<'_>>]) -> Result<u64> {
    let key = table.names()[..table.key_len].join(", ");
    let sql = format!("DELETE FROM {} WHERE ({key}) IN ({})", table.name, unnest(table, table.key_len));
    count(transaction, &sql, &table.types(), keys).await
}

/// Runs an INSERT, UPDATE or DELETE by [`with_arrays`], and counts the rows that it changed.
pub async fn count<'a>(
    transaction: &Transaction<'_>,
    sql: &str,
    columns: &[Column],
    rows: impl IntoIterator<Item: AsRef<[Value<'a>]>>,
) -> Result<u64> {
    let sql = format!("WITH changed AS ({sql} RETURNING 1) SELECT count(*) FROM changed");
    let counts = with_arrays(transaction, &sql, columns, rows).await?;
    Ok(counts.iter().map(|row| row.get::<_, i64>(0) as u64).sum())
}

/// Runs `sql` with one array a column as its parameters, as many times as the rows' size needs.
pub async fn with_arrays<'a>(
    transaction: &Transaction<'_>,
    sql: &str,
    columns: &[Column],
    rows: impl IntoIterator<Item: AsRef<[Value<'a>]>>,
) -> Result<Vec<Row>> {
    let mut rows = rows.into_iter().peekable();
    let mut returned = Vec::new();
    while let Some(first) = rows.peek() {
        let mut arrays: Vec<Vec<Sql>> = first.as_ref().iter().map(|_| Vec::new()).collect();
        let mut bytes = 0;
        while let Some(row) = rows.next_if(|_| bytes < ARRAY_BYTES) {
            for (array, &value) in arrays.iter_mut().zip(row.as_ref()) {
                array.push(Sql(value));
                bytes += size_of::<Sql>() + value.size();
            }
        }
        let types = columns.iter().copied().map(array_type);
        let parameters: Vec<(&(dyn ToSql + Sync), Type)> = arrays.iter().map(|array| array as _).zip(types).collect();
        returned.extend(transaction.query_typed(sql, &parameters).await?);
    }
    Ok(returned)
}
