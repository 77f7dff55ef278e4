//! `consumer query`: the usual questions, without writing CQL or SQL.

use std::cmp::Reverse;

use anyhow::Result;
use sparkify_runtime::Namespace;

use crate::cli::output::{Format, Sheet};
use crate::cli::period::PeriodOptions;
use crate::store::answer::AnswerRow;
use crate::store::cassandra::Cassandra;
use crate::store::postgres::analytics::{
    AgentPlays, Answer, ArtistPlays, HourPlays, LevelCounts, Parameters, SongPlays, UserPlays,
};
use crate::store::{StoreName, StoreOptions, visit};

#[derive(clap::Args)]
pub struct Options {
    #[command(subcommand)]
    question: Question,

    /// How to print the rows
    #[arg(long, global = true, default_value = "table")]
    format: Format,
}

#[derive(clap::Subcommand)]
enum Question {
    /// What was played at one place in a session
    #[command(allow_negative_numbers = true)]
    Session { session_id: i64, item_in_session: i64 },
    /// What a user played in a session, in order
    #[command(allow_negative_numbers = true)]
    UserSession { user_id: i64, session_id: i64 },
    /// Who has listened to a song
    Listeners {
        /// The exact title
        #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
        song: String,
    },
    /// The most played songs, whether or not the catalogue has them
    TopSongs(RankingOptions),
    /// The most played artists, by the name in the log
    TopArtists(RankingOptions),
    /// The users with the most plays, with their present name and level
    TopUsers(RankingOptions),
    /// Plays in each hour of the day, in UTC
    ByHour {
        #[command(flatten)]
        period: PeriodOptions,
        /// Only the N busiest hours, busiest first
        #[arg(long, value_name = "N", value_parser = at_least_one)]
        limit: Option<i64>,
    },
    /// Free against paid: plays by their own level, and users by that of their newest play
    Levels(SelectionOptions),
    /// The browsers and devices with the most plays
    UserAgents(RankingOptions),
}

#[derive(clap::Args)]
struct SelectionOptions {
    #[command(flatten)]
    period: PeriodOptions,
    /// Only plays in this hour of the day, 0 to 23 in UTC
    #[arg(long, value_parser = clap::value_parser!(i32).range(0..=23))]
    hour: Option<i32>,
}

impl SelectionOptions {
    fn load(&self) -> Result<Parameters> {
        Ok(Parameters { period: self.period.load()?, hour: self.hour, ..Parameters::default() })
    }
}

#[derive(clap::Args)]
struct RankingOptions {
    #[command(flatten)]
    selection: SelectionOptions,
    /// How many rows to print
    #[arg(long, default_value_t = 10, value_name = "N", value_parser = at_least_one)]
    limit: i64,
}

impl RankingOptions {
    fn load(&self) -> Result<Parameters> {
        Ok(Parameters { limit: Some(self.limit), ..self.selection.load()? })
    }
}

fn at_least_one(text: &str) -> Result<i64, &'static str> {
    text.parse().ok().filter(|&count| count >= 1).ok_or("expected a whole number, at least 1")
}

pub async fn run(options: &Options, stores: &StoreOptions, namespace: &Namespace) -> Result<()> {
    let ask = Asker { stores, namespace };
    let format = options.format;
    match &options.question {
        Question::Session { session_id, item_in_session } => {
            print(&ask.cassandra(async |store| store.session_item(*session_id, *item_in_session).await).await?, format)
        }
        Question::UserSession { user_id, session_id } => {
            print(&ask.cassandra(async |store| store.user_session(*user_id, *session_id).await).await?, format)
        }
        Question::Listeners { song } => print(&ask.cassandra(async |store| store.listeners(song).await).await?, format),
        Question::TopSongs(ranking) => print(&ask.postgres::<SongPlays>(ranking.load()?).await?, format),
        Question::TopArtists(ranking) => print(&ask.postgres::<ArtistPlays>(ranking.load()?).await?, format),
        Question::TopUsers(ranking) => print(&ask.postgres::<UserPlays>(ranking.load()?).await?, format),
        Question::UserAgents(ranking) => print(&ask.postgres::<AgentPlays>(ranking.load()?).await?, format),
        Question::Levels(selection) => print(&ask.postgres::<LevelCounts>(selection.load()?).await?, format),
        Question::ByHour { period, limit } => {
            let parameters = Parameters { period: period.load()?, ..Parameters::default() };
            let mut hours = ask.postgres::<HourPlays>(parameters).await?;
            if let Some(limit) = *limit {
                hours.sort_by_key(|row| (Reverse(row.plays), row.hour));
                hours.truncate(limit as usize);
            }
            print(&hours, format)
        }
    }
}

/// Connects only to the store that a question needs.
struct Asker<'a> {
    stores: &'a StoreOptions,
    namespace: &'a Namespace,
}

impl Asker<'_> {
    async fn cassandra<T>(&self, question: impl AsyncFnOnce(&mut Cassandra) -> Result<T>) -> Result<T> {
        self.stores.require(StoreName::Cassandra)?;
        let settings = self.stores.cassandra.load(self.namespace)?;
        visit(&settings, settings.connect(), question).await
    }

    async fn postgres<A: Answer>(&self, parameters: Parameters) -> Result<Vec<A>> {
        self.stores.require(StoreName::Postgres)?;
        let settings = self.stores.postgres.load(self.namespace)?;
        visit(&settings, settings.connect(), async |postgres| postgres.snapshot().await?.ask(parameters).await).await
    }
}

fn print<R: AnswerRow>(rows: &[R], format: Format) -> Result<()> {
    let mut sheet = Sheet::new(R::COLUMNS);
    for row in rows {
        let mut fields = serde_json::to_value(row)?;
        sheet.rows.push(R::COLUMNS.iter().map(|&column| fields[column].take()).collect());
    }
    sheet.print(format)
}
