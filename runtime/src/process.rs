//! A binary's life: logs, the async runtime, signals and the exit status.

use std::fmt;
use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::printable;

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Logs")]
pub struct LogOptions {
    /// The form of the log, which goes to standard error
    #[arg(long, env = "SPARKIFY_LOG_FORMAT", global = true, default_value = "text", value_name = "FORMAT")]
    log_format: LogFormat,

    /// error, warn, info or debug; debug includes the client libraries
    #[arg(long, env = "SPARKIFY_LOG_LEVEL", global = true, default_value = "info", value_name = "LEVEL")]
    log_level: LevelFilter,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

/// A mistake in the command line that clap cannot see. It gives status 2.
#[derive(Debug)]
pub struct Usage(pub String);

impl fmt::Display for Usage {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

impl std::error::Error for Usage {}

const REFUSED_HINT: &str = "Is the server running there? --help lists the flags that name another address, and in a \
    checkout `cargo xtask up` starts local servers.";

/// Runs a binary's work, and turns its error into a message and a status.
pub fn run(logs: &LogOptions, work: impl Future<Output = Result<ExitCode>>) -> ExitCode {
    start_logs(logs);
    let outcome = tokio::runtime::Runtime::new().map_err(anyhow::Error::from).and_then(|runtime| {
        let outcome = runtime.block_on(work);
        // A blocking call that still waits for a dead server must not delay the exit.
        runtime.shutdown_background();
        outcome
    });
    let error = match outcome {
        Ok(status) => return status,
        Err(error) => error,
    };
    match logs.log_format {
        LogFormat::Json => tracing::error!("{error:#}"),
        LogFormat::Text => {
            let message = format!("{error:#}");
            // librdkafka reports a socket's failure as text alone, so there is no `io::Error` to look for.
            let hint = message.contains("Connection refused").then_some(REFUSED_HINT);
            let lines: Vec<_> = message.lines().chain(hint).map(printable).collect();
            // There is nowhere left to report a failure to write this.
            let _ = writeln!(io::stderr(), "error: {}", lines.join("\n"));
        }
    }
    ExitCode::from(if error.is::<Usage>() { 2 } else { 1 })
}

fn start_logs(options: &LogOptions) {
    // The libraries log every retry, which our own messages sum up.
    let libraries = if options.log_level >= LevelFilter::DEBUG { LevelFilter::DEBUG } else { LevelFilter::OFF };
    let ours = ["producer", "consumer", "sparkify"].map(|target| (target, options.log_level));
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(io::stderr)
        .with_ansi(false)
        .with_target(false)
        .log_internal_errors(false);
    let lines = match options.log_format {
        LogFormat::Text => lines.boxed(),
        LogFormat::Json => lines.json().flatten_event(true).with_span_list(false).boxed(),
    };
    tracing_subscriber::registry().with(lines).with(Targets::new().with_default(libraries).with_targets(ours)).init();
}

/// Tells every part of the program to finish what it is doing.
#[derive(Clone, Default)]
pub struct Shutdown(watch::Sender<bool>);

impl Shutdown {
    /// Requested by SIGTERM or Ctrl-C. A second signal ends the process at once, with status 1.
    pub fn on_signals() -> io::Result<Shutdown> {
        let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        let shutdown = Shutdown::default();
        let trigger = shutdown.clone();
        tokio::spawn(async move {
            tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
            tracing::info!("stopping; a second signal ends the process at once");
            trigger.request();
            tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
            std::process::exit(1);
        });
        Ok(shutdown)
    }

    pub fn request(&self) {
        self.0.send_replace(true);
    }

    pub fn is_requested(&self) -> bool {
        *self.0.borrow()
    }

    pub async fn requested(&self) {
        self.0.subscribe().wait_for(|&requested| requested).await.expect("we hold the sender");
    }
}
