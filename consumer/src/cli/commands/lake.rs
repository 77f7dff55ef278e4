//! `consumer lake`.

use anyhow::Result;
use sparkify_runtime::Namespace;

use crate::cli::output::print;
use crate::store::{StoreName, StoreOptions};

#[derive(clap::Subcommand)]
pub enum Action {
    /// Print the Parquet files that hold a table's rows now, for tools that cannot read Delta
    Files {
        table: String,
        /// Print those of this version; `status --format json` gives versions that belong together
        #[arg(long, value_name = "NUMBER")]
        at_version: Option<u64>,
    },
}

pub async fn run(action: &Action, stores: &StoreOptions, namespace: &Namespace) -> Result<()> {
    let Action::Files { table, at_version } = action;
    stores.require(StoreName::Lake)?;
    stores.lake.load(namespace)?.files(table, *at_version).await?.iter().try_for_each(|file| print(file))
}
