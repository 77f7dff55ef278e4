//! What the report's page shows. `templates/report.html` lays it out, and escapes every value.

mod chart;
mod strays;
mod timeline;

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use askama::Template;
use jiff::Timestamp;
// A character that reverses the direction of text would garble a page as it would a terminal.
use sparkify_runtime::printable;
use sparkify_runtime::{Namespace, grouped};
use sparkify_schemas::Period;

use self::chart::{ColumnChart, percent, share};
use self::timeline::{Timeline, moment};
use crate::store::postgres::analytics::{
    AgentPlays, ArtistPlays, HourPlays, LevelCounts, Parameters, Snapshot, SongPlays, Totals, UserPlays,
};
use crate::store::quality::Check;

const RANKING_ROWS: i64 = 10;

#[derive(Template)]
#[template(path = "report.html")]
pub struct ReportPage {
    namespace: Namespace,
    written: Timestamp,
    /// `--from` and `--to` in words.
    period: String,
    totals: Totals,
    /// `None` if there are no plays to show.
    timeline: Option<Timeline>,
    hours: ColumnChart,
    levels: Vec<LevelCounts>,
    songs: Vec<RankingRow>,
    artists: Vec<RankingRow>,
    users: Vec<RankingRow>,
    user_agents: Vec<RankingRow>,
    checks: Vec<Check>,
    /// By reason; `None` if Kafka could not say.
    pub dead_letters: Option<BTreeMap<String, u64>>,
}

struct RankingRow {
    name: String,
    /// Shown small, after the name.
    detail: String,
    plays: i64,
}

impl ReportPage {
    pub async fn read(snapshot: &Snapshot<'_>, namespace: &Namespace, period: Period) -> Result<ReportPage> {
        let all = Parameters { period, ..Parameters::default() };
        let top = Parameters { limit: Some(RANKING_ROWS), ..all };
        Ok(ReportPage {
            namespace: namespace.clone(),
            written: Timestamp::now(),
            period: in_words(period),
            totals: snapshot.ask(all).await?.pop().context("the totals have no row")?,
            timeline: Timeline::read(snapshot, period).await?,
            hours: hours_chart(&snapshot.ask(all).await?),
            levels: snapshot.ask(all).await?,
            songs: snapshot.ask(top).await?.into_iter().map(RankingRow::of_song).collect(),
            artists: snapshot.ask(top).await?.into_iter().map(RankingRow::of_artist).collect(),
            users: snapshot.ask(top).await?.into_iter().map(RankingRow::of_user).collect(),
            user_agents: snapshot.ask(top).await?.into_iter().map(RankingRow::of_agent).collect(),
            checks: snapshot.checks().await?,
            dead_letters: None,
        })
    }

    fn count_listeners(&self) -> i64 {
        self.levels.iter().map(|level| level.users).sum()
    }
}

impl RankingRow {
    fn of_song(SongPlays { song, artist, plays }: SongPlays) -> RankingRow {
        RankingRow { name: song, detail: artist.unwrap_or_default(), plays }
    }

    fn of_artist(ArtistPlays { artist, plays }: ArtistPlays) -> RankingRow {
        RankingRow { name: artist, detail: String::new(), plays }
    }

    fn of_user(user: UserPlays) -> RankingRow {
        let name = format!("{} {}", user.first_name.unwrap_or_default(), user.last_name.unwrap_or_default());
        let detail = format!("#{} {}", user.user_id, user.level.unwrap_or_default());
        RankingRow { name: name.trim_matches(' ').into(), detail, plays: user.plays }
    }

    fn of_agent(AgentPlays { user_agent, plays }: AgentPlays) -> RankingRow {
        RankingRow { name: user_agent, detail: String::new(), plays }
    }
}

fn hours_chart(hours: &[HourPlays]) -> ColumnChart {
    ColumnChart::new(hours.iter().map(|row| (format!("{:02}:00", row.hour), row.plays)).collect())
}

/// Such as "from 2 Nov 2018 00:00 before 3 Nov 2018 00:00". Empty for all time.
fn in_words(period: Period) -> String {
    let from = period.from.map(|ts| format!("from {}", moment(ts / 1000)));
    let to = period.to.map(|ts| format!("before {}", moment(ts / 1000)));
    from.into_iter().chain(to).collect::<Vec<_>>().join(" ")
}

fn level_name(counts: &LevelCounts) -> &str {
    counts.level.as_deref().unwrap_or("no level")
}

/// Postgres counts in signed numbers.
fn figure(count: i64) -> String {
    grouped(count.cast_unsigned())
}
