//! `consumer verify`.

use std::process::ExitCode;

use anyhow::{Result, ensure};
use serde_json::json;
use sparkify_runtime::{Cluster, grouped, printable};

use crate::cli::consent::require_no_members;
use crate::cli::output::{ReportFormat, print, print_json};
use crate::store::Store;
use crate::store::contract::{Profile, Sink};
use crate::verify::{Mode, Report, audit};

/// More extra rows than this are unlikely to be slips of the hand.
const MOST_DELETIONS: u64 = 100;

#[derive(clap::Args)]
pub struct Options {
    /// Mend what is found; the store's consumers must be stopped
    #[arg(long)]
    repair: bool,

    /// Let the repair delete more than 100 rows
    #[arg(long, short, requires = "repair")]
    yes: bool,

    /// How many rows to name, for each table and kind of difference
    #[arg(long, default_value_t = 10, value_name = "N")]
    limit: usize,

    /// How to print the result
    #[arg(long, default_value = "text")]
    format: ReportFormat,
}

#[derive(serde::Serialize)]
struct Outcome {
    store: &'static str,
    /// Why there is no report.
    error: Option<String>,
    #[serde(flatten)]
    report: Option<Report>,
}

pub async fn run(options: &Options, cluster: &Cluster, stores: &[Store]) -> Result<ExitCode> {
    crate::kafka::extents(cluster, &[sparkify_schemas::Kind::Event])?;
    let mut outcomes = Vec::new();
    for store in stores {
        let name = store.profile().name;
        let outcome = store.with(async |sink| check(options, cluster, store.profile(), sink).await).await;
        match (&outcome, options.format) {
            (Err(error), _) => tracing::error!("{}", printable(&format!("{error:#}"))),
            (Ok(report), ReportFormat::Text) => print(&format!("{report}{name}: {}\n", summary(options, report)))?,
            (Ok(_), ReportFormat::Json) => {}
        }
        let error = outcome.as_ref().err().map(|error| format!("{error:#}"));
        outcomes.push(Outcome { store: name, error, report: outcome.ok() });
    }
    let ok = outcomes.iter().all(|outcome| outcome.report.as_ref().is_some_and(|report| report.ok));
    if options.format == ReportFormat::Json {
        print_json(&json!({ "ok": ok, "stores": outcomes }))?;
    }
    Ok(if ok { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// After a repair the store is compared again, so the result says what is true and not what was tried.
async fn check(options: &Options, cluster: &Cluster, profile: &'static Profile, sink: &mut dyn Sink) -> Result<Report> {
    if options.repair {
        require_no_members(cluster, profile)?;
    }
    let found = audit(cluster, profile, sink, Mode::Compare, options.limit).await?;
    if found.ok || !options.repair {
        return Ok(found);
    }
    ensure!(
        found.extra_rows() <= MOST_DELETIONS || options.yes,
        "a repair would delete {} rows. If `positions` was emptied, they may be history that the topics no longer \
         hold. Look at them with `consumer verify`, and add --yes to delete them",
        grouped(found.extra_rows())
    );
    let before = audit(cluster, profile, sink, Mode::Repair, options.limit).await?;
    let mut after = audit(cluster, profile, sink, Mode::Compare, options.limit).await?;
    (after.repaired, after.before_repair) = (before.repaired, before.differences);
    Ok(after)
}

fn summary(options: &Options, report: &Report) -> &'static str {
    match (report.ok, options.repair) {
        (true, _) if report.is_complete() => "right",
        (true, _) => "right in all that could be checked",
        (false, false) => "differs from the topics; stop its consumers and run `consumer verify --repair`",
        (false, true) if report.is_complete() => "still differs; `consumer rebuild` fills it anew",
        (false, true) => "still differs; once a topic has lost records, a repair only inserts what is missing",
    }
}
