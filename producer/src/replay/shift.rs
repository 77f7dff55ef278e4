//! Gives events other times and session ids, for `--retime` and `--loop`.

use std::io::Write;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use sparkify_schemas::{Field, Record, TS_RANGE};

use crate::load::{Span, Survey};

/// From the last event of a pass to the first of the next, in milliseconds.
const GAP: i64 = 1000;
const OUT_OF_SESSIONS: &str = "--loop has run out of session ids";

/// What one pass of a loop adds to each event.
#[derive(Clone, Copy, PartialEq)]
pub struct Shift {
    pub time: i64,
    pub session: i64,
}

impl Shift {
    pub const NONE: Shift = Shift { time: 0, session: 0 };

    pub fn of_pass(pass: u64, input: &Survey) -> Result<Shift> {
        let Span { oldest, newest } = input.span.unwrap_or_default();
        let times = |step: i128| i64::try_from(step * i128::from(pass)).context(OUT_OF_SESSIONS);
        Ok(Shift {
            time: times((newest - oldest + GAP).into())?,
            session: times(i128::from(input.highest_session) + 1)?,
        })
    }
}

/// Moves the first event to the present, and the others with it.
pub struct Retime {
    speed: f64,
    /// The first event's own time, and the one that it got.
    first: Option<(i64, i64)>,
}

impl Retime {
    pub fn new(speed: Option<f64>) -> Retime {
        Retime { speed: speed.unwrap_or(1.0), first: None }
    }

    pub fn apply(&mut self, ts: i64) -> i64 {
        let (first, now) = *self.first.get_or_insert_with(|| (ts, Timestamp::now().as_millisecond()));
        now.saturating_add(((ts - first) as f64 / self.speed) as i64)
    }
}

/// Writes the event with a new time and a higher session id. Every other byte stays as it is.
pub fn rewrite(json: &[u8], ts: i64, added_to_session: i64, rewritten: &mut Vec<u8>) -> Result<()> {
    ensure!(TS_RANGE.contains(&ts), "the shifted times have left the years 2000 to 2099");
    let record = Record::parse(json)?;
    let time = record.json(Field::Ts).map(|old| Change { old, new: ts });
    let mut session = None;
    if added_to_session != 0
        && let Some(old) = record.json(Field::SessionId)
        && let Ok(Some(id)) = record.integer(Field::SessionId)
    {
        session = Some(Change { old, new: id.checked_add(added_to_session).context(OUT_OF_SESSIONS)? });
    }
    let mut changes = [time, session];
    changes.sort_by_key(|change| change.as_ref().map(|change| change.start_in(json)));
    rewritten.clear();
    let mut copied = 0;
    for change in changes.into_iter().flatten() {
        let start = change.start_in(json);
        rewritten.extend(&json[copied..start]);
        write!(rewritten, "{}", change.new)?;
        copied = start + change.old.len();
    }
    rewritten.extend(&json[copied..]);
    Ok(())
}

/// A value of a record, and the number that replaces it.
struct Change<'a> {
    old: &'a str,
    new: i64,
}

impl Change<'_> {
    /// `old` is a slice of `json`, so their addresses give its place.
    fn start_in(&self, json: &[u8]) -> usize {
        self.old.as_ptr().addr() - json.as_ptr().addr()
    }
}
