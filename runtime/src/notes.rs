//! Reads the small topics that hold the programs' own notes, in their first partition. Every call blocks.

use std::ops::Range;
use std::time::Duration;

use anyhow::{Context, Result};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::{Message, Offset, TopicPartitionList};

use crate::{KafkaSettings, Permanent};

const TIMEOUT: Duration = Duration::from_secs(5);

/// Gives `visit` the offset and value of each record among `offsets`.
pub fn read_notes(
    settings: &KafkaSettings,
    topic: &str,
    offsets: Range<i64>,
    mut visit: impl FnMut(i64, &[u8]) -> Result<()>,
) -> Result<()> {
    if offsets.is_empty() {
        return Ok(());
    }
    // librdkafka wants a group even though none is joined and nothing is committed.
    let group = settings.namespace.group("producer");
    let required = [("enable.auto.commit", "false"), ("auto.offset.reset", "earliest")];
    let consumer: BaseConsumer = settings.client(&[("group.id", &group)], &required).create()?;
    consumer.fetch_metadata(Some(topic), TIMEOUT)?;
    let mut first = TopicPartitionList::new();
    first.add_partition_offset(topic, 0, Offset::Offset(offsets.start))?;
    consumer.assign(&first)?;
    let mut next_offset = offsets.start;
    while next_offset < offsets.end {
        let message = match consumer.poll(TIMEOUT).context("no answer")? {
            Err(error) if error.rdkafka_error_code() == Some(Code::TopicAuthorizationFailed) => {
                return Err(Permanent(error.to_string()).into());
            }
            Err(error) if error.rdkafka_error_code() == Some(Code::GroupAuthorizationFailed) => continue,
            message => message?,
        };
        if message.offset() < offsets.end {
            visit(message.offset(), message.payload().unwrap_or_default())?;
        }
        next_offset = message.offset() + 1;
    }
    // Closing takes a tenth of a second, which nobody need wait for.
    std::thread::spawn(move || drop(consumer));
    Ok(())
}
