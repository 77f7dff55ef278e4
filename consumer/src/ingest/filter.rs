//! Decides what a store gets of each record.

use std::sync::Arc;

use sparkify_schemas::{Content, Decoded, Event, Kind, Message, Needs, Rejection, Removals, user_named_in};

use crate::store::contract::Profile;

#[derive(Clone)]
pub struct Filter {
    store: &'static str,
    needs: Needs,
    pub removals: Arc<Removals>,
    horizon: Option<i64>,
    horizon_as_of_ms: i64,
}

#[expect(clippy::large_enum_variant, reason = "a box would cost each record an allocation")]
pub enum Filtered<'a> {
    Admitted(Decoded<'a>),
    /// Forgotten, retracted or expired. A record of a forgotten user need not be a valid event.
    Removed {
        event: Option<Event<'a>>,
        has_expired: bool,
    },
    /// It is a dead letter.
    Rejected(Rejection),
}

impl Filter {
    pub fn new(profile: &Profile, removals: Arc<Removals>, now_ms: i64) -> Filter {
        let horizon = removals.horizon(profile.name, now_ms);
        Filter { store: profile.name, needs: profile.needs(), removals, horizon, horizon_as_of_ms: now_ms }
    }

    /// Moves the horizon with the clock, to within a second.
    pub fn keep_time(&mut self, now_ms: i64) {
        if now_ms.abs_diff(self.horizon_as_of_ms) >= 1000 {
            (self.horizon, self.horizon_as_of_ms) = (self.removals.horizon(self.store, now_ms), now_ms);
        }
    }

    /// Decodes the message, applies the removals, and leaves out what none of the store's tables needs.
    #[inline]
    pub fn admit<'a>(&self, kind: Kind, message: Message<'a>) -> Filtered<'a> {
        let mut record = match message.decode(kind) {
            Ok(record) => record,
            Err(_) if kind == Kind::Event && self.names_a_forgotten_user(&message) => {
                return Filtered::Removed { event: None, has_expired: false };
            }
            Err(rejection) => return Filtered::Rejected(rejection),
        };
        if let Content::Event(event) = &mut record.content {
            if let Some(play) = &mut event.play {
                self.needs.trim(play);
            }
            let is_covered = self.removals.covers(event, &message);
            if is_covered || self.horizon.is_some_and(|horizon| event.ts < horizon) {
                return Filtered::Removed { event: Some(event.clone()), has_expired: !is_covered };
            }
        }
        Filtered::Admitted(record)
    }

    fn names_a_forgotten_user(&self, message: &Message) -> bool {
        user_named_in(message.value).is_some_and(|user| self.removals.forgets(user, |lift| lift.follows(message)))
    }
}
