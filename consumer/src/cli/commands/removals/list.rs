//! `consumer removals`.

use std::collections::BTreeMap;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use serde::Serialize;
use serde_json::{Value as Json, json};
use sparkify_runtime::{counted, printable};
use sparkify_schemas::{Order, Removal};

use super::{Reached, Standing, name_time, name_users};
use crate::cli::output::{ReportFormat, Sheet, print, print_json};
use crate::ingest::Upstream;
use crate::store::Store;

#[derive(clap::Args)]
pub struct Options {
    /// How to print the result; JSON has every user's id
    #[arg(long, default_value = "text")]
    format: ReportFormat,
}

#[derive(Clone, Copy, Serialize)]
#[serde(tag = "state", rename_all = "snake_case")]
enum Stage {
    /// The store did not answer.
    Unknown,
    Waiting,
    Running {
        plays: u64,
    },
    Finished {
        plays: u64,
    },
}

impl Stage {
    fn of(removal: &Removal, reached: &Reached) -> Stage {
        let Ok(progress) = &reached.progress else { return Stage::Unknown };
        match progress.iter().flat_map(|progress| &progress.removals).find(|carried| carried.id == removal.id) {
            None => Stage::Waiting,
            Some(carried) if carried.is_finished => Stage::Finished { plays: carried.plays },
            Some(carried) => Stage::Running { plays: carried.plays },
        }
    }

    fn describe(self) -> String {
        match self {
            Stage::Unknown => "?".into(),
            Stage::Waiting => "waiting".into(),
            Stage::Running { plays } => format!("running, {}", counted(plays, "play")),
            Stage::Finished { plays } => format!("finished, {}", counted(plays, "play")),
        }
    }
}

pub async fn run(options: &Options, upstream: &Upstream, stores: &[Store]) -> Result<ExitCode> {
    let standing = Standing::gather(upstream, stores).await?;
    let (removals, namespace) = (standing.removals.list(), &upstream.cluster.settings().namespace);
    ensure!(standing.has_topics || !removals.is_empty(), "namespace {namespace} has no topics; check --namespace");
    let errors = standing.stores.iter().filter_map(|reached| reached.progress.as_ref().err());
    let problems: Vec<_> = errors.map(|error| format!("{error:#}")).collect();
    match options.format {
        ReportFormat::Json => {
            let removals: Vec<_> = removals.iter().map(|removal| to_json(removal, &standing.stores)).collect();
            print_json(
                &json!({ "removals": removals, "not_checked": standing.unnamed_lake.as_slice(), "problems": problems }),
            )?;
        }
        ReportFormat::Text => {
            print(&if removals.is_empty() { "There are no removals.".into() } else { table(&standing) })?;
            if let Some(lake) = standing.unnamed_lake {
                print(&format!("not checked: {lake}"))?;
            }
            problems.iter().try_for_each(|problem| print(&printable(problem)))?;
        }
    }
    Ok(if problems.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn to_json(removal: &Removal, stores: &[Reached]) -> Json {
    let mut json = match &removal.order {
        Order::Forget { users } => json!({ "kind": "forget", "users": users }),
        Order::Lift { users } => json!({ "kind": "lift", "users": users }),
        Order::Retract { period } => {
            json!({ "kind": "retract", "from": period.from.map(name_time), "to": period.to.map(name_time) })
        }
        Order::Retain { store, keep } => {
            json!({ "kind": "retain", "store": store, "keep": keep.as_deref().unwrap_or("forever") })
        }
    };
    let stages: BTreeMap<_, _> = stores.iter().map(|it| (it.store.profile().name, Stage::of(removal, it))).collect();
    json["id"] = removal.id.clone().into();
    json["issued"] = name_time(removal.issued_ms).into();
    json["stores"] = json!(stages);
    json
}

fn table(standing: &Standing) -> String {
    let mut sheet = Sheet::new(&["id", "issued", "removal"]);
    sheet.columns.extend(standing.stores.iter().map(|reached| reached.store.profile().name));
    for removal in standing.removals.list() {
        let order = match &removal.order {
            Order::Forget { users } => format!("forget {}", name_users(users)),
            Order::Lift { users } => format!("lift {}", name_users(users)),
            Order::Retract { period } => {
                let [from, to] = [period.from, period.to].map(|time| time.map(name_time).unwrap_or_default());
                format!("retract {from} to {to}")
            }
            Order::Retain { store, keep } => format!("retain {store}={}", keep.as_deref().unwrap_or("forever")),
        };
        let stages = standing.stores.iter().map(|reached| Stage::of(removal, reached).describe());
        let cells = [removal.id.clone(), name_time(removal.issued_ms / 1000 * 1000), order].into_iter().chain(stages);
        sheet.rows.push(cells.map(Json::from).collect());
    }
    sheet.table()
}
