//! The few lines that end a replay.

use std::time::Duration;

use sparkify_runtime::counted;

use super::metrics::METRICS;
use super::outlet::Outlet;
use crate::clock::iso;
use crate::load::{Files, Load, Span};
use crate::rounding::Rounding;

const NO_SONGS_HINT: &str = "This namespace has no songs yet, so no play has a song_id. Replay the song files too, \
    at any time: producer --replay path/to/songs.";

#[derive(Default)]
pub struct Summary {
    pub rounding: Rounding,
    pub files: Files,
    plays: u64,
    rejected: u64,
    outside_window: u64,
    span: Option<Span>,
}

impl Summary {
    pub fn add(&mut self, Load { files, survey, .. }: &Load) {
        self.files.add(files);
        self.plays += survey.plays;
        self.rejected += survey.rejected();
        self.outside_window += survey.outside_window;
        self.span = Span::covering(self.span, survey.span);
    }

    pub fn is_clean(&self) -> bool {
        self.rejected + self.files.refused.count == 0
    }

    pub fn describe(&self, outlet: &Outlet, elapsed: Duration) -> String {
        let Files { read, skipped, refused } = &self.files;
        let mut lines = vec![describe_sent(outlet, elapsed)];
        if *read > 0 {
            let plays = counted(self.plays, "play");
            let span =
                self.span.map(|span| format!(", with {plays} from {} to {}", iso(span.oldest), iso(span.newest)));
            lines.push(format!("Read {}{}.", counted(*read, "file"), span.unwrap_or_default()));
        }
        if skipped.count > 0 {
            lines.push(format!(
                "Skipped {} as empty, hidden or litter:{}",
                counted(skipped.count, "file"),
                skipped.listed()
            ));
        }
        if refused.count > 0 {
            lines.push(format!("Refused {}; the log says why.", counted(refused.count, "file")));
        }
        if self.outside_window > 0 {
            lines.push(format!("Left out {} by --from and --to.", counted(self.outside_window, "event")));
        }
        if METRICS.forgotten.get() > 0 {
            lines.push(format!("Left out {} of forgotten users.", counted(METRICS.forgotten.get(), "event")));
        }
        if self.rejected > 0 {
            lines.push(describe_rejected(outlet, self.rejected));
        }
        let lacks_songs = matches!(outlet, Outlet::Kafka(kafka) if !kafka.had_songs && METRICS.songs.get() == 0);
        if lacks_songs && self.plays > 0 {
            lines.push(NO_SONGS_HINT.into());
        }
        lines.extend(self.rounding.loss());
        lines.join("\n") + "\n"
    }
}

/// For Kafka, only acknowledged records are counted as sent.
fn describe_sent(outlet: &Outlet, elapsed: Duration) -> String {
    match outlet {
        Outlet::Print { events, songs, .. } => {
            format!("Would send {} and {}.", counted(*events, "event"), counted(*songs, "song"))
        }
        Outlet::Kafka(kafka) => format!(
            "Sent {} and {} to namespace {} in {:.2} s.",
            counted(METRICS.events.get(), "event"),
            counted(METRICS.songs.get(), "song"),
            kafka.settings().namespace,
            elapsed.as_secs_f64(),
        ),
    }
}

fn describe_rejected(outlet: &Outlet, lines: u64) -> String {
    let lines = counted(lines, "line");
    match outlet {
        Outlet::Print { .. } => format!("Rejected {lines}; `producer inspect` counts them by cause."),
        Outlet::Kafka(kafka) => {
            let letters = counted(METRICS.dead_letters.get(), "dead letter");
            format!("Rejected {lines}, and sent {letters} to {}.", kafka.settings().namespace.dead_letters())
        }
    }
}
