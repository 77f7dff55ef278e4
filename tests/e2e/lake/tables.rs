//! What the tables hold.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use sparkify_tests::records::{START_MS, jumble, play, song, with};
use sparkify_tests::{Model, Pipeline, Record, Running, Store, wait_until};

use super::{catch_up, consumer, on_disk, on_s3, send, table_names};

const DAY_MS: i64 = 86_400_000;

fn each_row_stands_once(pipeline: &Pipeline) {
    let (mut model, lake) = (Model::default(), pipeline.lake());
    let mut contents = BTreeMap::<String, Vec<u8>>::new();
    let mut store = |events: &[Value], songs: &[Value]| {
        send(pipeline, &mut model, events, songs);
        catch_up(pipeline);
        pipeline.assert_store_matches(Store::Lake, &model);
        for (name, content) in &contents {
            assert!(lake.get(name) == *content, "{name} has changed");
        }
        // Delta defines `_last_checkpoint` as a hint that is overwritten.
        let files = lake.files("delta").into_iter().filter(|name| !name.ends_with("/_last_checkpoint"));
        contents = files.map(|name| (name.clone(), lake.get(&name))).collect();
    };
    let events = jumble(1, 1000, 20);
    store(&events, &(0..10).map(song).collect::<Vec<_>>());
    // A second replay, corrections, and older logs.
    let older =
        (1..=5).map(|days| with(play(days, 1, 15), json!({"ts": START_MS - days * 400 * DAY_MS, "level": "old"})));
    store(&events.into_iter().chain(jumble(2, 1000, 20)).chain(older).collect::<Vec<_>>(), &[]);
    // Late songs, one that no longer matches, one with a lower id, and an artist who loses their only song.
    let replaced = [
        with(song(1), json!({"title": "Another"})),
        with(song(2), json!({"song_id": "S0"})),
        with(song(9), json!({"artist_id": "AR000000"})),
    ];
    store(&[], &(12..20).map(song).chain(replaced).collect::<Vec<_>>());

    let records = "SELECT count(*), count(DISTINCT (kafka_partition, kafka_offset)) FROM {staging_events}";
    assert_eq!(lake.query(records), [json!([3005, 3005])]);
    assert!(consumer(pipeline, &["verify"]).succeed().stdout.contains("lake: right\n"));
    for table in table_names() {
        assert_eq!(lake.table(table).protocol, (1, 2), "Athena and Trino must accept {table}");
    }
}

#[test]
fn on_disk_each_row_stands_once_and_no_file_changes_after_replays_corrections_older_logs_and_late_songs() {
    each_row_stands_once(&on_disk());
}

#[test]
fn on_s3_each_row_stands_once_and_no_file_changes_after_replays_corrections_older_logs_and_late_songs() {
    each_row_stands_once(&on_s3());
}

#[test]
fn staging_and_the_archive_keep_every_valid_record_with_its_place() {
    let pipeline = on_disk();
    let visit = json!({"ts": START_MS + DAY_MS, "page": "Home", "auth": "Logged Out", "userId": "", "status": "odd"});
    let spaced = format!(" {:#}\n", with(play(7, 1, 0), json!({"device": "Ünlisted"})));
    let events = [play(7, 1, 0).to_string(), spaced, "not json".into(), visit.to_string()];
    let keyed = |text: String| Record { key: Some(b"any key".into()), ..Record::unkeyed(text) };
    pipeline.send("events", events.map(|event| keyed(event).in_partition(2)));
    let unknown_year = with(song(0), json!({"year": 0, "artist_location": ""}));
    pipeline.send("songs", [Record::unkeyed(unknown_year.to_string()).in_partition(1)]);
    // Without --sink, the lake is filled beside the databases.
    pipeline.catch_up();

    let lake = pipeline.lake();
    let places = "SELECT kafka_partition, kafka_offset, page, userId, status FROM {staging_events} ORDER BY 2";
    let played = |offset| json!([2, offset, "NextSong", 7, 200]);
    assert_eq!(lake.query(places), [played(0), played(1), json!([2, 3, "Home", null, null])]);
    let as_sent = |table: &str, time: &str| {
        let columns = format!("SELECT COLUMNS(lambda name: name NOT LIKE 'kafka%') FROM {{{table}}}");
        let first =
            format!("SELECT to_json(it) FROM (SELECT * {time} FROM ({columns} ORDER BY kafka_offset LIMIT 1)) it");
        serde_json::from_str::<Value>(lake.query(&first)[0][0].as_str().unwrap()).unwrap()
    };
    assert_eq!(as_sent("staging_events", "REPLACE (epoch_ms(ts) AS ts)"), with(play(7, 1, 0), json!({"userId": 7})));
    assert_eq!(as_sent("staging_songs", ""), unknown_year);

    let mut in_kafka = Vec::new();
    for topic in ["events", "songs"].map(|topic| pipeline.name(topic)) {
        for Record { key, value, partition, offset, timestamp_ms, .. } in pipeline.kafka().read(&topic) {
            let [key, value] = [key, value].map(|bytes| bytes.map(|bytes| String::from_utf8(bytes).unwrap()));
            in_kafka.push(json!([topic, partition, offset, timestamp_ms, key, value]));
        }
    }
    in_kafka.retain(|record| record[5] != "not json");
    let archived = "SELECT topic, partition, \"offset\", kafka_time, key, value FROM {archive} ORDER BY ALL";
    assert_eq!(lake.query(archived), in_kafka);
    let topic_ids =
        "SELECT kafka_topic_id FROM {staging_events} UNION SELECT kafka_topic_id FROM {staging_songs} ORDER BY 1";
    assert_eq!(lake.query("SELECT DISTINCT topic_id FROM {archive} ORDER BY 1"), lake.query(topic_ids));

    let ids = pipeline.postgres().query("SELECT songplay_id::text FROM {ns}.songplays");
    assert_eq!(lake.query("SELECT songplay_id FROM {songplays}"), ids);
    // Redshift's COPY is known to take Snappy.
    let files = format!("parquet_metadata('{}/delta/*/*.parquet')", lake.url);
    let compression = format!("SELECT DISTINCT compression FROM {files} WHERE file_name NOT LIKE '%/archive/%'");
    assert_eq!(lake.query(&compression), [json!(["SNAPPY"])]);
}

#[test]
fn very_wide_rows_are_stored_and_corrected() {
    let pipeline = on_disk();
    let wide = |item| with(play(1, 1, item), json!({"userAgent": "x".repeat(500_000)}));
    for events in [(0..45).map(wide).collect(), vec![play(2, 1, 5), wide(4), play(1, 1, 3)]] {
        pipeline.send_events(&events);
        catch_up(&pipeline);
    }
    let rows = "SELECT count(*), count(*) FILTER (length(user_agent) = 500000) FROM {songplays}";
    assert_eq!(pipeline.lake().query(rows), [json!([46, 44])]);
    consumer(&pipeline, &["verify"]).succeed();
}

#[test]
fn a_trickle_and_its_late_song_arrive_and_are_counted_while_the_consumer_runs() {
    let pipeline = on_disk();
    let mut running = consumer(&pipeline, &[]).spawn();
    let plays: Vec<_> = (0..4).map(|item| play(1, 1, item)).collect();
    for count in 1..=plays.len() {
        pipeline.send_events(&plays[count - 1..count]);
        wait_until("the play", || running.metric("sparkify_records_total", &[]) == Some(count as f64));
    }
    pipeline.send_songs(&[song(2)]);
    pipeline.wait_for_store(Store::Lake, &Model::new(&plays, &[song(2)]));
    let written = |running: &mut Running, table| {
        running.metric("sparkify_rows_written_total", &[("sink", "lake"), ("table", table)])
    };
    assert_eq!(written(&mut running, "staging_events"), Some(4.0));
    wait_until("the relinked play to be counted", || written(&mut running, "songplays") == Some(5.0));
    running.stop();
}
