//! The format of the dead-letter topic: the original bytes as the value, and the rest in headers.

use rdkafka::Message;
use rdkafka::message::{Header, Headers, OwnedHeaders};
use sparkify_schemas::{Kind, Rejection, user_named_in};

/// A record that cannot be stored.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeadLetter {
    /// The Kafka key: the same whoever meets the record and however often, so that readers can drop repeats.
    pub id: String,
    /// Where the original is: `FILE:LINE`, or `TOPIC/PARTITION/OFFSET`.
    pub source: String,
    /// Which topic the record was meant for.
    pub kind: Kind,
    pub reason: String,
    pub detail: String,
    /// The original, or a prefix if it would not fit.
    pub bytes: Vec<u8>,
    pub original_size: usize,
    /// Whose event it is, if its sender knew. A row of a table does not say so without its header.
    pub named_user: Option<i64>,
}

impl DeadLetter {
    /// Leaves room for headers under the 1 MB that brokers and clients allow by default.
    pub const MAX_BYTES: usize = 990_000;

    pub fn new(id: String, source: String, kind: Kind, rejection: Rejection, original: &[u8]) -> DeadLetter {
        DeadLetter {
            id,
            source,
            kind,
            reason: rejection.reason.name().into(),
            detail: rejection.detail,
            bytes: original[..original.len().min(Self::MAX_BYTES)].into(),
            original_size: original.len(),
            named_user: None,
        }
    }

    pub fn user(&self) -> Option<i64> {
        self.named_user.or_else(|| user_named_in(&self.bytes)).filter(|_| self.kind == Kind::Event)
    }

    pub fn is_truncated(&self) -> bool {
        self.bytes.len() < self.original_size
    }

    pub fn headers(&self) -> OwnedHeaders {
        let kind = match self.kind {
            Kind::Event => "event",
            Kind::Song => "song",
        };
        let user = self.named_user.map(|user| user.to_string());
        let size = self.original_size.to_string();
        let pairs = [
            ("source", &*self.source),
            ("kind", kind),
            ("reason", &self.reason),
            ("detail", &self.detail),
            ("size", &size),
        ];
        let add = |headers: OwnedHeaders, (key, value)| headers.insert(Header { key, value: Some::<&str>(value) });
        pairs.into_iter().chain(user.as_deref().map(|user| ("user", user))).fold(OwnedHeaders::new(), add)
    }

    /// Reads a record of the dead-letter topic. One that another client wrote gets empty text for what it lacks.
    pub fn read(message: &impl Message) -> DeadLetter {
        let header = |key: &str| {
            let found = message.headers().and_then(|headers| headers.iter().find(|header| header.key == key));
            String::from_utf8_lossy(found.and_then(|header| header.value).unwrap_or_default()).into_owned()
        };
        let bytes = message.payload().unwrap_or_default();
        DeadLetter {
            id: match message.key() {
                Some(key) => String::from_utf8_lossy(key).into_owned(),
                None => format!("{}/{}", message.partition(), message.offset()),
            },
            source: header("source"),
            kind: if header("kind") == "song" { Kind::Song } else { Kind::Event },
            reason: header("reason"),
            detail: header("detail"),
            bytes: bytes.into(),
            original_size: header("size").parse().unwrap_or(bytes.len()),
            named_user: header("user").parse().ok(),
        }
    }
}
