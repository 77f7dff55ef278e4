//! A song of the catalogue, with its artist.

use std::borrow::Cow;

use crate::matching::seconds;
use crate::{Field, Kind, MatchKey, Reason, Record, Rejection};

/// Both ids share one Postgres index entry, which holds 2,704 bytes.
const MAX_ID_BYTES: usize = 1024;

/// A song in a form that every store accepts.
#[derive(Clone, Debug, PartialEq)]
pub struct Song<'a> {
    pub song_id: Cow<'a, str>,
    pub title: Cow<'a, str>,
    pub year: Option<i32>,
    pub duration: Option<f64>,
    pub artist_id: Cow<'a, str>,
    pub artist_name: Option<Cow<'a, str>>,
    pub artist_location: Option<Cow<'a, str>>,
    pub artist_latitude: Option<f64>,
    pub artist_longitude: Option<f64>,
}

impl<'a> Song<'a> {
    pub fn parse(json: &'a [u8]) -> Result<Self, Rejection> {
        Record::parse(json)?.song()
    }

    /// The song's id, which keeps its versions in one partition and so in order.
    pub fn kafka_key(&self) -> &str {
        &self.song_id
    }

    /// `None` if the song lacks an artist's name or a duration, and so matches no play.
    pub fn match_key(&self) -> Option<MatchKey<'_>> {
        MatchKey::new(&self.title, self.artist_name.as_deref(), self.duration)
    }

    pub fn into_owned(self) -> Song<'static> {
        let owned = |text: Cow<str>| Cow::Owned(text.into_owned());
        Song {
            song_id: owned(self.song_id),
            title: owned(self.title),
            artist_id: owned(self.artist_id),
            artist_name: self.artist_name.map(owned),
            artist_location: self.artist_location.map(owned),
            ..self
        }
    }
}

impl<'a> Record<'a> {
    /// Validates the record as a song.
    pub fn song(&self) -> Result<Song<'a>, Rejection> {
        self.check_shape(Kind::Song)?;
        let narrow = |year: i64| {
            i32::try_from(year)
                .map_err(|_| Rejection::of_value(Reason::OutOfRange, Field::Year, &year.to_string(), "is out of range"))
        };
        Ok(Song {
            song_id: self.key(Field::SongId, MAX_ID_BYTES)?,
            artist_id: self.key(Field::ArtistId, MAX_ID_BYTES)?,
            title: self.text(Field::Title)?.unwrap_or_default(),
            year: self.integer(Field::Year)?.filter(|&year| year != 0).map(narrow).transpose()?,
            duration: self.number(Field::Duration, seconds)?,
            artist_name: self.text(Field::ArtistName)?,
            artist_location: self.filled_text(Field::ArtistLocation)?,
            artist_latitude: self.float(Field::ArtistLatitude)?,
            artist_longitude: self.float(Field::ArtistLongitude)?,
        })
    }
}
