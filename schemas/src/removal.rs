//! Removals: standing instructions that take events out of the history, and the rule of which events they cover.

use std::collections::{BTreeMap, HashMap, HashSet};

use serde::{Deserialize, Serialize};

use crate::{Event, Field, Message, Period, Record, Retention};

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
    /// Where the partition ended, if the cut knows its topic. One that was added later was empty.
    pub fn end_of(&self, topic_id: &str, partition: i32) -> Option<i64> {
        Some(self.cut.get(topic_id)?.get(partition as usize).copied().unwrap_or(0))
    }

    /// Whether the message was sent before the order. A topic that the cut does not know is judged by the clock.
    pub fn follows(&self, message: &Message) -> bool {
        match self.end_of(message.topic_id, message.partition) {
            Some(end) => message.offset < end,
            None => message.kafka_time.is_none_or(|sent| sent < self.issued_ms),
        }
    }
}

/// All of a namespace's removals, ready to be asked about each event.
#[derive(Clone, Debug, Default)]
pub struct Removals {
    list: Vec<Removal>,
    ids: HashSet<String>,
    /// For each user who has been forgotten, the index of the lift that ended it, if one has.
    forgotten: HashMap<i64, Option<usize>>,
    /// The index and period of each retraction.
    retractions: Vec<(usize, Period)>,
}

impl Removals {
    /// Copies of one removal count once, and the order in which they come does not matter.
    pub fn new(mut list: Vec<Removal>) -> Removals {
        let mut ids = HashSet::new();
        list.retain(|removal| ids.insert(removal.id.clone()));
        list.sort_by(|a, b| (a.issued_ms, &a.id).cmp(&(b.issued_ms, &b.id)));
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
        Removals { list, ids, forgotten, retractions }
    }

    /// From the first issued to the last.
    pub fn list(&self) -> &[Removal] {
        &self.list
    }

    pub fn has(&self, id: &str) -> bool {
        self.ids.contains(id)
    }

    /// Whether a record of this user that is sent now would be removed.
    pub fn is_forgotten(&self, user: i64) -> bool {
        self.forgets(user, |_| false)
    }

    /// Whether a record of this user is removed. `precedes` says whether the record came before a lift.
    #[inline]
    pub fn forgets(&self, user: i64, precedes: impl FnOnce(&Removal) -> bool) -> bool {
        match self.forgotten.get(&user) {
            None => false,
            Some(None) => true,
            Some(&Some(lift)) => precedes(&self.list[lift]),
        }
    }

    /// Whether an event of this time is retracted. `precedes` says whether its record came before a retraction.
    #[inline]
    pub fn retracts(&self, ts: i64, precedes: impl Fn(&Removal) -> bool) -> bool {
        self.retractions.iter().any(|&(index, period)| period.contains(ts) && precedes(&self.list[index]))
    }

    /// Whether the event is forgotten or retracted. Expiry depends on the store and the time: see [`Self::horizon`].
    #[inline]
    pub fn covers(&self, event: &Event, message: &Message) -> bool {
        self.covers_if(event, |removal| removal.follows(message))
    }

    /// Whether the event is of a removal's users or period, whenever it was sent.
    #[inline]
    pub fn concerns(&self, event: &Event) -> bool {
        self.covers_if(event, |_| true)
    }

    #[inline]
    fn covers_if(&self, event: &Event, precedes: impl Fn(&Removal) -> bool) -> bool {
        event.user_id.is_some_and(|user| self.forgets(user, &precedes)) || self.retracts(event.ts, precedes)
    }

    /// At `now_ms`, the store's events before this time have expired.
    pub fn horizon(&self, store: &str, now_ms: i64) -> Option<i64> {
        self.keep(store)?.parse::<Retention>().ok()?.horizon(now_ms)
    }

    /// How long the store keeps events, as it was given, unless that is for ever.
    pub fn keep(&self, store: &str) -> Option<&str> {
        let latest = self.list.iter().rev().find_map(|removal| match &removal.order {
            Order::Retain { store: named, keep } if named == store => Some(keep),
            _ => None,
        });
        latest?.as_deref()
    }
}

/// Whose event an invalid record was meant to be. In one that is not even JSON, the id is looked for after its name.
pub fn user_named_in(record: &[u8]) -> Option<i64> {
    if let Ok(Some(user)) = Record::parse(record).and_then(|record| record.integer(Field::UserId)) {
        return Some(user);
    }
    let text = String::from_utf8_lossy(record);
    let mut words = text.split(|c: char| !c.is_alphanumeric() && !"_-".contains(c));
    // The last word of a record that was cut short may be only the start of an id.
    words.next_back();
    let mut words = words.filter(|word| !word.is_empty());
    words.find(|word| Field::named(word) == Some(Field::UserId))?;
    words.next()?.parse().ok()
}
