//! The checks of keys and references between the star tables, which need no records.

use serde::Serialize;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Rule {
    UniquePlayId,
    BothIdsOrNeither,
    PlayHasUser,
    PlayHasTime,
    PlayHasSong,
    PlayHasArtist,
    SongHasArtist,
}

impl Rule {
    pub const ALL: [Rule; 7] = [
        Rule::UniquePlayId,
        Rule::BothIdsOrNeither,
        Rule::PlayHasUser,
        Rule::PlayHasTime,
        Rule::PlayHasSong,
        Rule::PlayHasArtist,
        Rule::SongHasArtist,
    ];

    /// `violations` counts the rows that break it.
    pub fn check(self, violations: u64) -> Check {
        let rule = match self {
            Rule::UniquePlayId => "songplay_id is unique",
            Rule::BothIdsOrNeither => "a play has both ids or neither",
            Rule::PlayHasUser => "songplays.user_id is in users",
            Rule::PlayHasTime => "songplays.start_time is in time",
            Rule::PlayHasSong => "songplays.song_id is in songs",
            Rule::PlayHasArtist => "songplays.artist_id is in artists",
            Rule::SongHasArtist => "songs.artist_id is in artists",
        };
        Check { rule, violations }
    }
}

#[derive(Serialize)]
pub struct Quality {
    pub plays: u64,
    pub matched_plays: u64,
    /// One for each [`Rule`].
    pub checks: Vec<Check>,
}

#[derive(Serialize)]
pub struct Check {
    pub rule: &'static str,
    pub violations: u64,
}
