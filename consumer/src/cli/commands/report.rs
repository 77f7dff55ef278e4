//! `consumer report`: reads the figures from Postgres and Kafka, and writes them as one page.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Result};
use askama::Template;
use sparkify_runtime::Cluster;

use super::dead_letters::visit_open;
use crate::cli::output::print;
use crate::cli::period::PeriodOptions;
use crate::cli::report::ReportPage;
use crate::store::{StoreName, StoreOptions, visit};

#[derive(clap::Args)]
pub struct Options {
    /// The file to write [default: standard output]
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,

    #[command(flatten)]
    period: PeriodOptions,
}

pub async fn run(options: &Options, stores: &StoreOptions, cluster: &Cluster) -> Result<()> {
    let period = options.period.load()?;
    let namespace = &cluster.settings().namespace;
    stores.require(StoreName::Postgres)?;
    let settings = stores.postgres.load(namespace)?;
    let mut report = visit(&settings, settings.connect(), async |postgres| {
        ReportPage::read(&postgres.snapshot().await?, namespace, period).await
    })
    .await?;
    // An analyst may have access to Postgres but not to Kafka.
    match count_dead_letters(cluster) {
        Ok(counts) => report.dead_letters = Some(counts),
        Err(error) => tracing::warn!("the report leaves out the dead letters: {error:#}"),
    }
    let page = report.render()?;
    let Some(path) = options.output.as_ref().filter(|path| path.as_os_str() != "-") else { return print(&page) };
    std::fs::write(path, page).with_context(|| format!("cannot write {}", path.display()))?;
    print(&std::path::absolute(path)?.to_string_lossy())
}

fn count_dead_letters(cluster: &Cluster) -> Result<BTreeMap<String, u64>> {
    let mut counts = BTreeMap::new();
    visit_open(cluster, |letter| {
        *counts.entry(letter.reason).or_default() += 1;
        Ok(())
    })?;
    Ok(counts)
}
