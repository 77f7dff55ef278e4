//! The names that events and songs use for their fields.

macro_rules! fields {
    ($($variant:ident = $name:literal,)*) => {
        /// A field of an event or a song. Any other is ignored.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        pub enum Field { $($variant,)* }

        impl Field {
            pub const ALL: &[Field] = &[$(Field::$variant,)*];

            /// The spelling in the logs and song files.
            pub fn name(self) -> &'static str {
                match self { $(Field::$variant => $name,)* }
            }

            fn spelled_exactly(name: &str) -> Option<Field> {
                match name { $($name => Some(Field::$variant),)* _ => None }
            }
        }
    };
}

fields! {
    Artist = "artist",
    Auth = "auth",
    FirstName = "firstName",
    Gender = "gender",
    ItemInSession = "itemInSession",
    LastName = "lastName",
    Length = "length",
    Level = "level",
    Location = "location",
    Method = "method",
    Page = "page",
    Registration = "registration",
    SessionId = "sessionId",
    Song = "song",
    Status = "status",
    Ts = "ts",
    UserAgent = "userAgent",
    UserId = "userId",
    City = "city",
    State = "state",
    NumSongs = "num_songs",
    ArtistId = "artist_id",
    ArtistLatitude = "artist_latitude",
    ArtistLongitude = "artist_longitude",
    ArtistLocation = "artist_location",
    ArtistName = "artist_name",
    SongId = "song_id",
    Title = "title",
    Duration = "duration",
    Year = "year",
}

impl Field {
    /// The field that `name` means, in any letter case and with any of `_`, `-` and spaces between its words.
    pub fn named(name: &str) -> Option<Field> {
        Field::spelled_exactly(name)
            .or_else(|| Field::ALL.iter().copied().find(|field| letters(field.name()).eq(letters(name))))
    }

    /// Whether events have the field.
    pub fn is_of_events(self) -> bool {
        !self.is_of_songs() || self == Field::Duration
    }

    /// Whether songs have the field.
    pub fn is_of_songs(self) -> bool {
        use Field::*;
        matches!(self, ArtistId | ArtistLatitude | ArtistLongitude | ArtistLocation | ArtistName)
            || matches!(self, NumSongs | SongId | Title | Duration | Year)
    }

    /// Whether the field holds a number, though it may come as text.
    pub fn is_number(self) -> bool {
        use Field::*;
        matches!(self, ItemInSession | Length | Registration | SessionId | Status | Ts | UserId)
            || matches!(self, NumSongs | ArtistLatitude | ArtistLongitude | Duration | Year)
    }
}

fn letters(name: &str) -> impl Iterator<Item = u8> {
    name.bytes().filter(|byte| !matches!(byte, b'_' | b'-' | b' ')).map(|byte| byte.to_ascii_lowercase())
}
