//! When each event is due.

use std::time::{Duration, Instant};

use super::options::Sending;

/// How far a fixed rate may fall behind and still catch up, so that no flood follows a pause.
const MAX_ARREARS: Duration = Duration::from_secs(1);

pub enum Pace {
    Unlimited,
    Rate { gap: Duration, next: Option<Instant> },
    Speed { factor: f64, first: Option<(Instant, i64)> },
}

impl Pace {
    pub fn new(options: &Sending) -> Pace {
        match (options.rate, options.speed) {
            (Some(rate), _) => Pace::Rate { gap: Duration::from_secs_f64(1.0 / rate), next: None },
            (_, Some(factor)) => Pace::Speed { factor, first: None },
            _ => Pace::Unlimited,
        }
    }

    /// When to send the next event, whose time is `ts`. `None` means at once.
    pub fn due(&mut self, ts: i64) -> Option<Instant> {
        match self {
            Pace::Unlimited => None,
            Pace::Rate { gap, next } => {
                let now = Instant::now();
                let due = next.filter(|&due| due + MAX_ARREARS > now).unwrap_or(now);
                *next = Some(due + *gap);
                Some(due)
            }
            Pace::Speed { factor, first } => {
                let (started, first_ts) = *first.get_or_insert_with(|| (Instant::now(), ts));
                Some(started + Duration::from_secs_f64((ts - first_ts).max(0) as f64 / 1000.0 / *factor))
            }
        }
    }
}
