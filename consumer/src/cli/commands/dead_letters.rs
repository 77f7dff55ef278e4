//! `consumer dead-letters list | export | redrive`.

use std::collections::BTreeMap;
use std::io::{self, BufWriter, IsTerminal, Write};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use hashbrown::HashSet;
use rdkafka::producer::{FutureProducer, FutureRecord};
use serde::Serialize;
use serde_json::json;
use sparkify_runtime::{Cluster, DeadLetter, RemovalsTopic, Stdout, grouped, printable};
use sparkify_schemas::{Event, Kind, Reason, Removals, Song};

use crate::cli::output::{ReportFormat, print, print_json};
use crate::kafka::{DeadLetterSender, read_dead_letters};

/// The reason on a record that closes the earlier letters with its key.
const REDRIVEN: &str = "redriven";
const SAMPLE_BYTES: usize = 200;

#[derive(clap::Subcommand)]
pub enum Action {
    /// Count them by reason, with samples
    List {
        #[command(flatten)]
        filter: Filter,
        /// How many to show for each reason
        #[arg(long, default_value_t = 3, value_name = "N")]
        samples: usize,
        /// How to print the result
        #[arg(long, default_value = "text")]
        format: ReportFormat,
    },
    /// Print their original bytes, one a line, to fix and pass to `producer --replay`
    Export(Filter),
    /// Send those that this release accepts back to their topics, once; status 3 if any is still invalid
    Redrive(Filter),
}

#[derive(clap::Args)]
pub struct Filter {
    /// Only those with this reason
    #[arg(long, value_parser = Reason::ALL.map(Reason::name))]
    reason: Option<String>,
}

impl Filter {
    fn visit(&self, cluster: &Cluster, mut visit: impl FnMut(DeadLetter) -> Result<()>) -> Result<()> {
        let is_wanted = |letter: &DeadLetter| self.reason.as_ref().is_none_or(|reason| *reason == letter.reason);
        visit_open(cluster, |letter| if is_wanted(&letter) { visit(letter) } else { Ok(()) })
    }
}

/// Visits each dead letter that is neither redriven nor forgotten, once. Two passes keep the letters themselves out of memory.
pub fn visit_open(cluster: &Cluster, mut visit: impl FnMut(DeadLetter) -> Result<()>) -> Result<()> {
    let removals = RemovalsTopic::read(cluster, RemovalsTopic::state(cluster)?.as_ref())?.into_removals();
    let mut redriven = HashSet::new();
    read_dead_letters(cluster, &Removals::default(), |letter| {
        redriven.extend((letter.reason == REDRIVEN).then_some(letter.id));
        Ok(())
    })?;
    let is_open = |letter: &DeadLetter| letter.reason != REDRIVEN && !redriven.contains(&letter.id);
    read_dead_letters(cluster, &removals, |letter| if is_open(&letter) { visit(letter) } else { Ok(()) }).map(drop)
}

pub async fn run(action: &Action, cluster: &Cluster) -> Result<ExitCode> {
    crate::kafka::extents(cluster, &[Kind::Event])?;
    match action {
        Action::List { filter, samples, format } => list(cluster, filter, *samples, *format)?,
        Action::Export(filter) => export(cluster, filter)?,
        Action::Redrive(filter) => return redrive(cluster, filter).await,
    }
    Ok(ExitCode::SUCCESS)
}

#[derive(Default, Serialize)]
struct Group {
    count: u64,
    samples: Vec<Sample>,
}

#[derive(Serialize)]
struct Sample {
    source: String,
    detail: String,
    size: usize,
    start: String,
}

fn list(cluster: &Cluster, filter: &Filter, samples: usize, format: ReportFormat) -> Result<()> {
    let mut reasons = BTreeMap::<String, Group>::new();
    let count = |DeadLetter { reason, source, detail, bytes, original_size, .. }| {
        let group = reasons.entry(reason).or_default();
        group.count += 1;
        if group.samples.len() < samples {
            let start = String::from_utf8_lossy(&bytes[..bytes.len().min(SAMPLE_BYTES)]).into();
            group.samples.push(Sample { source, detail, size: original_size, start });
        }
        Ok(())
    };
    filter.visit(cluster, count)?;
    let total: u64 = reasons.values().map(|group| group.count).sum();
    if format == ReportFormat::Json {
        return print_json(&json!({ "total": total, "reasons": reasons }));
    }
    for (reason, group) in &reasons {
        print(&format!("{}: {}", printable(reason), grouped(group.count)))?;
        for Sample { source, detail, size, start } in &group.samples {
            let more = if *size > SAMPLE_BYTES { "…" } else { "" };
            print(&format!("  {}: {}\n    {}{more}", printable(source), printable(detail), printable(start)))?;
        }
    }
    print(&format!("total: {}", grouped(total)))
}

fn export(cluster: &Cluster, filter: &Filter) -> Result<()> {
    let (mut out, for_terminal) = (BufWriter::new(Stdout), io::stdout().is_terminal());
    let write = |mut letter: DeadLetter| {
        if letter.is_truncated() {
            let (source, size) = (printable(&letter.source), grouped(letter.original_size as u64));
            tracing::warn!("only the start of {source} was kept; its {size} bytes are still there");
        }
        // In JSON a line break can only stand where a space can.
        letter.bytes.iter_mut().filter(|byte| matches!(byte, b'\n' | b'\r')).for_each(|byte| *byte = b' ');
        if for_terminal {
            letter.bytes = printable(&String::from_utf8_lossy(&letter.bytes)).as_bytes().into();
        }
        letter.bytes.push(b'\n');
        Ok(out.write_all(&letter.bytes)?)
    };
    filter.visit(cluster, write)?;
    Ok(out.flush()?)
}

/// A record that is still invalid would only come back as a second dead letter, so it stays where it is.
async fn redrive(cluster: &Cluster, filter: &Filter) -> Result<ExitCode> {
    let (mut accepted, mut invalid) = (Vec::new(), 0);
    let sort = |letter: DeadLetter| {
        let key = match letter.kind {
            _ if letter.is_truncated() => None,
            Kind::Event => Event::parse(&letter.bytes).ok().map(|event| event.kafka_key()),
            Kind::Song => Song::parse(&letter.bytes).ok().map(|song| Some(song.kafka_key().to_owned())),
        };
        match key {
            Some(key) => accepted.push((key, letter)),
            None => invalid += 1,
        }
        Ok(())
    };
    filter.visit(cluster, sort)?;

    let settings = cluster.settings();
    let producer: FutureProducer = settings.producer(&[("message.timeout.ms", "30000")]).create()?;
    let closer = DeadLetterSender::new(settings);
    for part in accepted.chunks(1000) {
        let sends = part.iter().map(async |(key, letter)| {
            let topic = settings.namespace.topic(letter.kind);
            let record = FutureRecord { key: key.as_ref(), ..FutureRecord::to(&topic).payload(&letter.bytes) };
            let sent = producer.send(record, Duration::from_secs(30)).await.map_err(|(error, _)| error);
            sent.with_context(|| format!("cannot send {} to {topic}", letter.source))
        });
        futures::future::try_join_all(sends).await?;
        let closing = |(_, letter): &(_, DeadLetter)| DeadLetter { reason: REDRIVEN.into(), ..letter.clone() };
        closer.send(part.iter().map(closing).collect()).await?;
    }
    print(&format!("sent again: {}\nstill invalid: {}", grouped(accepted.len() as u64), grouped(invalid)))?;
    if invalid == 0 {
        return Ok(ExitCode::SUCCESS);
    }
    tracing::warn!(
        "to store the rest, fix what `consumer dead-letters export` prints and pass it to `producer --replay`"
    );
    Ok(ExitCode::from(3))
}
