//! What is particular to Cassandra in removals: its TTLs, and writes that it cannot refuse.

use jiff::Timestamp;
use serde_json::{Value, json};
use sparkify_tests::records::{keyed, play, with};
use sparkify_tests::{Cassandra, Model, Pipeline, Record, Table};

use crate::listeners::{DAY_MS, assert_stores, run, titled};

fn now_ms() -> i64 {
    Timestamp::now().as_millisecond()
}

fn aged(item: i64, days: i64, song: &str) -> Value {
    let noon = now_ms() / DAY_MS * DAY_MS + DAY_MS / 2;
    with(titled(play(1, days, item), song, "Name"), json!({"ts": noon - days * DAY_MS}))
}

/// The whole days that each row has left, in order.
fn days_left(cassandra: &Cassandra, table: &str, column: &str) -> Vec<Option<i64>> {
    let rows = cassandra.query(&format!("SELECT TTL({column}) FROM {{ns}}.{table}"));
    let midnight_s = (now_ms() / DAY_MS + 1) * 86_400;
    let days = |ttl: i64| (now_ms() / 1000 + ttl - midnight_s + 43_200) / 86_400;
    let mut left: Vec<_> = rows.iter().map(|row| row[0].as_i64().map(days)).collect();
    left.sort();
    left
}

#[test]
fn ttls_count_from_event_time_and_follow_each_change_of_retention() {
    let pipeline = Pipeline::new();
    let retain = |keep: &str| drop(run(&pipeline, &["retain", &format!("cassandra={keep}"), "--yes"]).expect_status(0));
    let cassandra = pipeline.cassandra();
    let assert_left = |events: &[Value], plays: &[Option<i64>], listeners: &[Option<i64>]| {
        assert_stores(&pipeline, &Model::new(events, &[]));
        assert_eq!(days_left(&cassandra, "session_library", "length"), plays);
        assert_eq!(days_left(&cassandra, "user_session_library", "song"), plays);
        assert_eq!(days_left(&cassandra, "song_listeners", "lastname"), listeners);
    };
    let events = [aged(0, 50, "Old"), aged(1, 20, "Twice"), aged(2, 5, "Twice")];
    pipeline.send_events(&events);
    assert_left(&events, &[None; 3], &[None; 2]);

    retain("30days");
    assert_left(&events[1..], &[Some(10), Some(25)], &[Some(25)]);
    // Neither a replay, whose latest record is of the older play, nor a repair changes any row's end.
    pipeline.send_events(&events[..2]);
    assert_left(&events[1..], &[Some(10), Some(25)], &[Some(25)]);
    cassandra.execute("DELETE FROM {ns}.song_listeners WHERE song = 'Twice'");
    cassandra.execute("DELETE FROM {ns}.user_session_library WHERE userid = 1 AND sessionid = 5");
    run(&pipeline, &["verify", "--repair"]).expect_status(0);
    assert_left(&events[1..], &[Some(10), Some(25)], &[Some(25)]);

    retain("100days");
    run(&pipeline, &["--until-caught-up"]).expect_status(0);
    assert_eq!(days_left(&cassandra, "song_listeners", "lastname"), [Some(95)]);
    run(&pipeline, &["rebuild", "--yes"]).expect_status(0);
    assert_left(&events, &[Some(50), Some(80), Some(95)], &[Some(50), Some(95)]);
    // The server refuses such a TTL.
    retain("30years");
    assert_left(&events, &[None; 3], &[None; 2]);
}

#[test]
fn a_late_write_of_a_removed_play_loses_and_later_records_win() {
    let pipeline = Pipeline::new();
    let kept = [titled(play(2, 1, 0), "Late", "Kept"), play(3, 1, 0)];
    pipeline.send_events(&kept);
    pipeline.send_events(&[play(1, 1, 0), titled(play(2, 30, 1), "Retracted", "Name")]);
    run(&pipeline, &["--until-caught-up"]).expect_status(0);

    // A frozen member holds these two. No other has read them by the time of the removals.
    let (held, sent_ms) = ([play(1, 2, 0), play(2, 30, 0)].map(|play| titled(play, "Late", "Held")), now_ms());
    pipeline.send("events", held.iter().map(|play| Record { timestamp_ms: sent_ms, ..keyed(play, "userId") }));
    run(&pipeline, &["forget", "--user", "1", "--yes"]).expect_status(0);
    run(&pipeline, &["retract", "--from", "2018-11-02", "--to", "2018-11-03", "--yes"]).expect_status(0);
    let mut model = Model::new(&kept, &[]);
    assert_stores(&pipeline, &model);

    let (cassandra, late) = (pipeline.cassandra(), Model::new(&held, &[]));
    for &table in sparkify_tests::Store::Cassandra.tables() {
        for row in late.rows(table) {
            let values = row.to_string().replace('"', "'").replace(['[', ']'], "");
            let (name, columns, stamp) = (table.name(), table.columns(), sent_ms * 1000);
            cassandra.execute(&format!("INSERT INTO {{ns}}.{name} ({columns}) VALUES ({values}) USING TIMESTAMP {stamp}"));
        }
    }
    assert_stores(&pipeline, &model);
    assert!(cassandra.query("SELECT kind FROM {ns}.user_notes WHERE userid = 1").is_empty());

    run(&pipeline, &["forget", "--lift", "--user", "1", "--yes"]).expect_status(0);
    pipeline.send_events(&held);
    model.add_events(&held);
    assert_stores(&pipeline, &model);
    assert_eq!(pipeline.rows(Table::UserSessionLibrary).len(), 4);
}
