//! Whom and when a stored row is about, which is all that a removal asks of it.

use crate::tables::{ARCHIVE, archived_message};
use crate::{Event, Kind, Record, Table, Value};

/// A song's row has neither.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Subject {
    pub user: Option<i64>,
    /// The time of the event that gave the row, unless many give it.
    pub ts: Option<i64>,
}

/// Where one table's rows say so.
#[derive(Clone, Copy)]
pub enum Subjects {
    InColumns { user: Option<usize>, ts: Option<usize> },
    InRecord,
}

impl Subjects {
    pub fn of(table: &Table) -> Subjects {
        if table == ARCHIVE {
            return Subjects::InRecord;
        }
        let find = |names: &[&str]| table.columns.iter().position(|(name, _)| names.contains(name));
        let ts = table.event_time_column().or(find(&["last_start_time"]));
        Subjects::InColumns { user: find(&["user_id", "userid", "userId"]), ts }
    }

    pub fn read(self, row: &[Value]) -> Subject {
        match self {
            Subjects::InColumns { user, ts } => Subject {
                user: user.and_then(|column| row[column].big_int()),
                ts: ts.and_then(|column| row[column].millis()),
            },
            Subjects::InRecord => {
                let message = row.try_into().ok().and_then(archived_message);
                // A song may have a `ts` of its own.
                let record = message.and_then(|message| Record::parse(message.value).ok());
                let event = record.filter(|it| it.kind() != Some(Kind::Song)).and_then(|it| it.event().ok());
                event.map_or_else(Subject::default, |Event { user_id, ts, .. }| Subject { user: user_id, ts: Some(ts) })
            }
        }
    }
}
