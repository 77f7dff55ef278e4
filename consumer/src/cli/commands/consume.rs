//! The main job: one worker a store, each on its own thread.

use std::io::ErrorKind;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use futures::stream::{FuturesUnordered, StreamExt};
use sparkify_runtime::{Shutdown, grouped};
use tokio::net::TcpListener;
use tracing::Instrument;

use crate::cli::output::print;
use crate::ingest::Upstream;
use crate::kafka;
use crate::store::Store;
use crate::store::contract::Writer;
use crate::worker::{KafkaInput, Metrics, Worker};

const DEFAULT_ADDRESS: &str = "127.0.0.1:9464";

/// After a signal, a write that has not finished by now is abandoned. The store's position makes that safe.
const GRACE: Duration = Duration::from_secs(15);

#[derive(Clone, clap::Args)]
#[group(id = "consume options")]
#[command(next_help_heading = "Consuming")]
pub struct Options {
    /// Store all that the topics held at the start, then exit
    #[arg(long, env = "SPARKIFY_UNTIL_CAUGHT_UP", value_parser = clap::builder::BoolishValueParser::new())]
    pub until_caught_up: bool,

    /// With --until-caught-up or rebuild, fail once a server has been down for this long
    #[arg(long, env = "SPARKIFY_GIVE_UP_AFTER", default_value = "60s", global = true, value_name = "TIME")]
    pub give_up_after: humantime::Duration,

    /// Where to serve /metrics, /healthz and /readyz [default: 127.0.0.1:9464, or a free port if that is taken]
    #[arg(long, env = "SPARKIFY_LISTEN", value_name = "HOST:PORT")]
    pub listen: Option<String>,
}

pub async fn run(options: &Options, upstream: &Upstream, stores: &[Store]) -> Result<ExitCode> {
    let shutdown = Shutdown::on_signals()?;
    let metrics =
        stores.iter().map(|store| Metrics::register(prometheus::default_registry(), store.profile()).map(Arc::new));
    let metrics: Vec<_> = metrics.collect::<Result<_, _>>()?;
    let watched = metrics.clone();
    sparkify_runtime::serve(listen(options).await?, move || watched.iter().find_map(|store| store.awaited()))?;

    kafka::count_dead_letters(
        upstream.cluster.clone(),
        metrics.iter().map(|store| store.all_dead_letters.clone()).collect(),
    );

    let give_up_after = options.until_caught_up.then_some(*options.give_up_after);
    let mut workers = FuturesUnordered::new();
    for (store, metrics) in stores.iter().zip(metrics.iter().cloned()) {
        let profile = store.profile();
        let input = KafkaInput::new(upstream.clone(), profile, store.linger(), metrics.clone());
        let (name, shutdown) = (store.to_string(), shutdown.clone());
        let worker = move || Worker::new(profile, name, input, metrics, shutdown, give_up_after);
        workers.push(async move { (profile.name, on_own_thread(worker, store.clone()).await) });
    }
    let mut failure = None;
    let finish = async {
        while let Some((name, outcome)) = workers.next().await {
            match outcome {
                Ok(records) if options.until_caught_up && !shutdown.is_requested() => {
                    _ = print(&format!("{name}: caught up after {} records", grouped(records)));
                }
                Ok(records) => tracing::info!("{name} stopped after {} records", grouped(records)),
                Err(error) => {
                    // The other stores still get their records if there is an end to them.
                    if !options.until_caught_up {
                        shutdown.request();
                    }
                    if let Some(earlier) = failure.replace(error) {
                        tracing::error!("{earlier:#}");
                    }
                }
            }
        }
    };
    tokio::select! {
        () = finish => {}
        () = async { shutdown.requested().await; tokio::time::sleep(GRACE).await } => {
            tracing::warn!("a server did not answer; the next start repeats the unfinished batch");
        }
    }
    if let Some(error) = failure {
        return Err(error);
    }
    anyhow::ensure!(!(options.until_caught_up && shutdown.is_requested()), "stopped before catching up");
    let has_rejected = options.until_caught_up && metrics.iter().any(|store| store.has_dead_letters());
    Ok(ExitCode::from(if has_rejected { 3 } else { 0 }))
}

/// A runtime each, so that one store's sorting and encoding never delay another's requests.
async fn on_own_thread(worker: impl FnOnce() -> Worker<KafkaInput> + Send + 'static, store: Store) -> Result<u64> {
    let work = move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let connect = async || Ok(store.open().await? as Box<dyn Writer>);
        let span = tracing::error_span!("store", sink = store.profile().name);
        let outcome = runtime.block_on(worker().run(connect).instrument(span));
        runtime.shutdown_background();
        outcome
    };
    tokio::task::spawn_blocking(work).await?
}

async fn listen(options: &Options) -> Result<TcpListener> {
    let address = options.listen.as_deref().unwrap_or(DEFAULT_ADDRESS);
    match TcpListener::bind(address).await {
        Err(error) if options.listen.is_none() && error.kind() == ErrorKind::AddrInUse => {
            Ok(TcpListener::bind("127.0.0.1:0").await?)
        }
        outcome => outcome.with_context(|| format!("cannot listen on {address}; choose another with --listen")),
    }
}
