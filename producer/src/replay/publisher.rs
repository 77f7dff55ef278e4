//! Hands records to Kafka, and keeps count of what it has acknowledged and what it has not.

use std::rc::Rc;
use std::sync::Mutex;
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering::Relaxed};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::producer::{BaseProducer, BaseRecord, DeliveryResult, Producer, ProducerContext, PurgeConfig};
use rdkafka::{ClientContext, Message};
use sparkify_runtime::{KafkaSettings, Outage, Shutdown};
use sparkify_schemas::Kind;

use super::metrics::METRICS;
use crate::load::{Outgoing, Rank};

/// Stands in for the rank of a record on the replays topic.
const CLAIM: Rank = Rank(i64::MAX);
/// How long Kafka may be silent before the log says so.
const SILENCE: Duration = Duration::from_secs(3);
/// How long to wait for answers after a signal.
const GRACE: Duration = Duration::from_secs(5);
const PAUSE: Duration = Duration::from_millis(1);

/// The number that goes with each record is its rank.
type KafkaRecord<'a> = BaseRecord<'a, [u8], [u8], usize>;

pub struct Publisher {
    producer: BaseProducer<Receipts>,
    settings: KafkaSettings,
    events: Rc<str>,
    songs: Rc<str>,
    shutdown: Shutdown,
    handed_over: u64,
    last_answer: Instant,
    outage: Outage,
    give_up_at: Option<Instant>,
}

/// Kafka's answers, as the client reports them.
#[derive(Default)]
struct Receipts {
    answered: AtomicU64,
    claim_offset: AtomicI64,
    loss: Mutex<Option<Loss>>,
    /// What the client last said was wrong with its connections.
    last_fault: Mutex<Option<String>>,
}

/// The records that Kafka has not acknowledged and never will.
#[derive(Clone)]
struct Loss {
    lowest_rank: Rank,
    first_cause: KafkaError,
}

impl ClientContext for Receipts {
    fn error(&self, error: KafkaError, cause: &str) {
        if error.rdkafka_error_code() != Some(Code::AllBrokersDown) {
            *self.last_fault.lock().expect("no holder panics") = Some(cause.into());
        }
    }
}

impl ProducerContext for Receipts {
    type DeliveryOpaque = usize;

    fn delivery(&self, outcome: &DeliveryResult, rank: usize) {
        let rank = Rank(rank as i64);
        self.answered.fetch_add(1, Relaxed);
        let message = match outcome {
            Ok(message) => message,
            Err((error, _)) => return self.lose(rank, error),
        };
        match rank {
            CLAIM => return self.claim_offset.store(message.offset(), Relaxed),
            Rank::SONG => METRICS.songs.inc(),
            Rank::DEAD_LETTER => METRICS.dead_letters.inc(),
            Rank(ts) => {
                METRICS.events.inc();
                METRICS.event_time.set(ts as f64 / 1000.0);
            }
        }
        METRICS.bytes.inc_by(message.payload_len() as u64);
    }
}

impl Receipts {
    fn lose(&self, rank: Rank, error: &KafkaError) {
        let mut loss = self.loss.lock().expect("no holder panics");
        let loss = loss.get_or_insert_with(|| Loss { lowest_rank: rank, first_cause: error.clone() });
        loss.lowest_rank = rank.min(loss.lowest_rank);
    }

    fn loss(&self) -> Option<Loss> {
        self.loss.lock().expect("no holder panics").clone()
    }

    fn cause_of_silence(&self) -> anyhow::Error {
        anyhow!(self.last_fault.lock().expect("no holder panics").clone().unwrap_or("no answer".into()))
    }
}

impl Publisher {
    /// Starts to connect in the background. A record fails if it is not acknowledged within `patience`.
    pub fn new(settings: &KafkaSettings, patience: Duration, shutdown: &Shutdown) -> Result<Publisher> {
        let timeout = patience.as_millis().clamp(1000, i32::MAX as u128).to_string();
        let mut config = settings.producer(&[
            // A consumer holds a whole fetch of these in memory, decompressed.
            ("batch.size", "262144"),
            ("queue.buffering.max.kbytes", "16384"),
            ("message.timeout.ms", &timeout),
        ]);
        // Without a report of each record, none could be counted as sent.
        config.set("delivery.report.only.error", "false");
        Ok(Publisher {
            producer: config.create_with_context(Receipts::default()).context("the Kafka settings are not usable")?,
            settings: settings.clone(),
            events: settings.namespace.topic(Kind::Event).into(),
            songs: settings.namespace.topic(Kind::Song).into(),
            shutdown: shutdown.clone(),
            handed_over: 0,
            last_answer: Instant::now(),
            outage: Outage::new(None),
            give_up_at: None,
        })
    }

    /// Asks for the topics' metadata, which spares the first record a wait of half a second.
    ///
    /// librdkafka fetches its producer id when a reply with metadata comes, and otherwise only on a timer.
    pub fn warm_up(&self) {
        for topic in [&*self.events, &self.songs, &self.settings.namespace.replays()] {
            // Sending will meet any lasting fault again, and report it.
            if self.producer.client().fetch_metadata(Some(topic), SILENCE).is_err() {
                break;
            }
        }
    }

    pub fn send(&mut self, outgoing: Outgoing) -> Result<()> {
        let rank = outgoing.rank.0 as usize;
        if outgoing.rank == Rank::DEAD_LETTER {
            let (letter, topic) = (outgoing.dead_letter()?, self.settings.namespace.dead_letters());
            let record = KafkaRecord::with_opaque_to(&topic, rank).key(letter.id.as_bytes()).payload(outgoing.value);
            return self.hand_over(record.headers(letter.headers()));
        }
        let topic = if outgoing.rank == Rank::SONG { self.songs.clone() } else { self.events.clone() };
        let key = Some(outgoing.key).filter(|key| !key.is_empty());
        self.hand_over(KafkaRecord { key, ..KafkaRecord::with_opaque_to(&topic, rank).payload(outgoing.value) })
    }

    /// Writes to the first partition of the replays topic, and returns the offset.
    pub fn send_claim(&mut self, claim: &[u8]) -> Result<i64> {
        let topic = self.settings.namespace.replays();
        self.hand_over(KafkaRecord::with_opaque_to(&topic, CLAIM.0 as usize).partition(0).payload(claim))?;
        self.flush()?;
        Ok(self.producer.context().claim_offset.load(Relaxed))
    }

    fn hand_over(&mut self, mut record: KafkaRecord) -> Result<()> {
        if self.in_flight() == 0 {
            self.last_answer = Instant::now();
        }
        while let Err((error, returned)) = self.producer.send(record) {
            record = returned;
            let is_full = error.rdkafka_error_code() == Some(Code::QueueFull);
            let waited = if is_full { self.wait() } else { Err(self.explain(&error)) };
            if let Err(failure) = waited {
                self.producer.context().lose(Rank(record.delivery_opaque as i64), &error);
                return Err(failure);
            }
        }
        self.handed_over += 1;
        if self.handed_over.is_multiple_of(1024) { self.tend() } else { Ok(()) }
    }

    /// Waits until Kafka has acknowledged everything.
    pub fn flush(&mut self) -> Result<()> {
        self.tend()?;
        while self.in_flight() > 0 {
            self.wait()?;
        }
        Ok(())
    }

    /// Gives up on what is still in flight, and returns the lowest rank that was not acknowledged.
    pub fn abandon(&mut self) -> Option<Rank> {
        if self.in_flight() > 0 {
            self.producer.purge(PurgeConfig::default().queue().inflight());
            let deadline = Instant::now() + GRACE;
            while self.in_flight() > 0 && Instant::now() < deadline {
                self.producer.poll(PAUSE);
            }
        }
        if self.in_flight() > 0 {
            // Any record may be among those that were never answered.
            return Some(Rank::SONG);
        }
        self.producer.context().loss().map(|loss| loss.lowest_rank).filter(|&rank| rank != CLAIM)
    }

    fn in_flight(&self) -> u64 {
        self.handed_over - self.producer.context().answered.load(Relaxed)
    }

    fn wait(&mut self) -> Result<()> {
        if self.shutdown.is_requested() {
            let give_up_at = *self.give_up_at.get_or_insert(Instant::now() + GRACE);
            ensure!(Instant::now() <= give_up_at, "interrupted while waiting for {}", self.settings.describe());
        }
        sleep(PAUSE);
        self.tend()
    }

    /// Takes in Kafka's answers, and fails if one is a refusal. Call it now and then.
    pub fn tend(&mut self) -> Result<()> {
        loop {
            // One poll takes the answer to one batch.
            let before = self.in_flight();
            self.producer.poll(Duration::ZERO);
            if self.in_flight() == before {
                break;
            }
            self.last_answer = Instant::now();
        }
        METRICS.in_flight.set(self.in_flight() as i64);
        if let Some(loss) = self.producer.context().loss() {
            return Err(self.explain(&loss.first_cause));
        }
        let is_silent = self.in_flight() > 0 && self.last_answer.elapsed() > SILENCE;
        if !is_silent {
            self.outage.succeeded();
        } else if METRICS.kafka_up.get() == 1 {
            self.outage.failed(self.producer.context().cause_of_silence().context(self.settings.describe()))?;
        }
        METRICS.kafka_up.set((!is_silent).into());
        Ok(())
    }

    fn explain(&self, error: &KafkaError) -> anyhow::Error {
        let cause = match error.rdkafka_error_code() {
            Some(Code::MessageTimedOut) => {
                self.producer.context().cause_of_silence().context("gave up waiting (see --give-up-after)")
            }
            Some(Code::Fatal) => match self.producer.client().fatal_error() {
                Some((_, cause)) => anyhow!(cause),
                None => anyhow!("{error}"),
            },
            _ => anyhow!("{error}"),
        };
        cause.context(format!("{} did not acknowledge every record", self.settings.describe()))
    }
}
