//! The profile as it is shown, in text or JSON.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt::{self, Display, Formatter};
use std::ops::RangeInclusive;

use comfy_table::{CellAlignment, Table, presets};
use serde::Serialize;
use sparkify_runtime::{grouped, printable};
use sparkify_schemas::Field;

use super::profile::{FieldTallies, Profile};
use crate::clock::iso;
use crate::load::Load;

#[derive(Serialize)]
pub struct Findings<'a> {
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

impl<'a> Findings<'a> {
    pub fn new(Load { files, survey, .. }: &'a Load, profile: &'a Profile) -> Self {
        let distinct_plays = survey.plays - profile.repeated_plays;
        let mut event_fields = values(&profile.event_fields, survey.events, Field::Artist..=Field::UserId);
        event_fields.entry(Field::Ts.name()).and_modify(|times| times.distinct = profile.distinct_times);
        let causes =
            survey.causes.iter().map(|((reason, cause), &lines)| Cause { reason: reason.name(), cause, lines });
        Findings {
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
fn values(tallies: &FieldTallies, records: u64, usual: RangeInclusive<Field>) -> BTreeMap<&'static str, Values> {
    let mut shown = BTreeMap::new();
    for &field in Field::ALL {
        let present = tallies.present(field);
        if present > 0 || (records > 0 && usual.contains(&field)) {
            shown.insert(field.name(), Values { missing: records - present, distinct: tallies.distinct(field) });
        }
    }
    shown
}

impl Display for Findings<'_> {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        writeln!(out, "{}", self.totals())?;
        for (title, lines) in
            [("First skipped files", self.first_skipped_files), ("First rejected lines", self.first_rejections)]
        {
            if !lines.is_empty() {
                writeln!(out, "\n{title}")?;
            }
            for line in lines {
                writeln!(out, "  {}", printable(line))?;
            }
        }
        if !self.pages.is_empty() {
            let mut pages: Vec<_> = self.pages.iter().collect();
            pages.sort_by_key(|(_, count)| Reverse(**count));
            let rows = pages.into_iter().map(|(page, &count)| vec![printable(page).into(), grouped(count)]);
            writeln!(out, "\n{}", counts_table(&["Page", "Events"], rows))?;
        }
        for (title, fields) in [("Event field", &self.event_fields), ("Song field", &self.song_fields)] {
            if !fields.is_empty() {
                let rows = fields
                    .iter()
                    .map(|(&name, values)| vec![name.into(), grouped(values.missing), grouped(values.distinct)]);
                writeln!(out, "\n{}", counts_table(&[title, "Missing", "Distinct"], rows))?;
            }
        }
        Ok(())
    }
}

impl Findings<'_> {
    fn totals(&self) -> String {
        let span = match (&self.first_event, &self.last_event) {
            (Some(first), Some(last)) => format!("{first} to {last}"),
            _ => String::new(),
        };
        let share = match self.match_share {
            None => String::new(),
            Some(_) if self.songs == 0 => "name the song files too".into(),
            Some(share) => format!("{:.2}% of distinct plays", 100.0 * share),
        };
        let mut table = Table::new();
        let mut row = |label: &str, count: u64, note: &str| {
            table.add_row([label, &grouped(count), note]);
        };
        row("Files", self.files, &format!("and {} skipped, {} refused", self.skipped_files, self.refused_files));
        row("Events", self.events, &span);
        row("Plays", self.plays, &format!("{} distinct", grouped(self.distinct_plays)));
        row("Songs", self.songs, "");
        row("Users", self.users, "");
        row("Sessions", self.sessions, "");
        row("Duplicate events", self.duplicate_events, "");
        row("Out of order", self.out_of_order_events, "older than the event before, in the same file");
        row("Rounded times", self.plays_with_rounded_times, "plays with a time like 1.54111E+12");
        row("Plays with a song", self.matched_plays, &share);
        row("Rejected lines", self.rejected_lines, "");
        for Cause { reason, cause, lines } in &self.rejected_by_cause {
            row(&format!("  {reason}"), *lines, &printable(cause));
        }
        render(table, 1)
    }
}

/// A table whose first column has names, and whose others have counts.
fn counts_table(header: &[&str], rows: impl Iterator<Item = Vec<String>>) -> String {
    let mut table = Table::new();
    table.set_header(header).add_rows(rows);
    render(table, header.len() - 1)
}

/// Shows a table without borders. The `count_columns` that follow its first are aligned to the right.
fn render(mut table: Table, count_columns: usize) -> String {
    table.load_style(presets::NOTHING);
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
        if (1..=count_columns).contains(&column.index) {
            column.set_cell_alignment(CellAlignment::Right);
        }
    }
    table.trim_fmt()
}
