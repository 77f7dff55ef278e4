//! Removals: standing instructions that take events out of the history, and the rule of which events they cover.

use std::collections::{BTreeMap, HashMap};

use jiff::tz::Offset;
use jiff::{Span, Timestamp};
use serde::{Deserialize, Serialize};

use crate::{Event, Message, Period};

/// It is stored as JSON, and never changes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Removal {
    pub id: String,
    /// Epoch milliseconds. Each removal is later than all that its command could see.
    pub issued_ms: i64,
    pub order: Order,
    /// Where each partition of the events ended once the order was given, by topic id.
    pub cut: BTreeMap<String, Vec<i64>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Order {
    /// All events of these users, past and future.
    Forget { users: Vec<i64> },
    /// The records of these users that come after the cut are let in again.
    Lift { users: Vec<i64> },
    /// The events of the period that came before the cut.
    Retract { period: Period },
    /// In one store, the events older than `keep`, which is a span such as `13months`. `None` is for ever.
    Retain { store: String, keep: Option<String> },
}

impl Removal {
    /// Whether the message was sent before the order. A topic that the cut does not know is judged by the clock.
    pub fn follows(&self, message: &Message) -> bool {
        match self.cut.get(message.topic_id) {
            Some(ends) => ends.get(message.partition as usize).is_some_and(|&end| message.offset < end),
            None => message.kafka_time.is_none_or(|sent| sent < self.issued_ms),
        }
    }
}

/// All of a namespace's removals, ready to be asked about each event.
#[derive(Clone, Debug, Default)]
pub struct Removals {
    list: Vec<Removal>,
    /// For each user who has been forgotten, the index of the lift that ended it, if one has.
    forgotten: HashMap<i64, Option<usize>>,
    /// The index and period of each retraction.
    retractions: Vec<(usize, Period)>,
}

impl Removals {
    /// Copies of one removal count once, and the order in which they come does not matter.
    pub fn new(mut list: Vec<Removal>) -> Removals {
        list.sort_by(|a, b| (a.issued_ms, &a.id).cmp(&(b.issued_ms, &b.id)));
        list.dedup_by(|a, b| a.id == b.id);
        let (mut forgotten, mut retractions) = (HashMap::new(), Vec::new());
        for (index, removal) in list.iter().enumerate() {
            match &removal.order {
                Order::Forget { users } => forgotten.extend(users.iter().map(|&user| (user, None))),
                Order::Lift { users } => {
                    for user in users {
                        if let Some(lift @ None) = forgotten.get_mut(user) {
                            *lift = Some(index);
                        }
                    }
                }
                Order::Retract { period } => retractions.push((index, *period)),
                Order::Retain { .. } => {}
            }
        }
        Removals { list, forgotten, retractions }
    }

    /// From the first issued to the last.
    pub fn list(&self) -> &[Removal] {
        &self.list
    }

    /// Whether a record of this user that is sent now would be removed.
    pub fn is_forgotten(&self, user: i64) -> bool {
        self.forgotten.get(&user) == Some(&None)
    }

    /// Whether the event is forgotten or retracted. Expiry depends on the store and the time: see [`Self::horizon`].
    pub fn covers(&self, event: &Event, message: &Message) -> bool {
        let is_forgotten = match event.user_id.and_then(|user| self.forgotten.get(&user)) {
            None => false,
            Some(None) => true,
            Some(&Some(lift)) => self.list[lift].follows(message),
        };
        let is_retracted =
            |&(index, period): &(usize, Period)| period.contains(event.ts) && self.list[index].follows(message);
        is_forgotten || self.retractions.iter().any(is_retracted)
    }

    /// How long the store keeps events, unless that is for ever.
    pub fn retention(&self, store: &str) -> Option<Span> {
        let latest = self.list.iter().rev().find_map(|removal| match &removal.order {
            Order::Retain { store: named, keep } if named == store => Some(keep),
            _ => None,
        });
        latest?.as_ref()?.parse().ok()
    }

    /// At `now_ms`, the store's events before this time have expired. Months and years are those of the calendar.
    pub fn horizon(&self, store: &str, now_ms: i64) -> Option<i64> {
        let now = Offset::UTC.to_datetime(Timestamp::from_millisecond(now_ms).ok()?);
        Some(Offset::UTC.to_timestamp(now.checked_sub(self.retention(store)?).ok()?).ok()?.as_millisecond())
    }
}
