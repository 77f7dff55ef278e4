//! Reads rows from Postgres and Cassandra as JSON values, and compares them with expected ones.

use std::collections::BTreeMap;
use std::time::Duration;

use scylla::client::execution_profile::ExecutionProfile;
use scylla::client::session::Session;
use scylla::client::session_builder::SessionBuilder;
use scylla::response::{PagingState, PagingStateResponse};
use scylla::value::CqlValue;
use serde_json::{Value, json};
use tokio_postgres::types::Type;
use tokio_postgres::{Client, NoTls};

use crate::{block_on, staging};

/// A JSON array with a row's columns. Times are epoch milliseconds.
pub type Row = Value;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Store {
    Postgres,
    Cassandra,
    Lake,
}

impl Store {
    pub fn tables(self) -> &'static [Table] {
        match self {
            Self::Postgres => &[Table::Songplays, Table::Users, Table::Songs, Table::Artists, Table::Time],
            Self::Lake => &[
                Table::Songplays,
                Table::Users,
                Table::Songs,
                Table::Artists,
                Table::Time,
                Table::StagingEvents,
                Table::StagingSongs,
                Table::Archive,
            ],
            Self::Cassandra => &[Table::SessionLibrary, Table::UserSessionLibrary, Table::SongListeners, Table::UserSessions],
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Table {
    Songplays,
    Users,
    Songs,
    Artists,
    Time,
    SessionLibrary,
    UserSessionLibrary,
    SongListeners,
    UserSessions,
    StagingEvents,
    StagingSongs,
    Archive,
}

impl Table {
    /// The first store that has it.
    pub fn store(self) -> Store {
        [Store::Postgres, Store::Cassandra, Store::Lake].into_iter().find(|it| it.tables().contains(&self)).unwrap()
    }

    pub fn name(self) -> &'static str {
        self.definition().0
    }

    /// The columns that the model predicts: all the promised ones but `songplay_id`, whose recipe is not promised,
    /// and a record's place in Kafka.
    pub fn columns(self) -> &'static str {
        self.definition().1
    }

    /// The model has records as JSON values, so the archive's text is parsed.
    pub fn in_the_models_form(self, row: Row) -> Row {
        match self {
            Self::Archive => json!([serde_json::from_str::<Value>(row[0].as_str().unwrap()).unwrap()]),
            _ => row,
        }
    }

    pub(crate) fn select(self) -> String {
        format!("SELECT {} FROM {{ns}}.{}", self.columns(), self.name())
    }

    fn definition(self) -> (&'static str, &'static str) {
        match self {
            Self::Songplays => (
                "songplays",
                "start_time, user_id, level, song_id, artist_id, session_id, item_in_session, location, user_agent, \
                 song_title, artist_name, length",
            ),
            Self::Users => ("users", "user_id, first_name, last_name, gender, level"),
            Self::Songs => ("songs", "song_id, title, artist_id, year, duration"),
            Self::Artists => ("artists", "artist_id, name, location, latitude, longitude"),
            Self::Time => ("time", "start_time, hour, day, week, month, year, weekday, iso_year"),
            Self::SessionLibrary => ("session_library", "sessionid, iteminsession, userid, ts, artist, song, length"),
            Self::UserSessionLibrary => {
                ("user_session_library", "userid, sessionid, iteminsession, ts, artist, song, firstname, lastname")
            }
            Self::SongListeners => ("song_listeners", "song, userid, firstname, lastname"),
            Self::UserSessions => ("user_sessions", "userid, day, sessionid"),
            Self::StagingEvents => ("staging_events", staging::EVENT_COLUMNS),
            Self::StagingSongs => ("staging_songs", staging::SONG_COLUMNS),
            Self::Archive => ("archive", "value"),
        }
    }
}

/// Fails with a few of the rows that are missing or extra, if any are. Order does not count, and repeats do.
pub fn difference(table: Table, expected: &[Row], found: &[Row]) -> Result<(), String> {
    let mut surplus = BTreeMap::<String, i64>::new();
    for (rows, weight) in [(expected, -1), (found, 1)] {
        rows.iter().for_each(|row| *surplus.entry(row.to_string()).or_default() += weight);
    }
    let describe = |label: &str, sign: i64| -> String {
        let rows = surplus.iter().filter(|(_, count)| count.signum() == sign);
        rows.take(5).map(|(row, _)| format!("\n  {label} {row:.400}")).collect()
    };
    let rows = describe("missing", -1) + &describe("extra  ", 1);
    if rows.is_empty() {
        return Ok(());
    }
    Err(format!("{} ({}) has {} rows for {}:{rows}", table.name(), table.columns(), found.len(), expected.len()))
}

pub struct Postgres {
    pub client: Client,
    namespace: String,
}

impl Postgres {
    pub fn connect(url: &str, namespace: &str) -> Self {
        let client = block_on(async {
            let (client, connection) = tokio_postgres::connect(url, NoTls).await.unwrap();
            tokio::spawn(connection);
            client
        });
        Self { client, namespace: namespace.to_owned() }
    }

    /// Runs any number of statements.
    #[track_caller]
    pub fn execute(&self, sql: &str) {
        block_on(self.client.batch_execute(&sql.replace("{ns}", &self.namespace))).unwrap();
    }

    #[track_caller]
    pub fn query(&self, sql: &str) -> Vec<Row> {
        self.try_query(sql).unwrap()
    }

    pub fn try_query(&self, sql: &str) -> Result<Vec<Row>, String> {
        // In one round trip, which a pooler needs.
        let rows = block_on(self.client.query_typed(&sql.replace("{ns}", &self.namespace), &[]));
        let rows = rows.map_err(|error| format!("{sql}: {error:?}"))?;
        Ok(rows.iter().map(|row| (0..row.len()).map(|column| postgres_value(row, column)).collect()).collect())
    }
}

fn postgres_value(row: &tokio_postgres::Row, column: usize) -> Value {
    match *row.columns()[column].type_() {
        Type::BOOL => json!(row.get::<_, Option<bool>>(column)),
        Type::INT4 => json!(row.get::<_, Option<i32>>(column)),
        Type::INT8 => json!(row.get::<_, Option<i64>>(column)),
        Type::FLOAT8 => json!(row.get::<_, Option<f64>>(column)),
        Type::TIMESTAMPTZ => {
            let time = row.get::<_, Option<std::time::SystemTime>>(column);
            json!(time.map(|time| jiff::Timestamp::try_from(time).unwrap().as_millisecond()))
        }
        _ => json!(row.get::<_, Option<&str>>(column)),
    }
}

pub struct Cassandra {
    pub session: Session,
    namespace: String,
}

impl Cassandra {
    pub fn connect(nodes: &str, namespace: &str) -> Self {
        // Tests change the schema all the time, and reading it back is most of a connection's cost.
        let builder = SessionBuilder::new().known_nodes(nodes.split(',')).keyspaces_to_fetch(["system_auth"]);
        let builder = builder.fetch_schema_metadata(false).refresh_metadata_on_auto_schema_agreement(false);
        // A DROP waits for every table to be flushed.
        let patient = ExecutionProfile::builder().request_timeout(Some(Duration::from_secs(90))).build();
        Self::on(block_on(builder.default_execution_profile_handle(patient.into_handle()).build()).unwrap(), namespace)
    }

    pub fn on(session: Session, namespace: &str) -> Self {
        Self { session, namespace: namespace.to_owned() }
    }

    #[track_caller]
    pub fn execute(&self, cql: &str) {
        block_on(self.session.query_unpaged(cql.replace("{ns}", &self.namespace), ())).unwrap();
    }

    #[track_caller]
    pub fn query(&self, cql: &str) -> Vec<Row> {
        self.try_query(cql).unwrap()
    }

    pub fn try_query(&self, cql: &str) -> Result<Vec<Row>, String> {
        let mut rows = Vec::new();
        self.visit(cql, |row| rows.push(row)).map(|()| rows)
    }

    /// Reads a page at a time.
    pub fn visit(&self, cql: &str, mut visit: impl FnMut(Row)) -> Result<(), String> {
        let (statement, mut page) = (cql.replace("{ns}", &self.namespace), PagingState::start());
        loop {
            let result = block_on(self.session.query_single_page(statement.as_str(), (), page));
            let (result, more) = result.map_err(|error| format!("{cql}: {error}"))?;
            for row in result.into_rows_result().unwrap().rows::<scylla::value::Row>().unwrap() {
                visit(row.unwrap().columns.into_iter().map(|it| it.map_or(Value::Null, cassandra_value)).collect());
            }
            match more {
                PagingStateResponse::HasMorePages { state } => page = state,
                PagingStateResponse::NoMorePages => return Ok(()),
            }
        }
    }
}

fn cassandra_value(value: CqlValue) -> Value {
    match value {
        CqlValue::Boolean(flag) => json!(flag),
        CqlValue::Int(number) => json!(number),
        CqlValue::BigInt(number) => json!(number),
        CqlValue::Double(number) => json!(number),
        CqlValue::Timestamp(time) => json!(time.0),
        CqlValue::Text(text) => json!(text),
        CqlValue::List(items) | CqlValue::Set(items) => items.into_iter().map(cassandra_value).collect(),
        CqlValue::Map(pairs) => {
            pairs.into_iter().map(|(key, value)| (key.into_string().unwrap(), cassandra_value(value))).collect()
        }
        other => panic!("the harness cannot read {other:?}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_comparison_sees_missing_extra_changed_and_repeated_rows_but_not_order() {
        let (a, b) = (json!([1, "a"]), json!([2, "b"]));
        let expected = [a.clone(), b.clone()];
        assert_eq!(difference(Table::Users, &expected, &[b.clone(), a.clone()]), Ok(()));
        for found in [json!([a]), json!([a, b, [3, "c"]]), json!([a, [2, null]]), json!([a, b, b])] {
            assert!(difference(Table::Users, &expected, found.as_array().unwrap()).is_err(), "{found}");
        }
    }
}
