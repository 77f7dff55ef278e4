//! The metrics that only the lake has.

use std::sync::LazyLock;

use prometheus::core::Collector;
use prometheus::{IntCounter, IntCounterVec, IntGaugeVec, Opts};

use super::tables::Tables;

const TASKS: [&str; 5] = ["relink", "purge", "compaction", "checkpoint", "vacuum"];

struct Metrics {
    files: IntGaugeVec,
    bytes: IntGaugeVec,
    upkeep: IntCounterVec,
    damage: IntCounter,
}

static METRICS: LazyLock<Metrics> = LazyLock::new(|| {
    let opts = |name, help| Opts::new(name, help).namespace("sparkify").subsystem("lake").const_label("sink", "lake");
    let metrics = Metrics {
        files: register(IntGaugeVec::new(opts("files", "Live files, by table."), &["table"])),
        bytes: register(IntGaugeVec::new(opts("bytes", "The size of the live files, by table."), &["table"])),
        upkeep: register(IntCounterVec::new(opts("upkeep_total", "Steps of upkeep, by task."), &["task"])),
        damage: register(IntCounter::with_opts(opts("damage_total", "Times that upkeep met a damaged table."))),
    };
    TASKS.iter().for_each(|task| _ = metrics.upkeep.with_label_values(&[task]));
    metrics
});

fn register<C: Collector + Clone + 'static>(collector: prometheus::Result<C>) -> C {
    let collector = collector.expect("the names are valid");
    prometheus::register(Box::new(collector.clone())).expect("it is registered once");
    collector
}

pub fn set_sizes(tables: &Tables) {
    for table in &tables.0 {
        let bytes: u64 = table.files.iter().map(|file| file.size).sum();
        METRICS.files.with_label_values(&[table.layout.name]).set(table.files.len() as i64);
        METRICS.bytes.with_label_values(&[table.layout.name]).set(bytes as i64);
    }
}

pub fn count_upkeep(task: &str) {
    METRICS.upkeep.with_label_values(&[task]).inc();
}

pub fn count_damage() {
    METRICS.damage.inc();
}
