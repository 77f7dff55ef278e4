//! The analyst's usual questions. `consumer query` and `consumer report` both ask them here.

use anyhow::{Result, ensure};
use sparkify_runtime::Usage;
use sparkify_schemas::{Value, parse_time_flag};
use tokio_postgres::types::Type;
use tokio_postgres::{Row, Transaction};

use super::values::{self, Sql};
use super::{Postgres, quality};
use crate::cli::output::Sheet;
use crate::store::contract::Check;

/// Whatever the session's time zone.
const HOUR: &str = "date_part('hour', start_time AT TIME ZONE 'UTC')::int";

#[derive(clap::Subcommand)]
pub enum Analysis {
    /// The most played songs, whether or not the catalogue has them
    TopSongs(Ranking),
    /// The most played artists, by the name in the log
    TopArtists(Ranking),
    /// The users with the most plays, with their present name and level
    TopUsers(Ranking),
    /// Plays in each hour of the day, in UTC
    ByHour {
        #[command(flatten)]
        period: Period,
        /// Only the N busiest hours, busiest first
        #[arg(long, value_name = "N", value_parser = at_least_one)]
        limit: Option<i64>,
    },
    /// Free against paid: plays by their own level, and users by that of their newest play
    Levels(Selection),
    /// The browsers and devices with the most plays
    UserAgents(Ranking),
}

/// Epoch milliseconds.
#[derive(Clone, Copy, clap::Args)]
pub struct Period {
    /// Only plays at or after this time, such as 2018-11-15 or 2018-11-15T16:30Z; UTC unless it says otherwise
    #[arg(long, value_name = "TIME", value_parser = parse_time_flag)]
    pub from: Option<i64>,
    /// Only plays before this time
    #[arg(long, value_name = "TIME", value_parser = parse_time_flag)]
    pub to: Option<i64>,
}

#[derive(Clone, Copy, clap::Args)]
pub struct Selection {
    #[command(flatten)]
    pub period: Period,
    /// Only plays in this hour of the day, 0 to 23 in UTC
    #[arg(long, value_parser = clap::value_parser!(i32).range(0..=23))]
    pub hour: Option<i32>,
}

#[derive(Clone, Copy, clap::Args)]
pub struct Ranking {
    #[command(flatten)]
    pub selection: Selection,
    /// How many rows to print
    #[arg(long, default_value_t = 10, value_name = "N", value_parser = at_least_one)]
    pub limit: i64,
}

impl Analysis {
    pub fn period(&self) -> Period {
        match self {
            Self::TopSongs(ranking)
            | Self::TopArtists(ranking)
            | Self::TopUsers(ranking)
            | Self::UserAgents(ranking) => ranking.selection.period,
            Self::ByHour { period, .. } | Self::Levels(Selection { period, .. }) => *period,
        }
    }
}

impl Period {
    pub fn check(self) -> Result<()> {
        let is_empty = self.from.zip(self.to).is_some_and(|(from, to)| from >= to);
        ensure!(!is_empty, Usage("--to must be later than --from; for one day, give the next day as --to".into()));
        Ok(())
    }

    pub fn all_day(self) -> Selection {
        Selection { period: self, hour: None }
    }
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
    /// Ties are broken in byte order, so that the answer does not depend on the database's locale.
    pub async fn answer(&self, analysis: &Analysis) -> Result<Sheet> {
        let (columns, selection, sql): (&[_], _, _) = match *analysis {
            Analysis::TopSongs(Ranking { selection, limit }) => (
                &["song", "artist", "plays"],
                selection,
                format!(
                    r#"SELECT song_title COLLATE "C", artist_name COLLATE "C", count(*) FROM plays
                       GROUP BY 1, 2 ORDER BY 3 DESC, 1, 2 LIMIT {limit}"#
                ),
            ),
            Analysis::TopArtists(Ranking { selection, limit }) => (
                &["artist", "plays"],
                selection,
                format!(
                    r#"SELECT artist_name COLLATE "C", count(*) FROM plays WHERE artist_name IS NOT NULL
                       GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT {limit}"#
                ),
            ),
            Analysis::TopUsers(Ranking { selection, limit }) => (
                &["user_id", "first_name", "last_name", "level", "plays"],
                selection,
                format!(
                    "SELECT user_id, first_name, last_name, level, count
                     FROM (SELECT user_id, count(*) FROM plays GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT {limit}) top
                     LEFT JOIN users USING (user_id) ORDER BY count DESC, user_id"
                ),
            ),
            Analysis::ByHour { period, limit } => (
                &["hour", "plays"],
                period.all_day(),
                format!(
                    "SELECT hour, coalesce(count, 0) FROM generate_series(0, 23) hour
                     LEFT JOIN (SELECT {HOUR} AS hour, count(*) FROM plays GROUP BY 1) heard USING (hour) ORDER BY {}",
                    limit.map_or("1".into(), |limit| format!("2 DESC, 1 LIMIT {limit}"))
                ),
            ),
            Analysis::Levels(selection) => (
                &["level", "plays", "users"],
                selection,
                // The primary key finds each user's newest play, which spares sorting all the others.
                r#", heard AS (SELECT user_id, level, count(*), max(start_time) AS newest FROM plays GROUP BY 1, 2)
                   SELECT level COLLATE "C", sum(plays)::bigint, sum(users) FROM (
                       SELECT level, count AS plays, 0 AS users FROM heard
                       UNION ALL
                       SELECT (SELECT level FROM songplays WHERE start_time = newest AND user_id = listener
                               ORDER BY session_id DESC, item_in_session DESC LIMIT 1), 0, 1
                       FROM (SELECT user_id AS listener, max(newest) AS newest FROM heard GROUP BY 1) listeners
                   ) counts GROUP BY 1 ORDER BY 1"#
                    .into(),
            ),
            Analysis::UserAgents(Ranking { selection, limit }) => (
                &["user_agent", "plays"],
                selection,
                format!(
                    r#"SELECT user_agent COLLATE "C", count(*) FROM plays WHERE user_agent IS NOT NULL
                       GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT {limit}"#
                ),
            ),
        };
        let mut sheet = Sheet::new(columns);
        for row in self.select(selection, &sql).await? {
            sheet.add_values(&values::of_row(&row)?);
        }
        Ok(sheet)
    }

    pub async fn totals(&self, period: Period) -> Result<Totals> {
        // No song lasts a day, and a few absurd lengths would overflow the sum.
        let sql = "SELECT count(*), count(song_id), count(artist_name), count(length), count(level), count(location),
                          count(user_agent), coalesce(sum(length) FILTER (WHERE length BETWEEN 0 AND 86400), 0),
                          floor(extract(epoch FROM min(start_time)))::bigint,
                          floor(extract(epoch FROM max(start_time)))::bigint
                   FROM plays";
        let row = self.select(period.all_day(), sql).await?.remove(0);
        let count = |column: usize| row.get::<_, i64>(column) as u64;
        let fields = ["artist", "length", "level", "location", "user agent"];
        Ok(Totals {
            plays: count(0),
            matched: count(1),
            present: fields.into_iter().zip((2..).map(count)).collect(),
            seconds: row.get(7),
            span: row.get::<_, Option<i64>>(8).zip(row.get(9)),
        })
    }

    /// The plays in each step of `seconds` that has any, by the step's number since 1970.
    pub async fn timeline(&self, period: Period, seconds: i64) -> Result<Vec<(i64, u64)>> {
        let step = format!("floor(date_part('epoch', start_time) / {seconds})::bigint");
        let rows = self.select(period.all_day(), &format!("SELECT {step}, count(*) FROM plays GROUP BY 1")).await?;
        Ok(rows.iter().map(|row| (row.get(0), row.get::<_, i64>(1) as u64)).collect())
    }

    /// Of the whole tables, whatever the period.
    pub async fn checks(&self) -> Result<Vec<Check>> {
        Ok(quality::check(&self.0).await?.checks)
    }

    /// Runs a statement in which `plays` stands for the selected rows of `songplays`.
    async fn select(&self, Selection { period, hour }: Selection, sql: &str) -> Result<Vec<Row>> {
        let sql = format!(
            "WITH plays AS NOT MATERIALIZED (
                 SELECT * FROM songplays
                 WHERE ($1 IS NULL OR start_time >= $1) AND ($2 IS NULL OR start_time < $2) AND ($3 IS NULL OR {HOUR} = $3)
             ) {sql}"
        );
        let time = |bound: Option<i64>| Sql(bound.map_or(Value::Null, |millis| Value::Time(millis * 1000)));
        let (from, to) = (time(period.from), time(period.to));
        Ok(self
            .0
            .query_typed(&sql, &[(&from, Type::TIMESTAMPTZ), (&to, Type::TIMESTAMPTZ), (&hour, Type::INT4)])
            .await?)
    }
}

pub struct Totals {
    pub plays: u64,
    pub matched: u64,
    /// How many plays have each field that a play may lack.
    pub present: Vec<(&'static str, u64)>,
    pub seconds: f64,
    /// The first and last play, in epoch seconds.
    pub span: Option<(i64, i64)>,
}

fn at_least_one(text: &str) -> Result<i64, &'static str> {
    text.parse().ok().filter(|&count| count >= 1).ok_or("expected a whole number, at least 1")
}
