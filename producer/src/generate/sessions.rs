//! Simulates listening sessions, and gives their events in time order.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use rand::RngExt;
use rand_pcg::Pcg64Mcg;
use serde::Serialize;

use super::cast::Cast;
use super::options::{Options, Shape};
use crate::clock::{DAY, HOUR};

/// How many sessions start in each hour of the day, in UTC, relative to the others.
const RHYTHM: [u32; 24] = [4, 4, 3, 2, 3, 4, 4, 4, 5, 6, 7, 8, 8, 8, 10, 11, 13, 12, 12, 9, 8, 7, 5, 5];
const LIVE_STARTS_WITHIN: f64 = 240_000.0;
const LOGGED_OUT_SHARE: f64 = 0.12;

/// An event, with the public logs' fields in their order.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Line {
    artist: Option<String>,
    auth: &'static str,
    first_name: Option<&'static str>,
    gender: Option<&'static str>,
    item_in_session: u32,
    last_name: Option<&'static str>,
    length: Option<f64>,
    level: &'static str,
    location: Option<&'static str>,
    method: &'static str,
    page: &'static str,
    registration: Option<f64>,
    session_id: u64,
    song: Option<String>,
    status: u16,
    pub ts: i64,
    user_agent: Option<&'static str>,
    user_id: String,
}

/// A session that is under way, ordered by the time of its next event.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Session {
    ts: i64,
    id: u64,
    /// 0 for a visitor who is logged out.
    user: u32,
    item: u32,
    length: u32,
    /// A page that must come next.
    step: Option<Step>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Step {
    SubmitUpgrade,
    SubmitDowngrade,
}

pub struct Sessions<'a> {
    cast: &'a Cast,
    options: &'a Options,
    rng: Pcg64Mcg,
    under_way: BinaryHeap<Reverse<Session>>,
    started: u64,
    /// Events in the sessions started so far.
    planned: u64,
    next_start: i64,
    /// By user, whether the level is now the other one than at the start.
    has_switched: Vec<bool>,
}

impl<'a> Sessions<'a> {
    pub fn new(cast: &'a Cast, options: &'a Options) -> Self {
        Sessions {
            cast,
            options,
            rng: cast.rng("sessions", 0),
            under_way: BinaryHeap::new(),
            started: 0,
            planned: 0,
            next_start: cast.start,
            has_switched: vec![false; cast.users as usize + 1],
        }
    }

    fn start_session(&mut self) {
        // Some listeners come far more often than others.
        let user = 1 + (self.rng.random::<f64>().powi(2) * self.cast.users as f64) as u32;
        let (user, mean_length) = match self.rng.random_bool(LOGGED_OUT_SHARE) {
            true => (0, 2.0),
            false => (user, if self.is_paid(user) { 18.0 } else { 5.0 }),
        };
        let mut length = 1;
        while self.planned + u64::from(length) < self.options.events && !self.rng.random_bool(1.0 / mean_length) {
            length += 1;
        }
        self.started += 1;
        self.planned += u64::from(length);
        self.under_way.push(Reverse(Session {
            ts: self.next_start,
            id: self.started,
            user,
            item: 0,
            length,
            step: None,
        }));
        let progress = (self.planned as f64 - self.rng.random::<f64>()) / self.options.events as f64;
        self.next_start = self.cast.start + self.offset_at(progress);
    }

    /// When the next session starts, counted from the log's start, once this share of the events has been planned.
    fn offset_at(&self, progress: f64) -> i64 {
        if self.options.shape == Shape::Live {
            return (progress * LIVE_STARTS_WITHIN) as i64;
        }
        let days = progress * f64::from(self.options.days);
        let mut left = days.fract() * f64::from(RHYTHM.iter().sum::<u32>());
        let mut hours = 0.0;
        let first_hour = (self.cast.start % DAY / HOUR) as usize;
        for hour in first_hour..first_hour + 24 {
            let weight = f64::from(RHYTHM[hour % 24]);
            hours += (left / weight).clamp(0.0, 1.0);
            left -= weight;
        }
        days as i64 * DAY + (hours * HOUR as f64) as i64
    }

    fn is_paid(&self, user: u32) -> bool {
        user > 0 && self.cast.listener(user.into()).starts_paid != self.has_switched[user as usize]
    }

    fn page(&mut self, session: &mut Session, is_paid: bool) -> &'static str {
        let (roll, is_last) = (self.rng.random_range(0..1000), session.item + 1 == session.length);
        if let Some(step) = session.step.take() {
            // Another session of the same user may have changed the level already.
            let wants_paid = step == Step::SubmitUpgrade;
            if is_paid != wants_paid {
                self.has_switched[session.user as usize] ^= true;
            }
            return if wants_paid { "Submit Upgrade" } else { "Submit Downgrade" };
        }
        // The ranges are chances in a thousand.
        match roll {
            0..600 if session.user == 0 => "Home",
            600..880 if session.user == 0 => "Login",
            880..950 if session.user == 0 => "About",
            _ if session.user == 0 => "Help",
            0..350 if session.item == 0 => "Home",
            0..100 if is_last => "Logout",
            350..385 => "Home",
            385..393 => "Settings",
            393..399 => "Help",
            399..402 => "About",
            402..403 => "Error",
            403..413 if is_paid => {
                session.step = self.rng.random_bool(0.15).then_some(Step::SubmitDowngrade);
                "Downgrade"
            }
            403..413 => {
                session.step = self.rng.random_bool(0.5).then_some(Step::SubmitUpgrade);
                "Upgrade"
            }
            _ => "NextSong",
        }
    }

    /// A few songs are played often and most seldom: each doubling of the rank is as likely as the one before.
    fn song_number(&mut self) -> u64 {
        const FLAT_HEAD: u64 = 16;
        let songs = self.cast.songs.max(1);
        let rank = loop {
            let low = FLAT_HEAD << self.rng.random_range(0..=((songs - 1) / FLAT_HEAD + 1).ilog2());
            let rank = self.rng.random_range(low..2 * low) - FLAT_HEAD;
            if rank < songs {
                break rank;
            }
        };
        if self.rng.random_bool(self.options.match_rate) { rank } else { self.cast.songs + rank }
    }
}

impl Iterator for Sessions<'_> {
    type Item = Line;

    fn next(&mut self) -> Option<Line> {
        while self.planned < self.options.events
            && self.under_way.peek().is_none_or(|Reverse(next)| self.next_start <= next.ts)
        {
            self.start_session();
        }
        let Reverse(mut session) = self.under_way.pop()?;
        let listener = (session.user > 0).then(|| self.cast.listener(session.user.into()));
        let listener = listener.as_ref();
        let is_paid = self.is_paid(session.user);
        let page = self.page(&mut session, is_paid);
        let track = (page == "NextSong").then(|| self.cast.track(self.song_number()));
        let is_redirect = matches!(page, "Login" | "Logout" | "Submit Upgrade" | "Submit Downgrade");
        let length = track.as_ref().map(|track| track.duration);
        let (song, artist) = track.map(|track| (track.title, track.artist)).unzip();
        let line = Line {
            artist,
            auth: if listener.is_some() { "Logged In" } else { "Logged Out" },
            first_name: listener.map(|listener| listener.first_name),
            gender: listener.map(|listener| listener.gender),
            item_in_session: session.item,
            last_name: listener.map(|listener| listener.last_name),
            length,
            level: if is_paid { "paid" } else { "free" },
            location: listener.map(|listener| listener.location),
            method: if is_redirect || song.is_some() { "PUT" } else { "GET" },
            page,
            registration: listener.map(|listener| listener.registration as f64),
            session_id: session.id,
            song,
            status: match page {
                "Error" => 404,
                _ if is_redirect => 307,
                _ => 200,
            },
            ts: session.ts,
            user_agent: listener.map(|listener| listener.user_agent),
            user_id: listener.map(|_| session.user.to_string()).unwrap_or_default(),
        };
        session.item += 1;
        session.ts += match length {
            Some(seconds) => (seconds * 1000.0) as i64,
            None => self.rng.random_range(1000..40_000),
        };
        if session.item < session.length {
            self.under_way.push(Reverse(session));
        }
        Some(line)
    }
}
