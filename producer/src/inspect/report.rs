//! The profile as it is shown, in text or JSON.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt::{self, Display, Formatter};

use serde::Serialize;
use sparkify_runtime::{grouped, printable};
use sparkify_schemas::Field;

use super::profile::{Columns, Profile};
use crate::clock::iso;
use crate::load::Load;

#[derive(Serialize)]
pub struct Report<'a> {
    files: u64,
    skipped_files: u64,
    first_skipped_files: &'a [String],
    refused_files: u64,
    events: u64,
    plays: u64,
    distinct_plays: u64,
    songs: u64,
    first_event: Option<String>,
    last_event: Option<String>,
    users: u64,
    sessions: u64,
    duplicate_events: u64,
    out_of_order_events: u64,
    plays_with_rounded_times: u64,
    matched_plays: u64,
    match_share: Option<f64>,
    rejected_lines: u64,
    rejected_by_cause: Vec<Cause<'a>>,
    first_rejections: &'a [String],
    pages: &'a BTreeMap<String, u64>,
    event_fields: BTreeMap<&'static str, Values>,
    song_fields: BTreeMap<&'static str, Values>,
}

#[derive(Serialize)]
struct Cause<'a> {
    reason: &'static str,
    cause: &'a str,
    lines: u64,
}

#[derive(Serialize)]
struct Values {
    missing: u64,
    distinct: u64,
}

impl<'a> Report<'a> {
    pub fn new(Load { files, survey, .. }: &'a Load, profile: &'a Profile) -> Self {
        let distinct_plays = survey.plays - profile.repeated_plays;
        let mut event_fields = values(&profile.event_fields, survey.events, Field::Artist..=Field::UserId);
        event_fields.entry(Field::Ts.name()).and_modify(|times| times.distinct = profile.distinct_times);
        let causes =
            survey.causes.iter().map(|((reason, cause), &lines)| Cause { reason: reason.name(), cause, lines });
        Report {
            files: files.read,
            skipped_files: files.skipped.count,
            first_skipped_files: &files.skipped.first,
            refused_files: files.refused.count,
            events: survey.events,
            plays: survey.plays,
            distinct_plays,
            songs: survey.songs,
            first_event: survey.span.map(|span| iso(span.oldest)),
            last_event: survey.span.map(|span| iso(span.newest)),
            users: profile.event_fields.distinct(Field::UserId),
            sessions: profile.event_fields.distinct(Field::SessionId),
            duplicate_events: profile.duplicate_events,
            out_of_order_events: survey.out_of_order,
            plays_with_rounded_times: survey.rounding().rounded_plays,
            matched_plays: profile.matched_plays,
            match_share: (distinct_plays > 0).then(|| profile.matched_plays as f64 / distinct_plays as f64),
            rejected_lines: survey.rejected(),
            rejected_by_cause: causes.collect(),
            first_rejections: &survey.examples,
            pages: &profile.pages,
            event_fields,
            song_fields: values(&profile.song_fields, survey.songs, Field::NumSongs..=Field::Year),
        }
    }
}

/// The `usual` fields, even where all are missing, and any other that occurs.
fn values(columns: &Columns, records: u64, usual: std::ops::RangeInclusive<Field>) -> BTreeMap<&'static str, Values> {
    let shown = Field::ALL.iter().zip(&columns.0).filter(|(field, column)| column.present > 0 || usual.contains(field));
    let values = shown.map(|(&field, column)| {
        (field.name(), Values { missing: records - column.present, distinct: columns.distinct(field) })
    });
    values.filter(|_| records > 0).collect()
}

impl Display for Report<'_> {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        let mut row = |label: &str, count: u64, note: &str| {
            writeln!(out, "{}", format!("{label:<20}{:>13}  {note}", grouped(count)).trim_end())
        };
        let span = self.first_event.as_ref().zip(self.last_event.as_ref());
        let share = match self.match_share {
            Some(_) if self.songs == 0 => "name the song files too".into(),
            share => share.map(|share| format!("{:.2}% of distinct plays", 100.0 * share)).unwrap_or_default(),
        };
        row("Files", self.files, &format!("and {} skipped, {} refused", self.skipped_files, self.refused_files))?;
        row("Events", self.events, &span.map(|(first, last)| format!("{first} to {last}")).unwrap_or_default())?;
        row("Plays", self.plays, &format!("{} distinct", grouped(self.distinct_plays)))?;
        row("Songs", self.songs, "")?;
        row("Users", self.users, "")?;
        row("Sessions", self.sessions, "")?;
        row("Duplicate events", self.duplicate_events, "")?;
        row("Out of order", self.out_of_order_events, "older than the event before, in the same file")?;
        row("Rounded times", self.plays_with_rounded_times, "plays with a time like 1.54111E+12")?;
        row("Plays with a song", self.matched_plays, &share)?;
        row("Rejected lines", self.rejected_lines, "")?;
        for Cause { reason, cause, lines } in &self.rejected_by_cause {
            row(&format!("  {reason}"), *lines, &printable(cause))?;
        }
        if !self.first_rejections.is_empty() {
            writeln!(out, "\nFirst rejected lines")?;
            self.first_rejections.iter().try_for_each(|line| writeln!(out, "  {}", printable(line)))?;
        }
        if !self.pages.is_empty() {
            writeln!(out, "\n{:<20}{:>13}", "Page", "Events")?;
            let mut pages: Vec<_> = self.pages.iter().collect();
            pages.sort_by_key(|(_, count)| Reverse(**count));
            pages
                .iter()
                .try_for_each(|(page, count)| writeln!(out, "{:<20}{:>13}", printable(page), grouped(**count)))?;
        }
        for (title, fields) in [("Event field", &self.event_fields), ("Song field", &self.song_fields)] {
            if !fields.is_empty() {
                writeln!(out, "\n{title:<20}{:>13}{:>13}", "Missing", "Distinct")?;
            }
            for (name, Values { missing, distinct }) in fields {
                writeln!(out, "{name:<20}{:>13}{:>13}", grouped(*missing), grouped(*distinct))?;
            }
        }
        Ok(())
    }
}
