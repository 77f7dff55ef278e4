//! What validation learned of an input.

use std::collections::BTreeMap;
use std::sync::Arc;

use sparkify_schemas::{Event, Reason, Rejection};

use super::origin::Origin;
use crate::rounding::{Precision, Rounding};

const MAX_EXAMPLES: usize = 10;

#[derive(Default)]
pub struct Survey {
    pub events: u64,
    pub plays: u64,
    pub songs: u64,
    pub outside_window: u64,
    /// Events that are older than the one before them in their file.
    pub out_of_order: u64,
    pub span: Option<Span>,
    pub highest_session: i64,
    /// Counts of rejected lines, by cause.
    pub causes: BTreeMap<(Reason, String), u64>,
    /// The first few rejected lines, as `FILE:LINE: detail`.
    pub examples: Vec<String>,
    logs: Vec<Log>,
}

/// The oldest and the newest `ts` of some events.
#[derive(Clone, Copy, Default)]
pub struct Span {
    pub oldest: i64,
    pub newest: i64,
}

impl Span {
    pub fn covering(one: Option<Span>, other: Option<Span>) -> Option<Span> {
        let (Some(one), Some(other)) = (one, other) else { return one.or(other) };
        Some(Span { oldest: one.oldest.min(other.oldest), newest: one.newest.max(other.newest) })
    }
}

/// The events of one file. `first` and `last` are times, in the order of its lines.
struct Log {
    origin: Arc<Origin>,
    first: i64,
    last: i64,
    precision: Precision,
}

impl Survey {
    pub fn rejected(&self) -> u64 {
        self.causes.values().sum()
    }

    pub fn rounding(&self) -> Rounding {
        Rounding::of(self.logs.iter().map(|log| (log.origin.name.as_str(), &log.precision)))
    }

    pub(super) fn add_event(&mut self, origin: &Arc<Origin>, event: &Event, written_ts: &str) {
        self.events += 1;
        self.span = Span::covering(self.span, Some(Span { oldest: event.ts, newest: event.ts }));
        let precision = self.note_stretch(origin, event.ts, event.ts);
        if event.play.is_some() {
            precision.note(event.ts, written_ts);
            self.plays += 1;
        }
    }

    pub(super) fn add_rejection(&mut self, source: &str, rejection: &Rejection) {
        // A detail gives the cause first. What follows its colon is particular to the line, such as the value.
        let cause = rejection.detail.split(": ").next().unwrap_or_default();
        *self.causes.entry((rejection.reason, cause.into())).or_default() += 1;
        if self.examples.len() < MAX_EXAMPLES {
            self.examples.push(format!("{source}: {rejection}"));
        }
    }

    /// Adds the survey of the input that follows this one's.
    pub(super) fn add(&mut self, later: Survey) {
        self.events += later.events;
        self.plays += later.plays;
        self.songs += later.songs;
        self.outside_window += later.outside_window;
        self.out_of_order += later.out_of_order;
        self.highest_session = self.highest_session.max(later.highest_session);
        self.span = Span::covering(self.span, later.span);
        for (cause, count) in later.causes {
            *self.causes.entry(cause).or_default() += count;
        }
        self.examples.extend(later.examples);
        self.examples.truncate(MAX_EXAMPLES);
        for log in later.logs {
            self.note_stretch(&log.origin, log.first, log.last).add(log.precision);
        }
    }

    /// Notes a stretch of a file's events, which continues the last file or starts another, and returns its precision.
    fn note_stretch(&mut self, origin: &Arc<Origin>, first: i64, last: i64) -> &mut Precision {
        if !self.logs.last().is_some_and(|log| Arc::ptr_eq(&log.origin, origin)) {
            self.logs.push(Log { origin: origin.clone(), first, last: first, precision: Precision::default() });
        }
        let log = self.logs.last_mut().expect("one was just added");
        self.out_of_order += u64::from(first < log.last);
        log.last = last;
        &mut log.precision
    }
}
