//! What reaches Kafka, and what is said when it does not.

use std::collections::BTreeSet;

use jiff::Timestamp;
use rustix::process::Signal;
use serde_json::json;
use sparkify_tests::records::{START_MS, jumble, keyed, lines, play, song, with};
use sparkify_tests::{Pipeline, Record, Running, Servers, wait_until};
use xtask::ports;
use xtask::scratch::Scratch;
use xtask::servers::{Options, kafka};

use super::{plays, table};

fn wait_for_acknowledged(running: &mut Running, events: f64) {
    let name = "sparkify_producer_acknowledged_records_total";
    wait_until("acknowledgements", || running.metric(name, &[("kind", "event")]).unwrap() >= events);
}

#[test]
fn events_are_keyed_as_java_would_and_ordered_in_each_partition() {
    let pipeline = Pipeline::new();
    let mut events = jumble(3, 2000, 10);
    pipeline.write("events.json", lines(&events));
    pipeline.write("songs.csv", table(&[song(1), song(2)]));
    let started = Timestamp::now().as_millisecond();
    let summary = pipeline.producer(&["--replay", "events.json"]).succeed().stdout;
    assert!(summary.contains("Sent 2,000 events and 0 songs") && summary.contains("no songs yet"), "{summary}");
    let summary = pipeline.producer(&["--replay", "songs.csv"]).succeed().stdout;
    assert!(summary.contains("Sent 0 events and 2 songs") && !summary.contains("no songs yet"), "{summary}");

    let (kafka, reference) = (pipeline.kafka(), pipeline.name("reference"));
    events.sort_by_key(|event| event["ts"].as_i64());
    kafka.create_topic(&reference, 6, &[]);
    kafka.send(&reference, events.iter().map(|event| keyed(event, "userId")));
    let sent = kafka.read(&pipeline.name("events"));
    let essence = |record: &Record| (record.partition, record.key.clone(), record.value.clone());
    assert!(sent.iter().map(essence).eq(kafka.read(&reference).iter().map(essence)));
    assert!(sent.iter().all(|record| record.timestamp_ms >= started));
    kafka.delete_topics(&[reference]);

    let keys: BTreeSet<_> = kafka.read(&pipeline.name("songs")).into_iter().flat_map(|song| song.key).collect();
    assert_eq!(keys, [b"SO000001".to_vec(), b"SO000002".to_vec()].into());
}

#[test]
fn a_bad_line_is_one_dead_letter_however_often_it_is_replayed() {
    let pipeline = Pipeline::new();
    let long = with(play(1, 1, 1), json!({"song": "x".repeat(2_000_000)})).to_string();
    let path = pipeline.write("logs/a.json", format!("{}oops\noops\n{long}\n", lines(&plays())));
    pipeline.write("logs/b.csv", "song_id,artist_id,title,artist_name,duration\nSO1,AR1,,,\nSO2,,,,\n");
    pipeline.producer(&["--replay", "logs"]).finish().expect_status(3);
    let letters = pipeline.kafka().read(&pipeline.name("dead-letters"));
    let of = |source: &str| letters.iter().find(|letter| letter.headers["source"] == source).expect(source);
    let described = |source| {
        let letter = of(source);
        (letter.headers["kind"].as_str(), letter.headers["reason"].as_str(), letter.value.as_deref().unwrap())
    };
    assert_eq!(described("logs/a.json:7"), ("event", "malformed", &b"oops"[..]));
    assert_eq!(described("logs/b.csv:3"), ("song", "missing_field", &b"SO2,,,,"[..]));
    assert!(described("logs/a.json:9") == ("event", "too_large", &long.as_bytes()[..990_000]));
    assert_eq!(of("logs/a.json:9").headers["size"], long.len().to_string());
    assert_eq!(pipeline.kafka().read(&pipeline.name("events")).len(), plays().len());

    pipeline.producer(&["--replay"]).arg(path).finish().expect_status(3);
    let letters = pipeline.kafka().read(&pipeline.name("dead-letters"));
    assert_eq!((letters.len(), letters.iter().map(|letter| &letter.key).collect::<BTreeSet<_>>().len()), (7, 4));
}

#[test]
fn a_refused_file_leaves_kafka_untouched() {
    let pipeline = Pipeline::new();
    pipeline.write("a.json", lines(&plays()));
    pipeline.write("z.json", "<html></html>");
    pipeline.producer(&["--replay", "."]).finish().expect_status(1).expect_stderr("z.json");
    assert!(pipeline.kafka().replicas(&pipeline.name("events")).is_empty());
}

#[test]
fn a_record_that_the_topic_refuses_is_not_counted_as_sent() {
    let pipeline = Pipeline::new();
    pipeline.kafka().create_topic(&pipeline.name("events"), 1, &[("max.message.bytes", "100")]);
    pipeline.write("a.json", lines(&plays()[..1]));
    let finished = pipeline.producer(&["--replay", "a.json"]).finish().expect_status(1);
    let finished = finished.expect_stderr("did not acknowledge").expect_stderr("--from 2018-11-01T01:00:00.007Z");
    assert!(finished.stdout.starts_with("Sent 0 events"), "{}", finished.stdout);
}

#[test]
fn a_broker_restart_is_ridden_out_and_a_lost_broker_is_told_with_where_to_resume() {
    let scratch = Scratch::new().unwrap();
    let broker = kafka::cluster(scratch.path(), &[ports::free().unwrap()], &Options::default()).unwrap().remove(0);
    let pipeline = Pipeline::on(Servers { kafka: broker.address().to_string(), ..Servers::shared() });
    let events: Vec<_> = (1..=3000).map(|n| with(play(n % 20, 1, n), json!({"ts": START_MS + n}))).collect();
    let expected: Vec<_> = (1..=3000).collect();
    pipeline.write("logs/a.json", lines(&events[..2000]));
    let replay = |namespace: &str, flags: &[&str]| {
        pipeline.producer(&["--replay", "logs", "--listen", "127.0.0.1:0", "--namespace", namespace]).args(flags)
    };
    let held = |topic| {
        let item = |record: &Record| record.json()["itemInSession"].as_i64().unwrap();
        let mut held: Vec<_> = pipeline.kafka().read(topic).iter().map(item).collect();
        held.sort();
        held
    };
    let finished = replay("early", &["--give-up-after", "1s"]).finish().expect_status(1);
    finished.expect_stderr("nothing was sent").expect_stderr(&broker.address().to_string());

    broker.start().unwrap();
    let mut patient = replay("patient", &["--rate", "500", "--follow"]).spawn();
    wait_for_acknowledged(&mut patient, 1.0);
    let mut stopped = replay("stopped", &["--rate", "20"]).spawn();
    wait_for_acknowledged(&mut stopped, 1.0);
    assert_eq!(patient.get("/readyz").0, 200);
    broker.process().stop().unwrap();
    pipeline.write("logs/b.json", lines(&events[2000..]));
    stopped.wait_for_log("waiting for Kafka");
    patient.wait_for_log("waiting for Kafka");
    wait_until("/readyz to fail", || patient.get("/readyz").0 == 503);
    stopped.signal(Signal::Term);
    let stopped = stopped.finish().expect_status(1).expect_stderr("--from");

    broker.start().unwrap();
    wait_for_acknowledged(&mut patient, 3000.0);
    assert!(patient.stop().stdout.starts_with("Sent 3,000 events"));
    assert_eq!(pipeline.kafka().ends("patient.events").iter().sum::<i64>(), 3000);
    assert_eq!(held("patient.events"), expected, "each event arrives once");

    let reported: usize = stopped.stdout.split(' ').nth(1).unwrap().replace(',', "").parse().unwrap();
    assert!((1..=held("stopped.events").len()).contains(&reported), "{}", stopped.stdout);
    replay("stopped", &["--from", stopped.stderr.split_whitespace().last().unwrap()]).succeed();
    let mut resumed = held("stopped.events");
    resumed.dedup();
    assert_eq!(resumed, expected, "the two runs together send every event");
}
