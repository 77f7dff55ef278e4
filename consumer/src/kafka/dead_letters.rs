//! Sends to and reads from the dead-letter topic.

use std::cell::OnceCell;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use futures::future::join_all;
use hashbrown::HashSet;
use prometheus::IntCounter;
use rdkafka::Message as _;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::producer::{FutureProducer, FutureRecord};
use sparkify_runtime::{Cluster, DeadLetter, KafkaSettings};
use sparkify_schemas::{Kind, Message, Rejection, Removal, Removals};
use xxhash_rust::xxh3::xxh3_128;

use super::{Cursor, read_all};

const TIMEOUT: Duration = Duration::from_secs(20);
const COUNT_EVERY: Duration = Duration::from_secs(10);

pub fn dead_letter_id(message: &Message) -> String {
    format!("{}/{}/{}", message.topic_id, message.partition, message.offset)
}

pub fn dead_letter(kind: Kind, message: &Message, rejection: Rejection) -> DeadLetter {
    let place = format!("{}/{}/{}", message.topic, message.partition, message.offset);
    DeadLetter::new(dead_letter_id(message), place, kind, rejection, message.value)
}

/// Connects when the first letter comes, which for most processes is never.
pub struct DeadLetterSender {
    settings: KafkaSettings,
    producer: OnceCell<FutureProducer>,
}

impl DeadLetterSender {
    pub fn new(settings: &KafkaSettings) -> Self {
        DeadLetterSender { settings: settings.clone(), producer: OnceCell::new() }
    }

    /// Returns once the brokers have them all.
    pub async fn send(&self, letters: Vec<DeadLetter>) -> Result<()> {
        if letters.is_empty() {
            return Ok(());
        }
        if self.producer.get().is_none() {
            let timeout = TIMEOUT.as_millis().to_string();
            _ = self.producer.set(self.settings.producer(&[("message.timeout.ms", &timeout)]).create()?);
        }
        let outcomes = join_all(letters.iter().map(|letter| self.send_one(letter))).await;
        for (mut letter, mut outcome) in letters.into_iter().zip(outcomes) {
            // An operator's topic may allow less than ours. Alone, the letter may fit; if not, a prefix will.
            let mut keep = letter.bytes.len();
            while is_too_large(&outcome) && !letter.bytes.is_empty() {
                letter.bytes.truncate(keep);
                outcome = self.send_one(&letter).await;
                keep /= 2;
            }
            let topic = || format!("cannot write to {}", self.settings.namespace.dead_letters());
            outcome.with_context(topic).with_context(|| self.settings.describe())?;
        }
        Ok(())
    }

    async fn send_one(&self, letter: &DeadLetter) -> Result<(), KafkaError> {
        let topic = self.settings.namespace.dead_letters();
        let record = FutureRecord::to(&topic).key(&letter.id).payload(&letter.bytes).headers(letter.headers());
        let producer = self.producer.get().expect("`send` made it");
        producer.send(record, TIMEOUT).await.map(drop).map_err(|(error, _)| error)
    }
}

fn is_too_large(outcome: &Result<(), KafkaError>) -> bool {
    matches!(outcome, Err(KafkaError::MessageProduction(RDKafkaErrorCode::MessageSizeTooLarge)))
}

/// Visits each dead letter once for each reason given for it, however often it was written, unless it is forgotten.
///
/// Returns whether the topic still has all its records. Blocks.
pub fn read_dead_letters(
    cluster: &Cluster,
    removals: &Removals,
    mut visit: impl FnMut(DeadLetter) -> Result<()>,
) -> Result<bool> {
    let Some(topic) = cluster.topic(&cluster.settings().namespace.dead_letters())? else { return Ok(true) };
    let cursors = (0..)
        .zip(&topic.offsets)
        .map(|(partition, held)| Cursor::new(topic.name.clone(), partition, held.clone(), None));
    let mut seen = HashSet::new();
    read_all(cluster.settings(), cursors.collect(), |_, message| {
        let letter = DeadLetter::read(message);
        let precedes = |lift: &Removal| message.timestamp().to_millis().is_none_or(|sent| sent < lift.issued_ms);
        if !removals.list().is_empty() && letter.user().is_some_and(|user| removals.forgets(user, precedes)) {
            return Ok(());
        }
        let is_new = seen.insert(xxh3_128(format!("{}\0{}", letter.id, letter.reason).as_bytes()));
        if is_new { visit(letter) } else { Ok(()) }
    })?;
    Ok(topic.offsets.iter().all(|held| held.start == 0))
}

/// Adds to the counters each record that any program writes to the topic from now on, as long as the process lives.
///
/// A brief replay ends before anyone scrapes it, so its bad lines are seen only here.
pub fn count_dead_letters(cluster: Arc<Cluster>, counters: Vec<IntCounter>) {
    let records_so_far = move || {
        let topic = cluster.topic(&cluster.settings().namespace.dead_letters()).ok()?;
        Some(topic.iter().flat_map(|topic| &topic.offsets).map(|held| held.end as u64).sum::<u64>())
    };
    thread::spawn(move || {
        let mut counted = None;
        loop {
            if let Some(now) = records_so_far() {
                let added = now.saturating_sub(counted.unwrap_or(now));
                counters.iter().for_each(|counter| counter.inc_by(added));
                counted = Some(now);
            }
            thread::sleep(COUNT_EVERY);
        }
    });
}
