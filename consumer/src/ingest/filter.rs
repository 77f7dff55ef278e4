//! Decides what a store gets of each record.

use sparkify_schemas::{Content, Decoded, Event, Kind, Message, Needs, Rejection};

use crate::store::contract::Profile;

#[derive(Clone, Copy)]
pub struct Filter {
    needs: Needs,
}

impl Filter {
    pub fn of(profile: &Profile) -> Filter {
        Filter { needs: profile.needs() }
    }

    /// Decodes the message, and leaves out what none of the store's tables needs. A rejected one is a dead letter.
    #[inline]
    pub fn admit<'a>(self, kind: Kind, message: Message<'a>) -> Result<Decoded<'a>, Rejection> {
        let mut record = message.decode(kind)?;
        if let Content::Event(Event { play: Some(play), .. }) = &mut record.content {
            self.needs.trim(play);
        }
        Ok(record)
    }
}
