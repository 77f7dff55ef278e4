//! A record as a topic carries it, and what it is found to be.

use crate::{Event, Kind, Play, Record, Rejection, Song};

/// A record of the history, from Kafka or from the archive.
#[derive(Clone, Copy, Debug)]
pub struct Message<'a> {
    pub topic: &'a str,
    /// A topic that is deleted and made again has another id.
    pub topic_id: &'a str,
    pub partition: i32,
    pub offset: i64,
    /// When Kafka took it, in epoch milliseconds.
    pub kafka_time: Option<i64>,
    pub key: Option<&'a [u8]>,
    pub value: &'a [u8],
}

/// A valid message.
pub struct Decoded<'a> {
    pub message: Message<'a>,
    pub fields: Record<'a>,
    pub content: Content<'a>,
}

pub enum Content<'a> {
    Event(Event<'a>),
    Song(Song<'a>),
}

impl<'a> Message<'a> {
    /// Validates the message as what its topic should carry.
    #[inline]
    pub fn decode(self, kind: Kind) -> Result<Decoded<'a>, Rejection> {
        let fields = Record::parse(self.value)?;
        let content = match kind {
            Kind::Song => Content::Song(fields.song()?),
            Kind::Event => {
                let mut event = fields.event()?;
                if let Some(play) = &mut event.play {
                    play.received_ts = self.received_ts(play.key.ts);
                }
                Content::Event(event)
            }
        };
        Ok(Decoded { message: self, fields, content })
    }

    /// When Kafka took the message, if `ts` is more than a day later and so comes from a wrong clock.
    pub fn received_ts(&self, ts: i64) -> Option<i64> {
        const DAY_MS: i64 = 86_400_000;
        self.kafka_time.filter(|&received| received > 0 && ts - received > DAY_MS)
    }
}

impl<'a> Decoded<'a> {
    pub fn play(&self) -> Option<&Play<'a>> {
        match &self.content {
            Content::Event(event) => event.play.as_ref(),
            Content::Song(_) => None,
        }
    }
}
