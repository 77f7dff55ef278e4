//! The producer's own metrics.

use std::sync::LazyLock;

use anyhow::{Context, Result};
use prometheus::{
    Gauge, IntCounter, IntCounterVec, IntGauge, register_gauge, register_int_counter, register_int_counter_vec,
    register_int_gauge,
};
use sparkify_schemas::Reason;
use tokio::net::TcpListener;
use tokio::runtime::Handle;

use crate::load::Load;

pub static METRICS: LazyLock<Metrics> = LazyLock::new(|| Metrics::register().expect("the names are valid and unique"));

pub struct Metrics {
    pub events: IntCounter,
    pub songs: IntCounter,
    pub dead_letters: IntCounter,
    pub forgotten: IntCounter,
    pub bytes: IntCounter,
    pub in_flight: IntGauge,
    pub kafka_up: IntGauge,
    pub event_time: Gauge,
    rejected: IntCounterVec,
    files: IntCounterVec,
}

impl Metrics {
    fn register() -> prometheus::Result<Metrics> {
        let acknowledged = register_int_counter_vec!(
            "sparkify_producer_acknowledged_records_total",
            "Records that Kafka has acknowledged.",
            &["kind"]
        )?;
        let rejected = register_int_counter_vec!(
            "sparkify_producer_rejected_lines_total",
            "Lines of input that are no valid event or song.",
            &["reason"]
        )?;
        for reason in Reason::ALL {
            rejected.with_label_values(&[reason.name()]);
        }
        Ok(Metrics {
            events: acknowledged.with_label_values(&["event"]),
            songs: acknowledged.with_label_values(&["song"]),
            dead_letters: acknowledged.with_label_values(&["dead_letter"]),
            forgotten: register_int_counter!(
                "sparkify_producer_forgotten_events_total",
                "Events that were not sent because their user is forgotten."
            )?,
            bytes: register_int_counter!(
                "sparkify_producer_acknowledged_bytes_total",
                "Size of the acknowledged values, before compression."
            )?,
            in_flight: register_int_gauge!(
                "sparkify_producer_in_flight_records",
                "Records that await Kafka's answer."
            )?,
            kafka_up: register_int_gauge!(
                "sparkify_producer_kafka_up",
                "1 once connected, and 0 while Kafka is silent."
            )?,
            event_time: register_gauge!(
                "sparkify_producer_last_event_timestamp_seconds",
                "Where the replay is: the time that the input gives for the event last acknowledged."
            )?,
            rejected,
            files: register_int_counter_vec!("sparkify_producer_files_total", "Files of input.", &["outcome"])?,
        })
    }

    pub fn count(&self, input: &Load) {
        for ((reason, _), count) in &input.survey.causes {
            self.rejected.with_label_values(&[reason.name()]).inc_by(*count);
        }
        let files = &input.files;
        for (outcome, count) in
            [("read", files.read), ("skipped", files.skipped.count), ("refused", files.refused.count)]
        {
            self.files.with_label_values(&[outcome]).inc_by(count);
        }
    }
}

pub fn serve(address: &str, needs_kafka: bool) -> Result<()> {
    LazyLock::force(&METRICS);
    let listener = Handle::current().block_on(TcpListener::bind(address));
    let awaited = move || (needs_kafka && METRICS.kafka_up.get() == 0).then(|| "Kafka".into());
    let listener = listener.with_context(|| format!("cannot listen on {address}; choose another with --listen"))?;
    Ok(sparkify_runtime::serve(listener, awaited)?)
}
