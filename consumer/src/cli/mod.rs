//! The command line: its flags, and which command runs.

mod commands;
mod consent;
mod help;
pub mod output;
mod period;
mod report;

use std::io::Write;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::Result;
use clap::{CommandFactory, FromArgMatches, Parser};
use sparkify_runtime::{Cluster, KafkaOptions, LogOptions, Usage};

use crate::cli::commands::{accept_gap, consume, dead_letters, destroy, lake, query, rebuild, schema, status};
use crate::cli::consent::Consent;
use crate::ingest::Upstream;
use crate::store::StoreOptions;

const EXAMPLES: &str = "\
Examples:
  consumer                                 run until stopped
  consumer --until-caught-up               store what the topics hold, then exit
  consumer --sink postgres                 fill one store
  consumer --lake s3://bucket/prefix       also keep Delta tables, and an archive of the records
  consumer query session 338 4
  consumer query user-session 10 182 --format csv
  consumer query listeners \"All Hands Against His Own\" --format json
  consumer query top-songs --limit 3
  consumer report --output report.html     the analytics as a page with charts
  consumer status                          positions, lag, members and dead letters
  consumer verify                          prove that each store holds what the topics call for
  consumer dead-letters list

Exit status: 0 done, 1 failed or different, 2 wrong usage, 3 some input was rejected, 4 not all could be proved.";

/// Stores the plays on Kafka in Postgres, Cassandra and a Delta lake. With no command, it runs until stopped.
#[derive(Parser)]
#[command(name = "consumer", version, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    consume: consume::Options,
    #[command(flatten)]
    kafka: KafkaOptions,
    #[command(flatten)]
    stores: StoreOptions,
    #[command(flatten)]
    logs: LogOptions,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Answer a question from the stored plays
    Query(query::Options),
    /// Write the analytics and the data's quality as one HTML page with charts
    Report(commands::report::Options),
    /// Show each store's position, lag, newest event, members and dead letters
    Status(status::Options),
    /// Compare each store's rows with those that the history calls for; status 1 if they differ, 4 if records are gone
    Verify(commands::verify::Options),
    /// Look at the records that could not be stored
    #[command(subcommand)]
    DeadLetters(dead_letters::Action),
    /// Let the store named by --sink go on past records that Kafka lost before they were stored
    AcceptGap(Consent),
    /// Empty the store named by --sink and fill it again from the history
    Rebuild(Consent),
    /// Remove the namespace's tables, groups and topics; with --sink, only that store's tables and group
    Drop(destroy::Options),
    /// Look into the lake's tables
    #[command(subcommand)]
    Lake(lake::Action),
    /// Print the statements that create or upgrade the tables, for an administrator
    Schema(schema::Options),
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
}

pub fn main() -> ExitCode {
    let matches = help::attach(Cli::command()).get_matches();
    let cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    if cli.stores.lake.is_set() {
        crate::allocator::share_one_heap();
    }
    sparkify_runtime::run(&cli.logs, run(&cli))
}

async fn run(cli: &Cli) -> Result<ExitCode> {
    let namespace = &cli.kafka.namespace;
    let cluster = || anyhow::Ok(Arc::new(Cluster::new(&cli.kafka.load()?)?));
    let upstream = || {
        let lake = cli.stores.lake.is_set().then(|| cli.stores.lake.load(namespace)).transpose()?;
        anyhow::Ok(Upstream { cluster: cluster()?, lake })
    };
    let stores = || cli.stores.load(namespace);
    let named_stores = || match cli.stores.sink[..] {
        [] => Err(Usage("name the store, as in `--sink postgres`".into()).into()),
        _ => stores(),
    };
    match &cli.command {
        None => return consume::run(&cli.consume, &upstream()?, &stores()?).await,
        Some(Command::Query(options)) => query::run(options, &cli.stores, namespace).await?,
        Some(Command::Report(options)) => commands::report::run(options, &cli.stores, &*cluster()?).await?,
        Some(Command::Status(options)) => return status::run(options, &upstream()?, &stores()?).await,
        Some(Command::Verify(options)) => {
            return commands::verify::run(options, &upstream()?, &stores()?, cli.stores.sink.is_empty()).await;
        }
        Some(Command::DeadLetters(action)) => return dead_letters::run(action, &*cluster()?).await,
        Some(Command::AcceptGap(consent)) => accept_gap::run(consent, &upstream()?, &named_stores()?).await?,
        Some(Command::Rebuild(consent)) => rebuild::run(consent, &cli.consume, &upstream()?, &named_stores()?).await?,
        Some(Command::Drop(options)) => {
            destroy::run(options, &*cluster()?, &stores()?, cli.stores.sink.is_empty()).await?;
        }
        Some(Command::Schema(options)) => schema::run(options, &cli.stores, namespace).await?,
        Some(Command::Lake(action)) => lake::run(action, &cli.stores, namespace).await?,
        Some(Command::Completions { shell }) => {
            // The generator panics if it cannot write.
            let mut script = Vec::new();
            clap_complete::generate(*shell, &mut Cli::command(), "consumer", &mut script);
            sparkify_runtime::Stdout.write_all(&script)?;
        }
    }
    Ok(ExitCode::SUCCESS)
}
