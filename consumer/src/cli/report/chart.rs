//! The geometry of the report's charts, in percent of the plot, so that they fit any width and their text keeps its size.

use std::collections::BTreeMap;

use jiff::Timestamp;

const MOST_COLUMNS: i64 = 100;
/// A narrow window shows every other one.
const MOST_LABELS: usize = 4;
const DAY: i64 = 86_400;

/// How long one column of the timeline is.
#[derive(Clone, Copy)]
pub struct Step {
    pub seconds: i64,
    pub name: &'static str,
    format: &'static str,
}

const STEPS: [Step; 8] = [
    Step { seconds: 60, name: "minute", format: "%H:%M" },
    Step { seconds: 600, name: "10 minutes", format: "%H:%M" },
    Step { seconds: 3600, name: "hour", format: "%-d %b %H:%M" },
    Step { seconds: 6 * 3600, name: "6 hours", format: "%-d %b %H:%M" },
    Step { seconds: DAY, name: "day", format: "%-d %b" },
    Step { seconds: 7 * DAY, name: "7 days", format: "%-d %b %Y" },
    Step { seconds: 30 * DAY, name: "30 days", format: "%-d %b %Y" },
    Step { seconds: 366 * DAY, name: "366 days", format: "%-d %b %Y" },
];

impl Step {
    pub fn spanning(seconds: i64) -> Step {
        STEPS.into_iter().find(|step| seconds / step.seconds < MOST_COLUMNS).unwrap_or(STEPS[STEPS.len() - 1])
    }

    /// A step without plays gets its empty place.
    pub fn columns(self, plays: &BTreeMap<i64, u64>) -> Columns {
        let numbers = plays.keys().next().zip(plays.keys().next_back()).into_iter().flat_map(|(&a, &b)| a..=b);
        let column = |number| (clock(number * self.seconds, self.format), plays.get(&number).copied().unwrap_or(0));
        Columns::new(numbers.map(column).collect())
    }
}

pub struct Columns {
    pub columns: Vec<Column>,
    /// Each grid line's distance from the top, and its count.
    pub lines: [(u8, u64); 3],
}

pub struct Column {
    pub label: String,
    pub is_labelled: bool,
    pub count: u64,
    pub left: f64,
    pub width: f64,
    pub height: f64,
}

impl Columns {
    pub fn new(counts: Vec<(String, u64)>) -> Columns {
        let highest = counts.iter().map(|(_, count)| *count).max().unwrap_or(0).max(1);
        let unit = 10_u64.pow(highest.ilog10());
        // Round, and even because a line marks its half.
        let top =
            highest.next_multiple_of((if highest < 4 * unit { unit / 2 } else { unit }).max(2)).next_multiple_of(2);
        let (pitch, label_every) = (100.0 / counts.len().max(6) as f64, counts.len().div_ceil(MOST_LABELS));
        let column = |(place, (label, count))| Column {
            label,
            is_labelled: place % label_every == 0,
            count,
            left: place as f64 * pitch,
            width: pitch * 0.8,
            height: share(count, top),
        };
        Columns {
            columns: counts.into_iter().enumerate().map(column).collect(),
            lines: [(0, top), (50, top / 2), (100, 0)],
        }
    }
}

/// In percent, to two decimals.
pub fn share(part: u64, whole: u64) -> f64 {
    (part as f64 * 1e4 / whole.max(1) as f64).round() / 100.0
}

/// Only all reads as 100%, and only none as 0%.
pub fn percent(part: u64, whole: u64) -> String {
    match part {
        0 => "0%".into(),
        _ if part == whole => "100%".into(),
        _ => match share(part, whole) {
            ..0.1 => "<0.1%".into(),
            99.9.. => ">99.9%".into(),
            share => format!("{share:.1}%"),
        },
    }
}

pub fn clock(epoch_seconds: i64, format: &str) -> String {
    Timestamp::from_second(epoch_seconds).map_or_else(|_| "?".into(), |time| time.strftime(format).to_string())
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};
    use sparkify_schemas::TS_RANGE;

    use super::*;

    #[test]
    fn any_timeline_keeps_its_plays_and_fits_its_plot() {
        let mut random = StdRng::seed_from_u64(1);
        let (start, longest) = (TS_RANGE.start / 1000, (TS_RANGE.end - TS_RANGE.start) / 1000);
        for _ in 0..500 {
            let span = longest >> random.random_range(0..33);
            let step = Step::spanning(span);
            let mut count = || 1 + (random.random::<u64>() >> random.random_range(20..64));
            let plays = [start, start + span / 3, start + span].map(|time| (time / step.seconds, count())).into();
            let Columns { columns, lines: [(_, top), ..] } = step.columns(&plays);

            assert_eq!(columns.iter().map(|column| column.count).sum::<u64>(), plays.values().sum::<u64>());
            assert!(columns.len() as i64 <= MOST_COLUMNS + 1 && top % 2 == 0);
            assert!(columns.iter().all(|column| column.height <= 100.0 && column.left + column.width <= 100.0));
            assert!(columns.iter().any(|column| column.height >= 50.0), "the plot is mostly empty under {top}");
        }
    }

    #[test]
    fn a_percentage_hides_no_exception() {
        let shown = [0, 1, 319_000, 999_999, 1_000_000].map(|part| percent(part, 1_000_000));
        assert_eq!(shown, ["0%", "<0.1%", "31.9%", ">99.9%", "100%"]);
    }
}
