//! How long a store keeps events, and the arithmetic of when they expire.

use std::str::FromStr;

use jiff::civil::DateTime;
use jiff::tz::Offset;
use jiff::{Span, SpanRelativeTo, Timestamp};

/// Months and years are those of the calendar, in UTC.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Retention {
    months: i64,
    /// The weeks, days and smaller units.
    millis: i64,
}

impl Retention {
    /// At `now_ms`, the events before this time have expired. It never goes back.
    pub fn horizon(self, now_ms: i64) -> Option<i64> {
        add_months(now_ms - self.millis, -self.months)
    }

    /// When the horizon reaches this event time.
    pub fn expiry(self, ts: i64) -> Option<i64> {
        Some(add_months(ts, self.months)? + self.millis)
    }
}

/// A day that the month lacks becomes the start of the next month. Its last day would put later times before earlier.
fn add_months(ms: i64, months: i64) -> Option<i64> {
    let from = Offset::UTC.to_datetime(Timestamp::from_millisecond(ms).ok()?);
    let mut to = from.checked_add(Span::new().try_months(months).ok()?).ok()?;
    if to.day() != from.day() {
        to = DateTime::from(to.date().tomorrow().ok()?);
    }
    Some(Offset::UTC.to_timestamp(to).ok()?.as_millisecond())
}

impl FromStr for Retention {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Retention, Self::Err> {
        const EXPECTED: &str = "give a time such as 90days, 13months or 2years, or `forever`";
        if text.split(|c: char| !c.is_ascii_alphabetic()).any(|unit| unit.eq_ignore_ascii_case("m")) {
            return Err("`m` could be months or minutes; spell it out");
        }
        let span = text.parse::<Span>().ok().filter(|span| span.is_positive()).ok_or(EXPECTED)?;
        let fixed = span.years(0).months(0).to_duration(SpanRelativeTo::days_are_24_hours()).map_err(|_| EXPECTED)?;
        let months = 12 * i64::from(span.get_years()) + i64::from(span.get_months());
        Ok(Retention { months, millis: fixed.as_millis() as i64 })
    }
}
