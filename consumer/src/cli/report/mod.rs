//! What the report's page shows. `templates/report.html` lays it out, and escapes every value.

mod chart;

use std::collections::BTreeMap;

use anyhow::Result;
use askama::Template;
use jiff::Timestamp;
use serde_json::Value as Json;
use sparkify_runtime::{Namespace, grouped, printable};

use self::chart::{Columns, Step, percent, share};
use crate::cli::output::plain;
use crate::store::contract::Check;
use crate::store::postgres::{Analysis, Period, Ranking, Snapshot, Totals};

const RANKING_ROWS: i64 = 10;

#[derive(Template)]
#[template(path = "report.html")]
pub struct Report {
    namespace: Namespace,
    written: Timestamp,
    /// `--from` and `--to` in words.
    filter: String,
    totals: Totals,
    step: Step,
    timeline: Columns,
    hours: Columns,
    levels: Vec<Level>,
    songs: Vec<Entry>,
    artists: Vec<Entry>,
    users: Vec<Entry>,
    user_agents: Vec<Entry>,
    checks: Vec<Check>,
    /// By reason; `None` if Kafka could not say.
    pub dead_letters: Option<BTreeMap<String, u64>>,
}

/// A row of a ranking.
struct Entry {
    name: String,
    detail: String,
    plays: u64,
}

struct Level {
    name: String,
    plays: u64,
    users: u64,
}

impl Report {
    pub async fn read(snapshot: &Snapshot<'_>, namespace: &Namespace, period: Period) -> Result<Report> {
        let rows = async |analysis| anyhow::Ok(snapshot.answer(&analysis).await?.rows);
        let ranking = Ranking { selection: period.all_day(), limit: RANKING_ROWS };
        let totals = snapshot.totals(period).await?;
        let (first, last) = totals.span.unwrap_or_default();
        let step = Step::spanning(last - first);
        let hours = rows(Analysis::ByHour { period, limit: None }).await?;
        let levels = rows(Analysis::Levels(period.all_day())).await?;
        let level = |row: &Vec<Json>| Level {
            name: if row[0].is_null() { "no level".into() } else { text(&row[0]) },
            plays: count(&row[1]),
            users: count(&row[2]),
        };
        let user = |row: &[Json]| {
            let name = format!("{} {}", text(&row[1]), text(&row[2]));
            (name.trim().into(), format!("#{} {}", row[0], text(&row[3])))
        };
        let named = |row: &[Json]| (text(&row[0]), String::new());
        let bounds = [(" from", period.from), (" before", period.to)].into_iter();
        Ok(Report {
            namespace: namespace.clone(),
            written: Timestamp::now(),
            filter: bounds.filter_map(|(word, ms)| Some(format!("{word} {}", moment(ms?.div_euclid(1000))))).collect(),
            timeline: step.columns(&snapshot.timeline(period, step.seconds).await?.into_iter().collect()),
            hours: Columns::new(
                hours.iter().map(|row| (format!("{:02}:00", count(&row[0])), count(&row[1]))).collect(),
            ),
            levels: levels.iter().map(level).collect(),
            songs: entries(rows(Analysis::TopSongs(ranking)).await?, |row| (text(&row[0]), text(&row[1]))),
            artists: entries(rows(Analysis::TopArtists(ranking)).await?, named),
            users: entries(rows(Analysis::TopUsers(ranking)).await?, user),
            user_agents: entries(rows(Analysis::UserAgents(ranking)).await?, named),
            checks: snapshot.checks().await?,
            dead_letters: None,
            totals,
            step,
        })
    }

    fn count_listeners(&self) -> u64 {
        self.levels.iter().map(|level| level.users).sum()
    }

    fn hours_heard(&self) -> u64 {
        (self.totals.seconds / 3600.0).round() as u64
    }

    fn span(&self) -> Option<String> {
        self.totals.span.map(|(first, last)| format!("{} to {}", moment(first), moment(last)))
    }
}

/// A ranking's last column is its plays.
fn entries(rows: Vec<Vec<Json>>, describe: impl Fn(&[Json]) -> (String, String)) -> Vec<Entry> {
    let entry = |row: &Vec<Json>| {
        let (name, detail) = describe(row);
        Entry { name, detail, plays: row.last().map_or(0, count) }
    };
    rows.iter().map(entry).collect()
}

/// A character that reverses the direction of text would garble a page as it would a terminal.
fn text(cell: &Json) -> String {
    printable(&plain(cell)).into_owned()
}

fn count(cell: &Json) -> u64 {
    cell.as_u64().unwrap_or_default()
}

fn moment(epoch_seconds: i64) -> String {
    chart::clock(epoch_seconds, "%-d %b %Y %H:%M")
}
