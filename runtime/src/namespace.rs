//! The name that keeps one pipeline's topics, groups and tables apart from another's.

use std::fmt;
use std::str::FromStr;

use sparkify_schemas::Kind;

/// Valid as a Postgres schema, a Cassandra keyspace, a folder and a prefix of topics, and safe between quotes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Namespace(String);

impl Namespace {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn topic(&self, kind: Kind) -> String {
        match kind {
            Kind::Event => format!("{self}.events"),
            Kind::Song => format!("{self}.songs"),
        }
    }

    pub fn dead_letters(&self) -> String {
        format!("{self}.dead-letters")
    }

    /// Where producers note which days they sent with exact times, and which with rounded ones.
    pub fn replays(&self) -> String {
        format!("{self}.replays")
    }

    pub fn removals(&self) -> String {
        format!("{self}.removals")
    }

    pub fn all_topics(&self) -> Vec<String> {
        self.producers_topics().into_iter().chain([self.removals()]).collect()
    }

    /// Those that a producer writes to.
    pub(crate) fn producers_topics(&self) -> [String; 4] {
        [self.topic(Kind::Event), self.topic(Kind::Song), self.dead_letters(), self.replays()]
    }

    pub fn group(&self, sink: &str) -> String {
        format!("{self}.{sink}")
    }
}

impl FromStr for Namespace {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        let plain = name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'));
        if !plain || name.len() > 48 || !name.starts_with(|first: char| first.is_ascii_lowercase()) {
            return Err("it also names a keyspace, so use up to 48 of a-z, 0-9 and _, starting with a letter");
        }
        if name.starts_with("pg_") || name.starts_with("system_") || ["system", "information_schema"].contains(&name) {
            return Err("Postgres or Cassandra keeps that name for itself");
        }
        Ok(Namespace(name.into()))
    }
}

impl fmt::Display for Namespace {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}
