//! `consumer verify`.

use std::process::ExitCode;

use anyhow::{Result, ensure};
use serde_json::{Value as Json, json};
use sparkify_runtime::{grouped, printable};
use sparkify_schemas::Kind;

use crate::cli::consent::require_no_members;
use crate::cli::output::{ReportFormat, Sheet, print, print_json};
use crate::cli::period::PeriodOptions;
use crate::ingest::Upstream;
use crate::store::contract::{Connection, Profile};
use crate::store::quality::Quality;
use crate::store::{Store, lake};
use crate::verify::{Account, Difference, Findings, Proof, Request, TableCounts, audit, finish_removals};

/// More extra rows than this are unlikely to be slips of the hand.
const MOST_DELETIONS: u64 = 100;

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    period: PeriodOptions,

    /// Mend what is found; the store's consumers must be stopped
    #[arg(long)]
    repair: bool,

    /// Let the repair delete more than 100 rows, and overwrite rows that lost records may have corrected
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
    /// Why there are no findings.
    error: Option<String>,
    #[serde(flatten)]
    findings: Option<Findings>,
}

/// `is_everything` says that no `--sink` chose the stores.
pub async fn run(options: &Options, upstream: &Upstream, stores: &[Store], is_everything: bool) -> Result<ExitCode> {
    let request =
        Request { period: options.period.load()?, repairs: false, may_overwrite: options.yes, samples: options.limit };
    upstream.in_kafka(vec![Kind::Event]).await?;
    let mut outcomes = Vec::new();
    for store in stores {
        let name = store.profile().name;
        let outcome = store.with(async |it| check(options, request, upstream, store.profile(), it).await).await;
        match (&outcome, options.format) {
            (Err(error), _) => tracing::error!("{}", printable(&format!("{error:#}"))),
            (Ok(found), ReportFormat::Text) => {
                print(&format!("{}\n{name}: {}\n", text(found), summary(options, found)))?
            }
            (Ok(_), ReportFormat::Json) => {}
        }
        let error = outcome.as_ref().err().map(|error| format!("{error:#}"));
        outcomes.push(Outcome { store: name, error, findings: outcome.ok() });
    }
    let left_out = if is_everything { upstream.describe_unnamed_lake().await } else { None };
    let results = outcomes.iter().map(|outcome| outcome.findings.as_ref().map_or(Proof::Differs, |it| it.result));
    let result = results.fold(Proof::Proved, Proof::max);
    match (options.format, left_out) {
        (ReportFormat::Json, left_out) => {
            let (ok, not_checked) = (result == Proof::Proved, left_out.as_slice());
            print_json(&json!({ "ok": ok, "result": result, "not_checked": not_checked, "stores": outcomes }))?;
        }
        (ReportFormat::Text, Some(left_out)) => print(&format!("not checked: {left_out}"))?,
        (ReportFormat::Text, None) => {}
    }
    Ok(ExitCode::from(match result {
        Proof::Proved => 0,
        Proof::Differs => 1,
        Proof::Unproved => 4,
    }))
}

/// After a repair the store is compared again, so the result says what is true and not what was tried.
async fn check(
    options: &Options,
    request: Request,
    upstream: &Upstream,
    profile: &'static Profile,
    store: &mut dyn Connection,
) -> Result<Findings> {
    let mut has_removals_left = false;
    if options.repair {
        require_no_members(&upstream.cluster, profile)?;
        match finish_removals(upstream, profile, store).await {
            // A removal cannot get past a damaged file until that is mended.
            Err(error) if error.is::<lake::Damaged>() => has_removals_left = true,
            outcome => outcome?,
        }
    }
    let found = audit(upstream, profile, store, request).await?;
    // At a gap, the store's position does not say which records it has had.
    if !options.repair || found.result != Proof::Differs || !found.gaps.is_empty() {
        return Ok(found);
    }
    ensure!(
        found.unexplained_extra_rows() <= MOST_DELETIONS || options.yes,
        "a repair would delete {} rows. If `positions` was emptied, they may be history that the topics no longer \
         hold. Look at them with `consumer verify`, and add --yes to delete them",
        grouped(found.unexplained_extra_rows())
    );
    require_no_members(&upstream.cluster, profile)?;
    let before = audit(upstream, profile, store, Request { repairs: true, ..request }).await?;
    if has_removals_left {
        finish_removals(upstream, profile, store).await?;
    }
    let mut after = audit(upstream, profile, store, request).await?;
    (after.repaired, after.before_repair) = (before.repaired, before.differences);
    Ok(after)
}

fn summary(options: &Options, found: &Findings) -> &'static str {
    match found.result {
        Proof::Proved if found.not_checked.is_empty() => "right",
        Proof::Proved => "right up to its position",
        Proof::Unproved => "nothing differs, but not all could be proved",
        Proof::Differs if !found.gaps.is_empty() => "stopped at a gap; nothing is repaired until that is accepted",
        Proof::Differs if !found.unfinished_removals.is_empty() => {
            "has not finished a removal yet; run `consumer --until-caught-up`"
        }
        Proof::Differs if options.repair && found.perhaps_corrected > 0 => {
            "still differs, perhaps by corrections that are gone; replay their files, or add --yes to undo them"
        }
        Proof::Differs if options.repair && found.coverage.rows_unproved > 0 => {
            "still differs in rows whose records are gone; replay their files"
        }
        Proof::Differs if options.repair => "still differs; `consumer rebuild` fills it anew",
        Proof::Differs => "differs from the history; stop its consumers and run `consumer verify --repair`",
    }
}

fn text(found: &Findings) -> String {
    let row = |name: &str, counts: &[u64]| -> Vec<Json> {
        [name.into()].into_iter().chain(counts.iter().map(|&count| grouped(count).into())).collect()
    };
    let mut topics = Sheet::new(&[
        "topic",
        "records",
        "stored",
        "duplicate",
        "not a play",
        "dead letter",
        "removed",
        "pending",
        "missing",
    ]);
    for (topic, &Account { records, stored, duplicate, not_a_play, dead_letter, removed, pending, missing }) in
        &found.topics
    {
        topics.rows.push(row(topic, &[records, stored, duplicate, not_a_play, dead_letter, removed, pending, missing]));
    }
    let mut tables = Sheet::new(&["table", "right", "missing", "extra", "different", "unchecked"]);
    for &TableCounts { table, right, missing, extra, different, unchecked, .. } in &found.tables {
        tables.rows.push(row(table.name, &[right, missing, extra, different, unchecked]));
    }

    let mut lines = vec![topics.table(), String::new(), tables.table(), String::new()];
    if let Some(Quality { plays, matched_plays, checks }) = &found.quality {
        let share = 100.0 * *matched_plays as f64 / (*plays).max(1) as f64;
        lines.push(format!("{} of {} plays match a song ({share:.2}%)", grouped(*matched_plays), grouped(*plays)));
        let held = checks.iter().filter(|check| check.violations == 0).count();
        lines.push(format!("{held} of {} checks of keys and references hold", checks.len()));
    }
    lines.extend(found.before_repair.iter().map(|difference| format!("was {}", describe(difference))));
    lines.extend(found.differences.iter().map(describe));
    lines.extend(found.faults.iter().cloned());
    lines.extend(found.accepted_gaps.iter().map(|gap| format!("accepted gap: {gap}")));
    lines.extend(found.not_checked.iter().map(|what| format!("not checked: {what}")));
    if found.repaired > 0 {
        lines.push(format!("repaired {} rows", grouped(found.repaired)));
    }
    lines.join("\n")
}

fn describe(Difference { table, problem, key, record }: &Difference) -> String {
    let key: String =
        key.iter().map(|(column, value)| format!(" {column}={}", printable(&value.to_string()))).collect();
    let record = record.as_ref().map(|record| format!(" (record {record})"));
    format!("{problem} in {table}:{key}{}", record.unwrap_or_default())
}
