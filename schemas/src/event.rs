//! A line of the log, and the play that it may be.

use std::borrow::Cow;
use std::io::Write;

use uuid::Uuid;

use crate::calendar::event_time;
use crate::matching::seconds;
use crate::{Field, Kind, MatchKey, Record, Rejection};

/// Cassandra's limit on a partition key, which the title is in `song_listeners`.
const MAX_TITLE_BYTES: usize = 65_535;

/// A valid event of any page.
#[derive(Clone, Debug, PartialEq)]
pub struct Event<'a> {
    /// Epoch milliseconds.
    pub ts: i64,
    /// `None` for a visitor who is logged out.
    pub user_id: Option<i64>,
    pub play: Option<Play<'a>>,
}

/// A play's identity, ordered as the primary key of `songplays`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct PlayKey {
    pub ts: i64,
    pub user_id: i64,
    pub session_id: i64,
    pub item_in_session: i64,
}

/// One listen, in a form that every store accepts.
#[derive(Clone, Debug, PartialEq)]
pub struct Play<'a> {
    pub key: PlayKey,
    /// When Kafka took it, if it is dated more than a day after that.
    pub received_ts: Option<i64>,
    pub song: Cow<'a, str>,
    pub artist: Option<Cow<'a, str>>,
    pub length: Option<f64>,
    pub first_name: Option<Cow<'a, str>>,
    pub last_name: Option<Cow<'a, str>>,
    pub gender: Option<Cow<'a, str>>,
    pub level: Option<Cow<'a, str>>,
    pub location: Option<Cow<'a, str>>,
    pub user_agent: Option<Cow<'a, str>>,
}

impl<'a> Event<'a> {
    pub fn parse(json: &'a [u8]) -> Result<Self, Rejection> {
        Record::parse(json)?.event()
    }

    /// The user's id, which keeps each user's events in one partition and so in order. A visitor has none.
    pub fn kafka_key(&self) -> Option<String> {
        self.user_id.map(|id| id.to_string())
    }
}

impl<'a> Record<'a> {
    /// Validates the record as an event.
    pub fn event(&self) -> Result<Event<'a>, Rejection> {
        self.check_shape(Kind::Event)?;
        let ts = self.number(Field::Ts, event_time)?.ok_or_else(|| Rejection::missing(Field::Ts))?;
        let is_play = match self.filled_text(Field::Page)? {
            Some(page) => page == "NextSong",
            None => self.filled_text(Field::Song)?.is_some(),
        };
        if !is_play {
            // No store keys on a visit's user, so an odd id is no reason to refuse it.
            return Ok(Event { ts, user_id: self.integer(Field::UserId).unwrap_or(None), play: None });
        }
        let id = |field| self.integer(field)?.ok_or_else(|| Rejection::missing(field));
        let key = PlayKey {
            ts,
            user_id: id(Field::UserId)?,
            session_id: id(Field::SessionId)?,
            item_in_session: id(Field::ItemInSession)?,
        };
        let play = Play {
            key,
            received_ts: None,
            song: self.key(Field::Song, MAX_TITLE_BYTES)?,
            artist: self.text(Field::Artist)?,
            length: self.length()?,
            first_name: self.text(Field::FirstName)?,
            last_name: self.text(Field::LastName)?,
            gender: self.text(Field::Gender)?,
            level: self.text(Field::Level)?,
            location: self.location()?,
            user_agent: self.text(Field::UserAgent)?,
        };
        Ok(Event { ts, user_id: Some(key.user_id), play: Some(play) })
    }

    /// An event's `length`, which eventsim calls `duration`.
    pub fn length(&self) -> Result<Option<f64>, Rejection> {
        match self.number(Field::Length, seconds)? {
            None => self.number(Field::Duration, seconds),
            length => Ok(length),
        }
    }

    /// An event's `location`, which eventsim gives as `city` and `state`.
    pub fn location(&self) -> Result<Option<Cow<'a, str>>, Rejection> {
        if let Some(location) = self.filled_text(Field::Location)? {
            return Ok(Some(location));
        }
        Ok(match (self.filled_text(Field::City)?, self.filled_text(Field::State)?) {
            (Some(city), Some(state)) => Some(format!("{city}, {state}").into()),
            (city, state) => city.or(state),
        })
    }
}

impl Play<'_> {
    /// `None` if the play lacks an artist or a length, and so matches no song.
    pub fn match_key(&self) -> Option<MatchKey<'_>> {
        MatchKey::new(&self.song, self.artist.as_deref(), self.length)
    }
}

impl PlayKey {
    /// The version 5 UUID of `ts/userId/sessionId/itemInSession` in the nil namespace, which any language can derive.
    pub fn songplay_id(&self) -> Uuid {
        let mut name = std::io::Cursor::new([0; 4 * 21]);
        write!(name, "{}/{}/{}/{}", self.ts, self.user_id, self.session_id, self.item_in_session)
            .expect("four numbers fit");
        Uuid::new_v5(&Uuid::nil(), &name.get_ref()[..name.position() as usize])
    }
}

/// Orders one user's plays, field by field. The greatest is the newest, and gives the user's name and level.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
pub struct Recency {
    /// A play from a wrong clock counts as dated when Kafka took it, or it would stay the newest for years.
    counted_ts: i64,
    ts: i64,
    session_id: i64,
    item_in_session: i64,
}

impl Recency {
    pub fn of(PlayKey { ts, session_id, item_in_session, .. }: PlayKey, received_ts: Option<i64>) -> Recency {
        Recency { counted_ts: received_ts.unwrap_or(ts), ts, session_id, item_in_session }
    }
}
