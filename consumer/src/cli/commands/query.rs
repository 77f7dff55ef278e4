//! `consumer query`: the usual questions, without writing CQL or SQL.

use anyhow::Result;
use sparkify_runtime::Namespace;

use crate::cli::output::Format;
use crate::store::{StoreName, StoreOptions, visit};
use crate::store::{cassandra, postgres};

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
    #[command(flatten)]
    Cassandra(cassandra::Question),
    #[command(flatten)]
    Postgres(postgres::Analysis),
}

pub async fn run(options: &Options, stores: &StoreOptions, namespace: &Namespace) -> Result<()> {
    let answer = match &options.question {
        Question::Cassandra(question) => {
            stores.require(StoreName::Cassandra)?;
            let settings = stores.cassandra.load(namespace)?;
            visit(&settings, settings.connect(), async |cassandra| cassandra.answer(question).await).await?
        }
        Question::Postgres(analysis) => {
            stores.require(StoreName::Postgres)?;
            let settings = stores.postgres.load(namespace)?;
            analysis.period().check()?;
            visit(&settings, settings.connect(), async |postgres| postgres.snapshot().await?.answer(analysis).await)
                .await?
        }
    };
    answer.print(options.format)
}
