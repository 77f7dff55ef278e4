//! A record that is ready to send, and how it is laid out in a run.

use std::io::{self, Read};

use serde::{Deserialize, Serialize};
use sparkify_runtime::DeadLetter;
use sparkify_schemas::Kind;

/// A record's place in the output: songs, then dead letters, then events, whose rank is their `ts`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank(pub i64);

impl Rank {
    pub const SONG: Rank = Rank(0);
    pub const DEAD_LETTER: Rank = Rank(1);

    pub fn event_time(self) -> Option<i64> {
        (self > Rank::DEAD_LETTER).then_some(self.0)
    }
}

#[derive(Clone, Copy)]
pub struct Outgoing<'a> {
    pub rank: Rank,
    /// The Kafka key, if not empty. A dead letter keeps its [`Label`] here.
    pub key: &'a [u8],
    pub value: &'a [u8],
}

impl Outgoing<'_> {
    pub(super) fn write(&self, run: &mut Vec<u8>) {
        run.extend(self.rank.0.to_le_bytes());
        run.extend((self.key.len() as u32).to_le_bytes());
        run.extend((self.value.len() as u32).to_le_bytes());
        run.extend(self.key);
        run.extend(self.value);
    }

    /// The `key` under which a run keeps `letter`.
    pub(super) fn key_of(letter: &DeadLetter) -> Vec<u8> {
        let DeadLetter { id, source, kind, reason, detail, original_size, named_user, .. } = letter.clone();
        let label = Label { id, source, is_song: kind == Kind::Song, reason, detail, original_size, named_user };
        serde_json::to_vec(&label).expect("text and numbers")
    }

    pub fn dead_letter(&self) -> serde_json::Result<DeadLetter> {
        let Label { id, source, is_song, reason, detail, original_size, named_user } =
            serde_json::from_slice(self.key)?;
        let kind = if is_song { Kind::Song } else { Kind::Event };
        Ok(DeadLetter { id, source, kind, reason, detail, bytes: self.value.into(), original_size, named_user })
    }
}

/// All of a dead letter but its original bytes.
#[derive(Serialize, Deserialize)]
struct Label {
    id: String,
    source: String,
    is_song: bool,
    reason: String,
    detail: String,
    original_size: usize,
    named_user: Option<i64>,
}

/// Reads only the next record's rank, which is all that a merge needs to know of the records that wait.
pub(super) fn read_rank(run: &mut impl Read) -> io::Result<Rank> {
    Ok(Rank(i64::from_le_bytes(read_array(run)?)))
}

pub(super) fn read_rest<'a>(rank: Rank, run: &mut impl Read, buffer: &'a mut Vec<u8>) -> io::Result<Outgoing<'a>> {
    let key_length = u32::from_le_bytes(read_array(run)?) as usize;
    let length = key_length + u32::from_le_bytes(read_array(run)?) as usize;
    if buffer.len() < length {
        buffer.resize(length, 0);
    }
    run.read_exact(&mut buffer[..length])?;
    let (key, value) = buffer[..length].split_at(key_length);
    Ok(Outgoing { rank, key, value })
}

fn read_array<const N: usize>(run: &mut impl Read) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    run.read_exact(&mut bytes).map(|()| bytes)
}
