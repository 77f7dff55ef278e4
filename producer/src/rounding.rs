//! Recognizes times that a spreadsheet has rounded, such as `1.54111E+12`, and the days that they stand for.
//!
//! A play with a rounded time has another identity than with its exact time, so the two would count twice.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail};
use sparkify_runtime::grouped;

use crate::clock::{DAY, date};

pub const ROUNDED: &str = "spreadsheet-rounded times (like 1.54111E+12, or dates without milliseconds)";

/// Six significant digits of epoch milliseconds, which is 2 h 47 min.
const STEP: i64 = 10_000_000;
/// Three digits, as a narrow column or the Scientific format gives.
const WIDE_STEP: i64 = 10_000_000_000;
/// An exact time can fall on a step by chance, and R then writes it with an exponent. This many on one step is no chance.
const BEYOND_CHANCE: u64 = 3;

/// This many plays, all written as dates or with exponents and all on whole seconds, have lost their milliseconds.
const MANY: u64 = 20;

/// The times of one file's plays.
#[derive(Default)]
pub struct Precision {
    /// The days with a play that is on no step.
    exact_days: BTreeSet<i64>,
    /// The plays at each time that is a multiple of [`STEP`].
    on_step: BTreeMap<i64, Plays>,
    plays: u64,
    on_whole_seconds: u64,
}

#[derive(Default)]
struct Plays {
    all: u64,
    with_exponent: u64,
}

impl Precision {
    pub fn note(&mut self, ts: i64, written: &str) {
        self.plays += 1;
        let is_date_or_exponent = || written.contains([':', 'e', 'E']);
        if ts % 1000 == 0 && is_date_or_exponent() {
            self.on_whole_seconds += 1;
        }
        if ts % STEP != 0 {
            self.exact_days.insert(ts / DAY);
            return;
        }
        let plays = self.on_step.entry(ts).or_default();
        plays.all += 1;
        plays.with_exponent += u64::from(written.contains(['e', 'E']));
    }

    pub fn add(&mut self, more: Precision) {
        self.exact_days.extend(more.exact_days);
        self.plays += more.plays;
        self.on_whole_seconds += more.on_whole_seconds;
        for (ts, more) in more.on_step {
            let plays = self.on_step.entry(ts).or_default();
            plays.all += more.all;
            plays.with_exponent += more.with_exponent;
        }
    }

    /// Each rounded time, with its number of plays.
    fn rounded(&self) -> BTreeMap<i64, u64> {
        let plays: u64 = self.on_step.values().map(|plays| plays.all).sum();
        let has_exponents = self.on_step.values().any(|plays| plays.with_exponent > 0);
        // Saved once more, say by pandas, rounded times lose their exponents but still crowd on the steps.
        let is_crowded = self.on_step.len() > 1 && plays >= 2 * self.on_step.len() as u64;
        let is_all_rounded = self.exact_days.is_empty() && (has_exponents || is_crowded);
        let rounded = self.on_step.iter().filter(|(_, plays)| is_all_rounded || plays.with_exponent >= BEYOND_CHANCE);
        rounded.map(|(&ts, plays)| (ts, plays.all)).collect()
    }
}

/// The days that rounded times stand for.
fn days_of(times: &BTreeMap<i64, u64>) -> BTreeSet<i64> {
    let step = if times.keys().all(|ts| ts % WIDE_STEP == 0) { WIDE_STEP } else { STEP };
    let possible_days: Vec<_> = times.keys().map(|ts| (ts - step / 2) / DAY..=(ts + step / 2 - 1) / DAY).collect();
    let sure_days: BTreeSet<_> =
        possible_days.iter().filter(|days| days.start() == days.end()).map(|days| *days.start()).collect();
    let mut days = sure_days.clone();
    for possible in possible_days {
        // A time that may lie on either side of midnight is taken to be of the day that the file otherwise covers.
        if sure_days.range(possible.clone()).next().is_none() {
            days.extend(possible);
        }
    }
    days
}

/// Which days of an input have exact plays and which have rounded ones, each with the name of a file that shows it.
#[derive(Default)]
pub struct Rounding {
    pub exact: BTreeMap<i64, String>,
    pub rounded: BTreeMap<i64, String>,
    pub rounded_plays: u64,
    rounded_times: BTreeSet<i64>,
}

impl Rounding {
    pub fn of<'a>(files: impl Iterator<Item = (&'a str, &'a Precision)>) -> Rounding {
        let mut all = Rounding::default();
        for (name, precision) in files {
            let times = precision.rounded();
            let (mut exact, mut rounded) = (precision.exact_days.clone(), days_of(&times));
            if precision.plays >= MANY && precision.on_whole_seconds == precision.plays {
                rounded.append(&mut exact);
            }
            for (days, known) in [(&exact, &mut all.exact), (&rounded, &mut all.rounded)] {
                for &day in days {
                    known.entry(day).or_insert_with(|| name.into());
                }
            }
            all.rounded_plays += times.values().sum::<u64>();
            all.rounded_times.extend(times.keys());
        }
        all
    }

    /// Adds `more`, and returns whether it had a day that is new. Fails if a day would then have both kinds.
    pub fn add(&mut self, more: Rounding) -> Result<bool> {
        let known = self.exact.len() + self.rounded.len();
        self.exact.extend(more.exact);
        self.rounded.extend(more.rounded);
        self.rounded_plays += more.rounded_plays;
        self.rounded_times.extend(more.rounded_times);
        if let Some((day, rounded)) = self.rounded.iter().find(|(day, _)| self.exact.contains_key(day)) {
            let (date, exact) = (date(*day), &self.exact[day]);
            bail!(
                "{rounded} has {ROUNDED} for {date}, and {exact} has exact ones. \
                 The same plays would count twice. Send one kind only, or each to its own --namespace"
            );
        }
        Ok(self.exact.len() + self.rounded.len() > known)
    }

    /// Says what was lost, if anything was.
    pub fn loss(&self) -> Option<String> {
        let (plays, times) = (grouped(self.rounded_plays), grouped(self.rounded_times.len() as u64));
        (self.rounded_plays > 0).then(|| {
            format!(
                "A spreadsheet has rounded the times of {plays} plays (like 1.54111E+12), leaving {times} distinct \
                 times. Their minutes and seconds are lost, and their hours and days may be off."
            )
        })
    }
}
