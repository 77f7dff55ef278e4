//! Sends to and reads from the dead-letter topic.

use std::cell::OnceCell;
use std::time::Duration;

use anyhow::{Context, Result};
use futures::future::join_all;
use hashbrown::HashSet;
use rdkafka::Message;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::producer::{FutureProducer, FutureRecord};
use sparkify_runtime::{Cluster, DeadLetter, KafkaSettings};
use sparkify_schemas::Rejection;
use xxhash_rust::xxh3::xxh3_128;

use super::{Cursor, read_all};
use crate::store::position::Source;

const TIMEOUT: Duration = Duration::from_secs(20);

pub fn dead_letter_id(source: &Source, offset: i64) -> String {
    format!("{}/{}/{offset}", source.topic_id, source.partition)
}

pub fn dead_letter(source: &Source, record: &impl Message, rejection: Rejection) -> DeadLetter {
    let place = format!("{}/{}/{}", record.topic(), source.partition, record.offset());
    let bytes = record.payload().unwrap_or_default();
    DeadLetter::new(dead_letter_id(source, record.offset()), place, source.kind, rejection, bytes)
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

/// Visits each dead letter once for each reason given for it, however often it was written.
///
/// Returns whether the topic still has all its records.
pub async fn read_dead_letters(cluster: &Cluster, mut visit: impl FnMut(DeadLetter) -> Result<()>) -> Result<bool> {
    let Some(topic) = cluster.topic(&cluster.settings().namespace.dead_letters())? else { return Ok(true) };
    let cursors =
        (0..).zip(&topic.offsets).map(|(partition, held)| Cursor::new(topic.name.clone(), partition, held.clone()));
    let mut seen = HashSet::new();
    read_all(cluster.settings(), cursors.collect(), async |_, message| {
        let letter = DeadLetter::read(message);
        let is_new = seen.insert(xxh3_128(format!("{}\0{}", letter.id, letter.reason).as_bytes()));
        if is_new { visit(letter) } else { Ok(()) }
    })
    .await?;
    Ok(topic.offsets.iter().all(|held| held.start == 0))
}
