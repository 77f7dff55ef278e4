//! One store's metrics. Each exists at zero from the start, and is updated once a batch.

use std::sync::Mutex;
use std::time::Duration;

use prometheus::core::Collector;
use prometheus::{
    Gauge, Histogram, HistogramOpts, IntCounter, IntCounterVec, IntGauge, IntGaugeVec, Opts, Registry, Result,
    exponential_buckets,
};
use sparkify_schemas::{Kind, Needs, Reason, Removals};

use crate::ingest::Tally;
use crate::kafka::LagGauges;
use crate::store::contract::{Profile, Progress, Written};
use crate::store::position::topic_label;

/// Round numbers, so that an alert's threshold can be a bucket's edge and needs no interpolation.
const FRESHNESS_BUCKETS: [f64; 19] = [
    0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 75.0, 120.0, 300.0, 900.0, 3600.0,
    86400.0,
];

pub struct Metrics {
    records: IntCounterVec,
    rows: IntCounterVec,
    dead_letters: IntCounterVec,
    song_lookups: IntCounterVec,
    freshness: Histogram,
    batch_size: Histogram,
    write_time: Histogram,
    last_write: Gauge,
    pub all_dead_letters: IntCounter,
    pub retries: IntCounter,
    pub rebalances: IntCounter,
    pub lag: LagGauges,
    pub store_up: IntGauge,
    pub retention_gap: IntGauge,
    unfinished_removals: IntGauge,
    removed_plays: IntGauge,
    /// What keeps `/readyz` off.
    awaited: Mutex<Option<String>>,
}

fn register<C: Collector + Clone + 'static>(registry: &Registry, collector: Result<C>) -> Result<C> {
    let collector = collector?;
    registry.register(Box::new(collector.clone()))?;
    Ok(collector)
}

impl Metrics {
    pub fn register(registry: &Registry, profile: &Profile) -> Result<Metrics> {
        let opts = |name, help| Opts::new(name, help).namespace("sparkify").const_label("sink", profile.name);
        let counters = |name, help, labels| register(registry, IntCounterVec::new(opts(name, help), labels));
        let counter = |name, help| register(registry, IntCounter::with_opts(opts(name, help)));
        let gauge = |name, help| register(registry, IntGauge::with_opts(opts(name, help)));
        let histogram = |name, help, buckets: Result<_>| {
            register(registry, Histogram::with_opts(HistogramOpts::from(opts(name, help)).buckets(buckets?)))
        };
        let lag = opts("lag_records", "Records not yet stored, in the partitions of this process.");
        let lag = register(registry, IntGaugeVec::new(lag, &["topic"]))?;
        let last_write = opts("last_write_timestamp_seconds", "When this process last stored a batch; 0 if never.");
        let metrics = Metrics {
            records: counters("records_total", "Records dealt with, by outcome.", &["topic", "outcome"])?,
            rows: counters("rows_written_total", "Rows written, by table.", &["table"])?,
            dead_letters: counters("dead_letters_total", "Records sent to the dead-letter topic.", &["reason"])?,
            song_lookups: counters("song_lookups_total", "Plays looked up in the catalogue when stored.", &["result"])?,
            freshness: histogram(
                "freshness_seconds",
                "From the sending of a batch's oldest record until the batch is stored.",
                Ok(FRESHNESS_BUCKETS.into()),
            )?,
            batch_size: histogram("batch_records", "Records in a batch.", exponential_buckets(1.0, 4.0, 11))?,
            write_time: histogram("write_seconds", "Time to store a batch.", exponential_buckets(0.001, 2.0, 16))?,
            last_write: register(registry, Gauge::with_opts(last_write))?,
            all_dead_letters: counter("dead_letter_topic_records_total", "Dead letters added by any program.")?,
            retries: counter("retries_total", "Failures that were followed by another try.")?,
            rebalances: counter("rebalances_total", "Assignments received from the consumer group.")?,
            lag: LagGauges {
                near_expiry: gauge(
                    "records_near_expiry",
                    "Records not yet stored that have used half of their retention.",
                )?,
                kafka_up: gauge("kafka_up", "1 if Kafka answered the latest look at the topics.")?,
                assigned_partitions: gauge("assigned_partitions", "Partitions that this process reads.")?,
                lag: profile.kinds().into_iter().map(|it| (it, lag.with_label_values(&[topic_label(it)]))).collect(),
            },
            store_up: gauge("store_up", "1 if the store is taking writes, or answering while there are none.")?,
            retention_gap: gauge("retention_gap", "1 while the store needs records that Kafka no longer has.")?,
            unfinished_removals: gauge("unfinished_removals", "Removals that the store has yet to finish.")?,
            removed_plays: gauge("removed_plays", "Stored plays that removals have taken out of the store.")?,
            awaited: Mutex::new(Some(format!("{} to start", profile.name))),
        };
        for kind in profile.kinds() {
            metrics.records(kind, "stored");
            metrics.records(kind, "dead_letter");
        }
        metrics.records(Kind::Event, "not_a_play");
        metrics.records(Kind::Event, "removed");
        profile.tables.iter().for_each(|table| _ = metrics.rows.with_label_values(&[table.name]));
        Reason::ALL.iter().for_each(|reason| _ = metrics.dead_letters.with_label_values(&[reason.name()]));
        if profile.needs() == Needs::Link {
            ["matched", "unmatched"].iter().for_each(|result| _ = metrics.song_lookups.with_label_values(&[result]));
        }
        Ok(metrics)
    }

    fn records(&self, kind: Kind, outcome: &str) -> IntCounter {
        self.records.with_label_values(&[topic_label(kind), outcome])
    }

    pub fn stored(&self, tally: &Tally, written: &Written, took: Duration) {
        let outcomes = [
            (Kind::Event, "stored", tally.plays),
            (Kind::Song, "stored", tally.songs),
            (Kind::Event, "not_a_play", tally.not_plays),
            (Kind::Event, "removed", tally.removed),
        ];
        for (kind, outcome, count) in outcomes.into_iter().filter(|&(.., count)| count > 0) {
            self.records(kind, outcome).inc_by(count);
        }
        for &(kind, reason) in &tally.dead_letters {
            self.records(kind, "dead_letter").inc();
            self.dead_letters.with_label_values(&[reason.name()]).inc();
        }
        self.count_rows(written);
        if written.matched + written.unmatched > 0 {
            self.song_lookups.with_label_values(&["matched"]).inc_by(written.matched);
            self.song_lookups.with_label_values(&["unmatched"]).inc_by(written.unmatched);
        }
        let now = jiff::Timestamp::now().as_duration().as_secs_f64();
        if let Some(sent_ms) = tally.first_sent_ms {
            self.freshness.observe((now - sent_ms as f64 / 1000.0).max(0.0));
        }
        self.batch_size.observe(tally.records() as f64);
        self.write_time.observe(took.as_secs_f64());
        self.last_write.set(now);
    }

    pub fn measure_removals(&self, stored: &Progress, removals: &Removals) {
        self.unfinished_removals.set(stored.unfinished(removals).len() as i64);
        self.removed_plays.set(stored.removals.iter().map(|carried| carried.plays as i64).sum());
    }

    pub fn count_rows(&self, written: &Written) {
        for (table, count) in &written.rows {
            self.rows.with_label_values(&[table.name]).inc_by(*count);
        }
    }

    pub fn has_dead_letters(&self) -> bool {
        Reason::ALL.iter().any(|reason| self.dead_letters.with_label_values(&[reason.name()]).get() > 0)
    }

    pub fn set_awaited(&self, awaited: Option<String>) {
        *self.awaited.lock().expect("no holder panics") = awaited;
    }

    pub fn awaited(&self) -> Option<String> {
        self.awaited.lock().expect("no holder panics").clone()
    }
}
