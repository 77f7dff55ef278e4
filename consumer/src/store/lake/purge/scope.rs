//! Which of a table's rows the unfinished removals and expiry take out, and for which removal.

use std::ops::{Range, RangeInclusive};

use hashbrown::HashMap;
use sparkify_schemas::{Order, Period};

use crate::store::lake::delta::DataFile;
use crate::store::lake::recorded::Recorded;

/// Each user and period has the number of its removal. Times are epoch milliseconds.
pub struct Scope {
    users: HashMap<i64, usize>,
    /// The retracted periods, and then the one that has expired.
    periods: Vec<(Period, usize)>,
    expires_before: Option<i64>,
}

impl Scope {
    pub fn new(recorded: &Recorded, unfinished: Range<usize>, expires_before: Option<i64>) -> Scope {
        let mut scope = Scope { users: HashMap::new(), periods: Vec::new(), expires_before };
        for number in unfinished {
            match &recorded.list[number].order {
                Order::Forget { users } => users.iter().for_each(|&user| _ = scope.users.entry(user).or_insert(number)),
                Order::Retract { period } => scope.periods.push((*period, number)),
                Order::Lift { .. } | Order::Retain { .. } => {}
            }
        }
        let expired = expires_before.map(|end| Period { from: None, to: Some(end) });
        scope.periods.extend(expired.zip(recorded.retention_number()));
        scope
    }

    pub fn is_empty(&self) -> bool {
        !self.has_users() && !self.has_periods()
    }

    pub fn has_users(&self) -> bool {
        !self.users.is_empty()
    }

    pub fn has_periods(&self) -> bool {
        !self.periods.is_empty()
    }

    pub fn has_expired(&self, ts: i64) -> bool {
        self.expires_before.is_some_and(|end| ts < end)
    }

    pub fn removal_of_user(&self, user: Option<i64>) -> Option<usize> {
        self.users.get(&user?).copied()
    }

    pub fn removal_of_time(&self, ts: Option<i64>) -> Option<usize> {
        self.removal_of_all(&(ts?..=ts?))
    }

    /// The removal that takes every event of these times.
    pub fn removal_of_all(&self, times: &RangeInclusive<i64>) -> Option<usize> {
        let has_all = |period: Period| period.contains(*times.start()) && period.contains(*times.end());
        self.periods.iter().find(|&&(period, _)| has_all(period)).map(|&(_, number)| number)
    }

    /// Whether a file with events of these times must be read.
    pub fn may_reach(&self, times: &RangeInclusive<i64>) -> bool {
        let overlaps = |Period { from, to }| {
            from.is_none_or(|from| from <= *times.end()) && to.is_none_or(|to| *times.start() < to)
        };
        self.has_users() || self.periods.iter().any(|&(period, _)| overlaps(period))
    }
}

/// Those of a file whose range is of event times.
pub fn times_of(file: &DataFile) -> RangeInclusive<i64> {
    file.range.start().div_euclid(1000)..=file.range.end().div_euclid(1000)
}
