//! Remembers, in the topic `NS.replays`, which days were sent with exact times and which with rounded ones.
//!
//! A run writes its claim and then reads all claims up to its own. A claim stands unless it clashes with an earlier
//! one that stands, so runs that start together agree on which of them may go on.

use std::collections::BTreeSet;

use anyhow::{Context, Result, anyhow};
use serde::{Deserialize, Serialize};
use sparkify_runtime::{KafkaSettings, read_notes};
use sparkify_schemas::{Order, Period, Removals};

use crate::clock::{DAY, date};
use crate::rounding::{ROUNDED, Rounding};

#[derive(Default, Serialize, Deserialize)]
pub struct Claim {
    /// A claim lapses when the events topic is deleted and made again.
    events_topic_id: String,
    /// Days since 1970.
    exact_days: BTreeSet<i64>,
    rounded_days: BTreeSet<i64>,
    /// The ids of the retractions that came before it. It lapses for each day that a later one takes back whole.
    #[serde(default)]
    earlier_retractions: BTreeSet<String>,
}

fn retractions(removals: &Removals) -> impl Iterator<Item = (&String, Period)> {
    removals.list().iter().filter_map(|removal| match removal.order {
        Order::Retract { period } => Some((&removal.id, period)),
        _ => None,
    })
}

impl Claim {
    pub fn new(events_topic_id: &str, input: &Rounding, removals: &Removals) -> Claim {
        Claim {
            events_topic_id: events_topic_id.into(),
            exact_days: input.exact.keys().copied().collect(),
            rounded_days: input.rounded.keys().copied().collect(),
            earlier_retractions: retractions(removals).map(|(id, _)| id.clone()).collect(),
        }
    }

    fn without_retracted_days(mut self, removals: &Removals) -> Claim {
        for (_, period) in retractions(removals).filter(|(id, _)| !self.earlier_retractions.contains(*id)) {
            let is_kept = |day: &i64| !(period.contains(day * DAY) && period.contains((day + 1) * DAY - 1));
            self.exact_days.retain(is_kept);
            self.rounded_days.retain(is_kept);
        }
        self
    }

    /// The days of all the claims before `offset` that stand.
    pub fn standing_before(&self, offset: i64, removals: &Removals, settings: &KafkaSettings) -> Result<Claim> {
        let mut standing = Claim::default();
        read_notes(settings, &settings.namespace.replays(), 0..offset, |_, value| {
            if let Ok(claim) = serde_json::from_slice::<Claim>(value).map(|it| it.without_retracted_days(removals))
                && claim.events_topic_id == self.events_topic_id
                && claim.exact_days.is_disjoint(&standing.rounded_days)
                && claim.rounded_days.is_disjoint(&standing.exact_days)
            {
                standing.exact_days.extend(claim.exact_days);
                standing.rounded_days.extend(claim.rounded_days);
            }
            Ok(())
        })
        .with_context(|| format!("topic {} of {}", settings.namespace.replays(), settings.describe()))?;
        Ok(standing)
    }

    /// Fails if `input` has the other kind of time for one of this claim's days.
    pub fn allow(&self, input: &Rounding, settings: &KafkaSettings) -> Result<()> {
        let clash = |file: &str, day: i64, our_kind: &str, their_kind: &str| {
            let (date, namespace) = (date(day), &settings.namespace);
            anyhow!(
                "{file} has {our_kind} for {date}, but an earlier replay into namespace {namespace} had \
                 {their_kind} for that day. The same plays would count twice. Take the earlier days back with \
                 `consumer retract`, or use another --namespace"
            )
        };
        if let Some((&day, file)) = input.exact.iter().find(|(day, _)| self.rounded_days.contains(day)) {
            return Err(clash(file, day, "exact times", ROUNDED));
        }
        if let Some((&day, file)) = input.rounded.iter().find(|(day, _)| self.exact_days.contains(day)) {
            return Err(clash(file, day, ROUNDED, "exact times"));
        }
        Ok(())
    }
}
