//! When a play and a song are the same recording.

use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::record::{Fault, finite};
use crate::{Reason, Value};

/// Keeps five decimals of a duration exact in a whole number.
const MAX_SECONDS: f64 = 1e10;

/// A play matches the songs that have an equal key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct MatchKey<'a> {
    pub title: &'a str,
    pub artist: &'a str,
    hundred_thousandths: i64,
}

impl<'a> MatchKey<'a> {
    pub fn new(title: &'a str, artist: Option<&'a str>, seconds: Option<f64>) -> Option<Self> {
        Some(MatchKey { title, artist: artist?, hundred_thousandths: (seconds? * 1e5).round() as i64 })
    }

    /// A number to index in place of the key. It is stored, so it may never change.
    ///
    /// Where titles and artists are equal, digests are equal only if the durations are. So comparing the digest and
    /// both texts is exact, with no rounding rule repeated in SQL.
    pub fn digest(&self) -> i64 {
        let texts = xxh3_64_with_seed(self.artist.as_bytes(), xxh3_64(self.title.as_bytes()));
        texts.cast_signed().wrapping_add(self.hundred_thousandths)
    }
}

/// The song that a play matches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Link<'a> {
    pub song_id: &'a str,
    pub artist_id: &'a str,
}

impl<'a> Link<'a> {
    /// How many of a row's last columns hold a link.
    pub const COLUMNS: usize = 2;

    pub fn values(link: Option<Self>) -> [Value<'a>; Link::COLUMNS] {
        link.map_or([Value::Null; 2], |link| [Value::Text(link.song_id), Value::Text(link.artist_id)])
    }
}

pub(crate) fn seconds(text: &str) -> Result<f64, Fault> {
    Some(finite(text)?).filter(|seconds| seconds.abs() < MAX_SECONDS).ok_or((Reason::OutOfRange, "is out of range"))
}
