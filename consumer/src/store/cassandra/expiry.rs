//! How long a row has left to live under a retention. No I/O and no clock.
//!
//! All the rows of one UTC day expire at one instant, so a listener goes together with the last of its plays.

use jiff::Span;
use jiff::civil::{Date, date};
use jiff::tz::Offset;
use sparkify_schemas::tables::day_of;

const DAY_MS: i64 = 86_400_000;
/// The server refuses a longer TTL.
const TWENTY_YEARS_S: i64 = 630_720_000;
/// It also refuses one that ends after this day, unless it has been set to a newer storage format. It must have been
/// by the time that year comes.
const LAST_DAY_OF_32_BITS: Date = date(2038, 1, 19);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Life {
    /// No TTL. A row that ends too far ahead for the server is given its TTL in a later year.
    Unlimited,
    Seconds(i32),
    Over,
}

impl Life {
    /// A row whose life ended while it was on its way gets the shortest TTL that there is.
    pub fn ttl(self) -> Option<i32> {
        match self {
            Life::Unlimited => None,
            Life::Seconds(seconds) => Some(seconds),
            Life::Over => Some(1),
        }
    }

    pub fn at_most(self, seconds: i32) -> Life {
        Life::Seconds(self.ttl().map_or(seconds, |ttl| ttl.min(seconds)))
    }

    /// Whether a stored row's TTL is this one, but for the time that writing and reading it take.
    pub fn agrees_with(self, stored_ttl: Option<i32>) -> bool {
        match (self.ttl(), stored_ttl) {
            (Some(right), Some(stored)) => right.abs_diff(stored) < 120,
            (right, stored) => right == stored,
        }
    }
}

#[derive(Clone, Copy)]
pub struct Expiry {
    pub retention: Option<Span>,
    pub now_ms: i64,
}

impl Expiry {
    /// That of a row whose last play is at `ts`.
    #[inline]
    pub fn life(&self, ts: i64) -> Life {
        let Some(end) = self.retention.and_then(|retention| end_of_life(ts, retention)) else { return Life::Unlimited };
        let seconds = (end - self.now_ms).div_euclid(1000) + 1;
        let is_past_32_bits = date_of(end) >= Some(LAST_DAY_OF_32_BITS) && year_of(self.now_ms) < 2038;
        match seconds {
            _ if end <= self.now_ms => Life::Over,
            _ if seconds > TWENTY_YEARS_S || is_past_32_bits => Life::Unlimited,
            _ => Life::Seconds(seconds as i32),
        }
    }
}

pub fn year_of(ms: i64) -> i16 {
    date_of(ms).map_or(i16::MAX, Date::year)
}

fn date_of(ms: i64) -> Option<Date> {
    Some(Offset::UTC.to_datetime(jiff::Timestamp::from_millisecond(ms).ok()?).date())
}

/// The instant from which the horizon is past the whole day of `ts`.
fn end_of_life(ts: i64, retention: Span) -> Option<i64> {
    let midnight = date_of(day_of(ts) + DAY_MS)?.at(0, 0, 0, 0);
    let mut end = midnight.checked_add(retention).ok()?;
    // A month after 31 January is 28 February, but the horizon gets there only on 1 March.
    while end.checked_sub(retention).ok()? < midnight {
        end = end.tomorrow().ok()?;
    }
    Some(Offset::UTC.to_timestamp(end).ok()?.as_millisecond())
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;
    use sparkify_schemas::{Order, Removal, Removals, parse_time};

    use super::*;

    fn life(keep: &str, ts: &str, now: &str) -> Life {
        Expiry { retention: keep.parse().ok(), now_ms: parse_time(now).unwrap() }.life(parse_time(ts).unwrap())
    }

    #[test]
    fn a_row_stays_until_it_passes_the_horizon_and_goes_within_a_day() {
        let mut rng = StdRng::seed_from_u64(6);
        for keep in ["36hours", "90days", "1month", "13months", "4years"] {
            let order = Order::Retain { store: "cassandra".into(), keep: Some(keep.into()) };
            let removals = Removals::new(vec![Removal { id: "a".into(), issued_ms: 0, order, cut: [].into() }]);
            let horizon = |now_ms| removals.horizon("cassandra", now_ms).unwrap();
            for _ in 0..5000 {
                let ts = rng.random_range(1_500_000_000_000..1_800_000_000_000);
                let expiry = Expiry { retention: removals.retention("cassandra"), now_ms: ts };
                let end = ts + 1000 * i64::from(expiry.life(ts).ttl().unwrap());
                assert!(horizon(end) > ts && horizon(end - DAY_MS - 1000) <= ts, "{keep} from {ts}");
                assert_eq!(Expiry { now_ms: end, ..expiry }.life(ts), Life::Over);
            }
        }
    }

    #[test]
    fn no_ttl_is_given_that_the_server_would_refuse() {
        assert_eq!(life("1day", "2038-01-17T12:00:00Z", "2037-12-31T00:00:00Z"), Life::Unlimited);
        assert_eq!(life("1day", "2038-01-16T12:00:00Z", "2037-12-31T00:00:00Z"), Life::Seconds(18 * 86_400 + 1));
        assert_eq!(life("1day", "2038-01-17T12:00:00Z", "2038-01-01T00:00:00Z"), Life::Seconds(18 * 86_400 + 1));
        assert_eq!(life("21years", "2040-01-01T00:00:00Z", "2040-01-01T00:00:00Z"), Life::Unlimited);
        assert_eq!(life("19000years", "2040-01-01T00:00:00Z", "2040-01-01T00:00:00Z"), Life::Unlimited);
    }
}
