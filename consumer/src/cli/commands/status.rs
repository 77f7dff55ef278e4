//! `consumer status`.

use std::collections::BTreeMap;
use std::process::ExitCode;

use anyhow::{Context, Result};
use serde::Serialize;
use serde_json::{Value as Json, json};
use sparkify_runtime::{Cluster, grouped, printable};
use sparkify_schemas::{Kind, Value};
use tokio::time::timeout;

use super::dead_letters::visit_open;
use crate::cli::output::{ReportFormat, Sheet, print, print_json};
use crate::ingest::{History, Survey, Upstream};
use crate::store::contract::NoTables;
use crate::store::position::{Positions, next_offset};
use crate::store::{ANSWER_WITHIN, Store};

#[derive(clap::Args)]
pub struct Options {
    /// How to print the result; JSON has each partition
    #[arg(long, default_value = "text")]
    format: ReportFormat,
}

/// A store that cannot be reached has no position, lag, newest event or partitions.
#[derive(Default, Serialize)]
struct Status {
    store: &'static str,
    /// The sum of the partitions' offsets.
    position: Option<u64>,
    lag: Option<u64>,
    newest_event: Json,
    members: Vec<String>,
    /// Those of the topics that this store reads.
    dead_letters: u64,
    partitions: Vec<Partition>,
    accepted_gaps: Vec<String>,
    problems: Vec<String>,
    /// For the lake: a version of each table, such that all hold the same records.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    versions: BTreeMap<String, u64>,
}

#[derive(Serialize)]
struct Partition {
    topic: &'static str,
    partition: i32,
    position: u64,
    lag: u64,
}

pub async fn run(options: &Options, upstream: &Upstream, stores: &[Store]) -> Result<ExitCode> {
    let cluster = &*upstream.cluster;
    let namespace = &cluster.settings().namespace;
    let mut statuses = Vec::new();
    for store in stores {
        let profile = store.profile();
        let members = cluster.members(&namespace.group(profile.name))?;
        let mut status = Status { store: profile.name, members, ..Status::default() };
        let progress =
            store.with(async |it| timeout(ANSWER_WITHIN, upstream.meet(it)).await.context("no answer")?).await;
        if let (Store::Lake(lake), Ok(_), ReportFormat::Json) = (store, &progress, options.format) {
            status.versions = lake.versions().await?;
        }
        let history = upstream.history_at_hand(profile).await?;
        match progress {
            Ok(progress) => status.locate(cluster, &history, &progress.positions),
            Err(error) if error.is::<NoTables>() => status.locate(cluster, &history, &Positions::new()),
            Err(error) => status.problems.push(format!("{error:#}")),
        }
        statuses.push(status);
    }
    let mut dead_letters = 0;
    let prefixes = [Kind::Event, Kind::Song].map(|kind| namespace.topic(kind) + "/");
    visit_open(cluster, |letter| {
        dead_letters += 1;
        let was_on_a_topic = prefixes.iter().any(|prefix| letter.source.starts_with(prefix));
        for (status, store) in statuses.iter_mut().zip(stores) {
            status.dead_letters += u64::from(was_on_a_topic && store.profile().kinds().contains(&letter.kind));
        }
        Ok(())
    })?;
    match options.format {
        ReportFormat::Json => print_json(&json!({ "stores": statuses, "dead_letters": dead_letters }))?,
        ReportFormat::Text => print(&text(&statuses, dead_letters))?,
    }
    Ok(if statuses.iter().all(|status| status.problems.is_empty()) { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

impl Status {
    fn locate(&mut self, cluster: &Cluster, history: &History, positions: &Positions) {
        for (source, held) in &history.in_kafka {
            let position = next_offset(positions, source);
            let lag = (held.end - position.min(held.end)) as u64;
            let (topic, partition) = (source.topic(), source.partition);
            self.partitions.push(Partition { topic, partition, position: position as u64, lag });
        }
        self.position = Some(self.partitions.iter().map(|partition| partition.position).sum());
        let unread = history.parts().map(|(source, part)| (part.end - next_offset(positions, source)).max(0));
        self.lag = Some(unread.sum::<i64>() as u64);
        let newest = positions.values().filter_map(|position| position.newest_ts).max();
        self.newest_event = newest.map_or(Json::Null, |ts| Value::instant(ts).to_json());
        self.accepted_gaps = history.open_gaps(positions).iter().map(ToString::to_string).collect();
        match Survey::take(cluster, history, positions) {
            Ok(Survey { gaps, .. }) => {
                self.problems.extend(gaps.iter().map(|gap| format!("{gap}; see `consumer accept-gap`")));
            }
            Err(error) => self.problems.push(format!("{error:#}")),
        }
    }
}

fn text(statuses: &[Status], dead_letters: u64) -> String {
    let mut sheet = Sheet::new(&["store", "position", "lag", "newest event", "members", "dead letters"]);
    let mut notes = String::new();
    for status in statuses {
        let count = |count: Option<u64>| count.map_or("?".into(), grouped).into();
        sheet.rows.push(vec![
            status.store.into(),
            count(status.position),
            count(status.lag),
            status.newest_event.clone(),
            status.members.len().into(),
            count(Some(status.dead_letters)),
        ]);
        notes.extend(status.accepted_gaps.iter().map(|gap| format!("\n{}: accepted gap: {gap}", status.store)));
        notes.extend(status.problems.iter().map(|problem| format!("\n{}: {}", status.store, printable(problem))));
        if status.members.is_empty() && status.problems.is_empty() && status.lag.is_some_and(|lag| lag > 0) {
            notes += &format!("\n{} is behind and has no consumer; start `consumer`", status.store);
        }
    }
    if dead_letters > 0 {
        notes += &format!("\ndead letters in all: {}; see `consumer dead-letters list`", grouped(dead_letters));
    }
    sheet.table() + &notes
}
