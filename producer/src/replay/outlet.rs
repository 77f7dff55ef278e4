//! Where records go: to Kafka, or to standard output in a dry run.

use std::io::{BufWriter, Write};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use sparkify_runtime::{Cluster, KafkaSettings, Outage, Shutdown, Stdout};
use sparkify_schemas::Kind;

use super::claims::Claim;
use super::forgotten::Forgotten;
use super::metrics::METRICS;
use super::options::Printed;
use super::publisher::Publisher;
use crate::load::{Outgoing, Rank};
use crate::rounding::Rounding;

const PATIENCE_AT_START: Duration = Duration::from_secs(30);
const PATIENCE: Duration = Duration::from_secs(300);

pub enum Outlet {
    Print { what: Printed, stdout: BufWriter<Stdout>, events: u64, songs: u64 },
    Kafka(Box<Kafka>),
}

impl Outlet {
    pub fn print(what: Printed) -> Outlet {
        Outlet::Print { what, stdout: BufWriter::with_capacity(1 << 16, Stdout), events: 0, songs: 0 }
    }

    pub fn send(&mut self, record: Outgoing) -> Result<()> {
        match self {
            Outlet::Kafka(kafka) => kafka.send(record)?,
            Outlet::Print { .. } if record.rank == Rank::DEAD_LETTER => {}
            Outlet::Print { what, stdout, events, songs } => {
                let (kind, count) =
                    if record.rank == Rank::SONG { (Printed::Songs, songs) } else { (Printed::Events, events) };
                *count += 1;
                if kind == *what {
                    stdout.write_all(record.value)?;
                    stdout.write_all(b"\n")?;
                }
            }
        }
        Ok(())
    }

    /// Whether this is a dry run whose output nobody reads any more.
    pub fn has_lost_its_reader(&self) -> bool {
        matches!(self, Outlet::Print { .. }) && Stdout::is_closed()
    }

    /// Keeps things moving during a pause.
    pub fn tend(&mut self) -> Result<()> {
        match self {
            Outlet::Kafka(kafka) => kafka.publisher.tend(),
            Outlet::Print { stdout, .. } => Ok(stdout.flush()?),
        }
    }

    /// Waits until everything has arrived.
    pub fn flush(&mut self) -> Result<()> {
        match self {
            Outlet::Kafka(kafka) => kafka.publisher.flush(),
            Outlet::Print { stdout, .. } => Ok(stdout.flush()?),
        }
    }
}

pub struct Kafka {
    pub publisher: Publisher,
    cluster: Cluster,
    give_up_after: Option<Duration>,
    shutdown: Shutdown,
    /// Known once the topics are there.
    events_topic_id: Option<String>,
    forgotten: Option<Forgotten>,
    /// Whether the songs topic held any when we connected.
    pub had_songs: bool,
}

impl Kafka {
    pub fn new(settings: &KafkaSettings, give_up_after: Option<Duration>, shutdown: &Shutdown) -> Result<Kafka> {
        Ok(Kafka {
            cluster: Cluster::new(settings)?,
            publisher: Publisher::new(settings, give_up_after.unwrap_or(PATIENCE), shutdown)?,
            give_up_after,
            shutdown: shutdown.clone(),
            events_topic_id: None,
            forgotten: None,
            had_songs: false,
        })
    }

    pub fn settings(&self) -> &KafkaSettings {
        self.cluster.settings()
    }

    /// Makes the topics, unless that has been done.
    pub fn connect(&mut self) -> Result<()> {
        if self.events_topic_id.is_none() {
            let topic = |kind| {
                let name = self.settings().namespace.topic(kind);
                self.cluster.topic(&name)?.with_context(|| format!("topic {name}"))
            };
            let (events, songs) = self.retry(PATIENCE_AT_START, || {
                self.cluster.ensure_topics()?;
                Ok((topic(Kind::Event)?, topic(Kind::Song)?))
            })?;
            self.forgotten = Some(self.retry(PATIENCE_AT_START, || Forgotten::watch(&self.cluster))?);
            self.publisher.warm_up();
            self.events_topic_id = Some(events.id);
            self.had_songs = songs.offsets.iter().any(|offsets| !offsets.is_empty());
        }
        Ok(())
    }

    fn send(&mut self, record: Outgoing) -> Result<()> {
        if self.forgotten.as_mut().expect("connected first").covers(&record)? {
            METRICS.forgotten.inc();
            return Ok(());
        }
        self.publisher.send(record)
    }

    /// Records which days have which kind of time, and fails if an earlier replay sent the other kind.
    pub fn claim(&mut self, days: &Rounding) -> Result<()> {
        let removals = self.forgotten.as_mut().expect("connected first").removals().clone();
        let claim = Claim::new(self.events_topic_id.as_deref().expect("connected first"), days, &removals);
        let offset = self.publisher.send_claim(&serde_json::to_vec(&claim)?)?;
        self.retry(PATIENCE, || claim.standing_before(offset, &removals, self.settings()))?.allow(days, self.settings())
    }

    fn retry<T>(&self, patience: Duration, attempt: impl Fn() -> Result<T>) -> Result<T> {
        let mut outage = Outage::new(Some(self.give_up_after.unwrap_or(patience)));
        loop {
            match attempt() {
                Ok(value) => {
                    outage.succeeded();
                    return Ok(value);
                }
                Err(error) => {
                    let pause = outage.failed(error)?;
                    let signal = async { tokio::time::timeout(pause, self.shutdown.requested()).await };
                    let is_interrupted = tokio::runtime::Handle::current().block_on(signal).is_ok();
                    ensure!(!is_interrupted, "interrupted while waiting for {}", self.settings().describe());
                }
            }
        }
    }
}
