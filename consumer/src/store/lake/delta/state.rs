//! What each commit records beside its files. It is a property of the table, so it goes wherever the rows go: into
//! checkpoints, copies and a RESTORE.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::store::position::{Expired, Positions, Source};

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct State {
    pub schema_version: i32,
    /// The table holds what the records before these positions call for.
    #[serde(with = "by_source")]
    pub positions: Positions,
    /// The sum of the digests of the live files' names. Someone else's commit changes the files and not this.
    pub files_digest: u64,
    /// In `songplays`: every play is linked to the songs before these positions.
    #[serde(with = "by_source", skip_serializing_if = "BTreeMap::is_empty")]
    pub linked: Positions,
    /// In `songplays`: the other tables' versions when its rows were last written.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub written_with: BTreeMap<String, u64>,
    /// In `archive`. The staging tables have only its topic ids.
    #[serde(skip_serializing_if = "Contents::is_empty")]
    pub contents: Contents,
    /// In the tables that events reach.
    #[serde(skip_serializing_if = "Purged::is_empty")]
    pub purged: Purged,
}

/// How far a table has carried out removals. Times are epoch milliseconds.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Purged {
    /// It stands for the removals that have no row left here.
    pub mark: u64,
    /// The last expiry took the events before this time.
    pub expired_before: Option<i64>,
    /// No later event was ever left out as expired.
    pub newest_expired: Option<i64>,
    /// In `songplays`: the rows that each removal took, by its number.
    pub plays: Vec<u64>,
}

impl Purged {
    fn is_empty(&self) -> bool {
        *self == Purged::default()
    }
}

/// What the archive must hold.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Contents {
    /// In the order in which they were first met.
    pub topic_ids: Vec<String>,
    #[serde(with = "by_source")]
    pub tallies: BTreeMap<Source, Tally>,
    /// The offsets whose records were lost before they were archived.
    #[serde(with = "by_source")]
    pub holes: BTreeMap<Source, Vec<Range<i64>>>,
    /// The records that it lacks because of the lake's retention.
    #[serde(default, with = "by_source", skip_serializing_if = "BTreeMap::is_empty")]
    pub expired: BTreeMap<Source, Expired>,
}

impl Contents {
    fn is_empty(&self) -> bool {
        self.topic_ids.is_empty()
    }
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Tally {
    pub records: u64,
    /// The sum of the records' digests.
    pub digest: u64,
}

/// A map as a list of `[topic, topic id, partition, value]`, since the keys of a JSON object are text.
mod by_source {
    use serde::{Deserializer, Serializer};

    use super::*;

    pub fn serialize<S: Serializer, T: Serialize>(map: &BTreeMap<Source, T>, to: S) -> Result<S::Ok, S::Error> {
        to.collect_seq(map.iter().map(|(source, value)| (source.topic(), &source.topic_id, source.partition, value)))
    }

    pub fn deserialize<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
        from: D,
    ) -> Result<BTreeMap<Source, T>, D::Error> {
        let entries = Vec::<(String, String, i32, T)>::deserialize(from)?.into_iter();
        Ok(entries.map(|(topic, id, partition, value)| (Source::stored(&topic, id, partition), value)).collect())
    }
}
