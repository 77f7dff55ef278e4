//! The chart of plays over time: which plays it draws, and how long each of its columns is.

use std::collections::BTreeMap;

use anyhow::Result;
use jiff::Timestamp;
use sparkify_schemas::Period;

use super::chart::ColumnChart;
use super::strays::{count_plays, without_strays};
use crate::store::postgres::analytics::{Parameters, Slot, Snapshot};

const MOST_COLUMNS: i64 = 100;
const HOUR: i64 = 3600;
const DAY: i64 = 24 * HOUR;

pub struct Timeline {
    /// The first and last play that it draws, in words.
    pub span: String,
    pub step: Step,
    pub chart: ColumnChart,
    /// How many plays it leaves out, because they are dated far from all the rest.
    pub strays: i64,
}

impl Timeline {
    /// `None` if the period has no plays.
    pub async fn read(snapshot: &Snapshot<'_>, period: Period) -> Result<Option<Timeline>> {
        let slots_of = async |period, seconds| {
            snapshot.ask::<Slot>(Parameters { period, step_seconds: Some(seconds), ..Parameters::default() }).await
        };
        let hours = slots_of(period, HOUR).await?;
        let drawn = without_strays(&hours);
        let (Some(&Slot { first, .. }), Some(&Slot { last, .. })) = (drawn.first(), drawn.last()) else {
            return Ok(None);
        };
        let step = Step::spanning(last - first);
        // Longer steps are sums of hours, which spares reading the plays again.
        let chart = if step.seconds >= HOUR {
            step.chart(drawn)
        } else {
            let from = (first * 1000).max(period.from.unwrap_or(i64::MIN));
            let to = ((last + 1) * 1000).min(period.to.unwrap_or(i64::MAX));
            step.chart(&slots_of(Period { from: Some(from), to: Some(to) }, step.seconds).await?)
        };
        let span = format!("{} to {}", moment(first), moment(last));
        Ok(Some(Timeline { span, step, chart, strays: count_plays(&hours) - count_plays(drawn) }))
    }
}

/// How long one column is.
#[derive(Clone, Copy)]
pub struct Step {
    seconds: i64,
    pub name: &'static str,
    label_format: &'static str,
}

const STEPS: [Step; 8] = [
    Step { seconds: 60, name: "minute", label_format: "%H:%M" },
    Step { seconds: 600, name: "10 minutes", label_format: "%H:%M" },
    Step { seconds: HOUR, name: "hour", label_format: "%-d %b %H:%M" },
    Step { seconds: 6 * HOUR, name: "6 hours", label_format: "%-d %b %H:%M" },
    Step { seconds: DAY, name: "day", label_format: "%-d %b" },
    Step { seconds: 7 * DAY, name: "7 days", label_format: "%-d %b %Y" },
    Step { seconds: 30 * DAY, name: "30 days", label_format: "%-d %b %Y" },
    Step { seconds: 366 * DAY, name: "366 days", label_format: "%-d %b %Y" },
];

impl Step {
    /// The shortest step at which the columns fit the plot.
    fn spanning(seconds: i64) -> Step {
        let [.., longest] = STEPS;
        STEPS.into_iter().find(|step| seconds / step.seconds < MOST_COLUMNS).unwrap_or(longest)
    }

    /// Each slot must lie within one step. A step with no plays gets an empty column.
    fn chart(self, slots: &[Slot]) -> ColumnChart {
        let mut plays_by_step = BTreeMap::new();
        for slot in slots {
            *plays_by_step.entry(slot.first.div_euclid(self.seconds)).or_default() += slot.plays;
        }
        let mut counts = Vec::new();
        if let (Some(&first), Some(&last)) = (plays_by_step.keys().next(), plays_by_step.keys().next_back()) {
            for step in first..=last {
                let label = format_time(step * self.seconds, self.label_format);
                counts.push((label, plays_by_step.get(&step).copied().unwrap_or(0)));
            }
        }
        ColumnChart::new(counts)
    }
}

/// The date and time of day, in UTC.
pub fn moment(epoch_seconds: i64) -> String {
    format_time(epoch_seconds, "%-d %b %Y %H:%M")
}

fn format_time(epoch_seconds: i64, format: &str) -> String {
    match Timestamp::from_second(epoch_seconds) {
        Ok(time) => time.strftime(format).to_string(),
        Err(_) => "?".into(),
    }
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
            let slots = [start, start + span / 3, start + span].map(|time| {
                let plays = 1 + (random.random_range(0..i64::MAX) >> random.random_range(20..63));
                Slot { first: time, last: time, plays }
            });
            let ColumnChart { columns, grid } = Step::spanning(span).chart(&slots);
            let top = grid[0].count;

            assert_eq!(columns.iter().map(|column| column.count).sum::<i64>(), count_plays(&slots));
            assert!(columns.len() as i64 <= MOST_COLUMNS + 1 && top % 2 == 0);
            assert!(columns.iter().all(|column| column.height <= 100.0 && column.left + column.width <= 100.0));
            assert!(columns.iter().any(|column| column.height >= 50.0), "the plot is mostly empty under {top}");
        }
    }
}
