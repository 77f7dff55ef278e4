//! The songs and listeners of a generated log. Each follows from the seed and its number, so none is kept in memory.

use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64Mcg;
use serde::Serialize;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::words::{BAND_PARTS, FIRST_NAMES, LAST_NAMES, PLACES, TITLE_PARTS, USER_AGENTS};
use crate::clock::DAY;

const SONGS_PER_ARTIST: u64 = 3;

pub struct Cast {
    pub seed: u64,
    /// The size of the catalogue. Songs with higher numbers are played but not listed.
    pub songs: u64,
    pub users: u64,
    pub start: i64,
}

/// What a play says of its song.
pub struct Track {
    pub title: String,
    pub artist: String,
    pub duration: f64,
}

/// A song file, with the fields in the public files' order.
#[derive(Serialize)]
pub struct Song {
    num_songs: u8,
    artist_id: String,
    artist_latitude: Option<f64>,
    artist_longitude: Option<f64>,
    artist_location: &'static str,
    artist_name: String,
    song_id: String,
    title: String,
    duration: f64,
    year: u16,
}

pub struct Listener {
    pub first_name: &'static str,
    pub last_name: &'static str,
    pub gender: &'static str,
    pub location: &'static str,
    pub user_agent: &'static str,
    pub registration: i64,
    pub starts_paid: bool,
}

impl Cast {
    /// A generator of its own for one thing. PCG gives the same numbers on every platform.
    pub fn rng(&self, what: &str, number: u64) -> Pcg64Mcg {
        let seed = xxh3_64_with_seed(what.as_bytes(), self.seed);
        Pcg64Mcg::seed_from_u64(xxh3_64_with_seed(&number.to_le_bytes(), seed))
    }

    pub fn track(&self, number: u64) -> Track {
        let mut rng = self.rng("track", number);
        let hundred_thousandths = rng.random_range(6_000_000..21_000_000) + rng.random_range(3_000_000..19_000_000);
        Track {
            title: name(number, &TITLE_PARTS, ", Part"),
            artist: name(self.artist_of(number), &BAND_PARTS, " No."),
            duration: f64::from(hundred_thousandths) / 1e5,
        }
    }

    pub fn song(&self, number: u64) -> Song {
        let Track { title, artist, duration } = self.track(number);
        let mut rng = self.rng("artist", self.artist_of(number));
        let place = PLACES.choose(&mut rng).filter(|_| rng.random_bool(0.6));
        let mut rng = self.rng("year", number);
        Song {
            num_songs: 1,
            artist_id: self.id("AR", self.artist_of(number)),
            artist_latitude: place.map(|&(_, latitude, _)| latitude),
            artist_longitude: place.map(|&(_, _, longitude)| longitude),
            artist_location: place.map_or("", |&(name, _, _)| name),
            artist_name: artist,
            song_id: self.id("SO", number),
            title,
            duration,
            year: if rng.random_bool(0.3) { 0 } else { rng.random_range(1965..=2018) },
        }
    }

    /// An id of 18 characters, as in the Million Song Dataset.
    pub fn id(&self, prefix: &str, number: u64) -> String {
        format!("{prefix}{:016X}", self.rng(prefix, number).random::<u64>())
    }

    pub fn listener(&self, id: u64) -> Listener {
        let mut rng = self.rng("listener", id);
        let (first_name, gender) = pick(FIRST_NAMES, &mut rng);
        Listener {
            first_name,
            gender,
            last_name: pick(LAST_NAMES, &mut rng),
            location: pick(PLACES, &mut rng).0,
            user_agent: pick(USER_AGENTS, &mut rng),
            registration: self.start - rng.random_range(DAY..90 * DAY),
            starts_paid: rng.random_bool(0.2),
        }
    }

    fn artist_of(&self, song: u64) -> u64 {
        self.rng("artist of", song).random_range(0..self.songs.max(1).div_ceil(SONGS_PER_ARTIST))
    }
}

fn pick<T: Copy>(choices: &[T], rng: &mut Pcg64Mcg) -> T {
    *choices.choose(rng).expect("no list is empty")
}

/// A name that no other number has: one word from each list, and a count once every mix of words has been used.
///
/// The lists' lengths have no common factor, so no mix comes twice before all have come.
fn name(number: u64, parts: &[&[&str]], before_round: &str) -> String {
    let words: Vec<_> = parts.iter().map(|words| words[(number % words.len() as u64) as usize]).collect();
    match number / parts.iter().map(|words| words.len() as u64).product::<u64>() {
        0 => words.join(" "),
        round => format!("{}{before_round} {}", words.join(" "), round + 1),
    }
}
