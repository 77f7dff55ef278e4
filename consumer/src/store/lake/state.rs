//! `_state.json`: the lake's positions, the puts that may be in flight, and the work that is put off.

use std::hash::{BuildHasher, RandomState};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use sparkify_schemas::ddl::{MARK, SCHEMA_VERSION};

use super::objects::{Objects, Version};
use crate::store::ownership::check_version;
use crate::store::position::{Position, Positions, Source};

pub const NAME: &str = "_state.json";

#[derive(Default, Serialize, Deserialize)]
pub struct State {
    about: String,
    schema_version: i32,
    /// Differs with each put, so that the file's version does too.
    put: String,
    #[serde(with = "listed")]
    pub positions: Positions,
    /// Each file that the writer is about to put, with the version that it must replace.
    pub announced: Vec<(String, Option<Version>)>,
    /// Songs have changed since the last pass over `songplays` began.
    pub needs_pass: bool,
    /// While a pass is under way, the name of the last file that it has dealt with.
    pub passed: Option<String>,
    /// The positions at which the pass under way began, and at which the last finished one did.
    #[serde(with = "listed", default)]
    pub linking: Positions,
    #[serde(with = "listed", default)]
    pub linked: Positions,
    /// The version of the file that this was read from or last saved as.
    #[serde(skip)]
    pub version: Option<Version>,
}

impl State {
    /// Where there is no file, an empty state with no version.
    pub async fn read(objects: &Objects) -> Result<State> {
        #[derive(Deserialize)]
        struct Versioned {
            schema_version: i32,
        }
        let Some((json, version)) = objects.get(NAME).await? else { return Ok(State::default()) };
        let damaged = || format!("cannot read {NAME}; if you delete it, the topics are stored again from their start");
        check_version(Some(serde_json::from_slice::<Versioned>(&json).with_context(damaged)?.schema_version))?;
        Ok(State { version: Some(version), ..serde_json::from_slice(&json).with_context(damaged)? })
    }

    /// Fails with [`crate::store::contract::Moved`] if anyone else has saved it meanwhile.
    pub async fn save(&mut self, objects: &Objects) -> Result<()> {
        (self.about, self.schema_version, self.put) = (MARK.into(), SCHEMA_VERSION, unique());
        self.version = Some(objects.put(NAME, serde_json::to_vec_pretty(self)?.into(), self.version.clone()).await?);
        Ok(())
    }

    pub fn links_lag(&self) -> bool {
        self.needs_pass || self.passed.is_some()
    }
}

/// Text that no other call returns, in any process.
pub fn unique() -> String {
    format!("{:016x}", RandomState::new().hash_one(std::time::SystemTime::now()))
}

/// Positions as a list, since the keys of a JSON object are text.
mod listed {
    use serde::{Deserializer, Serializer};

    use super::*;

    #[derive(Serialize, Deserialize)]
    struct Entry {
        topic: String,
        topic_id: String,
        partition: i32,
        #[serde(flatten)]
        position: Position,
    }

    pub fn serialize<S: Serializer>(positions: &Positions, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(positions.iter().map(|(source, position)| Entry {
            topic: source.topic().into(),
            topic_id: source.topic_id.clone(),
            partition: source.partition,
            position: position.clone(),
        }))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Positions, D::Error> {
        let position =
            |Entry { topic, topic_id, partition, position }| (Source::stored(&topic, topic_id, partition), position);
        Ok(Vec::deserialize(deserializer)?.into_iter().map(position).collect())
    }
}
