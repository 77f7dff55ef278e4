//! What the declaration of a table says. Writing, verifying and repairing all work from it.

use crate::{Content, Decoded, Kind, Link, Play, Recency, Song, Type, Value};

/// Receives a row. The row is only lent, so making one allocates nothing.
pub type Take<'t> = dyn FnMut(&[Value]) + 't;

pub struct Table {
    pub name: &'static str,
    /// In the order of a row's values, the primary key first.
    pub columns: &'static [(&'static str, Type)],
    pub key_len: usize,
    pub rows: Rows,
    pub winner: Winner,
}

/// What gives a table its rows.
#[derive(Clone, Copy)]
pub enum Rows {
    /// A row for each play.
    OfPlay { needs: Needs, row: fn(&Play, Option<Link>, &mut Take) },
    /// A row for each song.
    OfSong(fn(&Song, &mut Take)),
    /// At most a row for each valid record of these kinds. Its key holds the record's place, so repeats have rows too.
    OfRecord { kinds: &'static [Kind], row: fn(&Decoded, &mut Take) },
}

/// How much a table needs of a play. Each includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Needs {
    /// Its key, what was played, and the listener's name.
    Essentials,
    /// Also the listener's gender, level, location and user agent.
    Details,
    /// Also the song that it matches. Only such a table is given a [`Link`], which fills its last columns.
    Link,
}

impl Needs {
    /// Drops what is not needed, so that more plays fit in a batch.
    pub fn trim(self, play: &mut Play) {
        if self < Needs::Details {
            (play.gender, play.level, play.location, play.user_agent) = (None, None, None, None);
        }
    }
}

/// Which version stands, when several records give a row with one key.
#[derive(Clone, Copy)]
pub enum Winner {
    /// The later record of a partition. Partitions have no order among them.
    LatestRecord,
    /// The newest play, which this function reads from a row. Among versions of that play, the latest record.
    NewestPlay(fn(&[Value]) -> Option<Recency>),
    /// The song with the lowest id, among the latest version of each song.
    LowestSong,
}

impl Table {
    pub fn names(&self) -> Vec<&'static str> {
        self.columns.iter().map(|&(name, _)| name).collect()
    }

    pub fn types(&self) -> Vec<Type> {
        self.columns.iter().map(|&(_, column)| column).collect()
    }

    /// # Panics
    /// If the table has no such column.
    pub fn index(&self, column: &str) -> usize {
        self.columns.iter().position(|&(name, _)| name == column).expect("the table has the column")
    }

    /// The kinds of record that give it rows.
    pub fn kinds(&self) -> &'static [Kind] {
        match self.rows {
            Rows::OfPlay { .. } => &[Kind::Event],
            Rows::OfSong(_) => &[Kind::Song],
            Rows::OfRecord { kinds, .. } => kinds,
        }
    }

    pub fn needs(&self) -> Needs {
        match self.rows {
            Rows::OfPlay { needs, .. } => needs,
            Rows::OfSong(_) | Rows::OfRecord { .. } => Needs::Essentials,
        }
    }

    /// The key column that holds the event's time, if each row belongs to one instant.
    pub fn event_time_column(&self) -> Option<usize> {
        self.columns[..self.key_len].iter().position(|&(name, column)| column == Type::Time && name != "day")
    }

    /// Gives `take` the row that the record calls for, if there is one. `link` is the song that its play matches.
    #[inline]
    pub fn row_of(&self, record: &Decoded, link: Option<Link>, take: &mut Take) {
        match (self.rows, &record.content) {
            (Rows::OfPlay { row, .. }, Content::Event(event)) => {
                if let Some(play) = &event.play {
                    row(play, link, take);
                }
            }
            (Rows::OfSong(row), Content::Song(song)) => row(song, take),
            (Rows::OfRecord { row, .. }, _) => row(record, take),
            (Rows::OfPlay { .. }, Content::Song(_)) | (Rows::OfSong(_), Content::Event(_)) => {}
        }
    }
}

impl PartialEq for Table {
    fn eq(&self, other: &Table) -> bool {
        self.name == other.name
    }
}

/// The `columns` of a declaration, each as `name Type`.
macro_rules! columns {
    ($($name:ident $type:ident),* $(,)?) => {
        &[$((stringify!($name), $crate::Type::$type)),*]
    };
}

pub(crate) use columns;
