//! Lakes of format 1 as a killed or frozen consumer left them.

use std::time::Duration;

use serde_json::json;
use sparkify_schemas::tables::{SONGPLAYS, STAGING_EVENTS, USERS};

use super::rig::{DAY_MS, Rig, SENT_MS, START_MS, events, play};
use crate::store::lake::delta::encode;
use crate::store::lake::tables::ALL;

const ANNOUNCED: &str = "songplays/date=2018-11-01/part-00001.parquet";

/// Puts the rows of all the records in the old places, with the position at `next_offset`.
fn make_format_1(rig: &Rig, next_offset: i64) {
    let session = rig.catch_up();
    for table in session.tables.0.iter().take(ALL.len() - 1) {
        let folder = rig.root().join(table.layout.name);
        std::fs::create_dir(&folder).unwrap();
        std::fs::write(folder.join("_table"), "").unwrap();
        for (number, rows) in table.read(&table.files, &table.layout.names()).enumerate() {
            std::fs::write(folder.join(format!("part-{number:05}.parquet")), encode(&rows.unwrap()).unwrap()).unwrap();
        }
    }
    std::fs::remove_dir_all(rig.root().join("delta")).unwrap();
    let position = json!({"topic": "events", "topic_id": "e", "partition": 0, "next_offset": next_offset});
    let state = json!({"about": "", "schema_version": 1, "positions": [position], "announced": [[ANNOUNCED, null]]});
    std::fs::write(rig.root().join("_state.json"), state.to_string()).unwrap();
}

#[test]
fn rows_ahead_of_the_old_position_stand_once_whether_or_not_kafka_still_has_their_records() {
    for trimmed in [0, 3] {
        let mut rig = Rig::new();
        rig.send(events(0), (0..5).map(|ms| play(1, START_MS + ms, 0, "free")));
        make_format_1(&rig, if trimmed == 0 { 2 } else { 3 });
        rig.trimmed.insert(events(0), trimmed);
        rig.catch_up();
        assert_eq!(rig.rows(STAGING_EVENTS, &["kafka_offset"]), [0, 1, 2, 3, 4].map(|offset| json!([offset])));
        assert_eq!(rig.rows(SONGPLAYS, &["level"]).len(), 5);
        assert_eq!(rig.read_archive(&events(0), 0..5).unwrap(), rig.sent(&events(0)));
    }
}

#[test]
fn a_deleted_topics_rows_are_archived_though_its_position_was_rewound() {
    let mut rig = Rig::new();
    rig.send(events(0), (0..5).map(|ms| play(1, START_MS + ms, 0, "free")));
    make_format_1(&rig, 0);
    let sent = rig.sent(&events(0));
    rig.records.clear();
    rig.prepare();
    assert_eq!(rig.read_archive(&events(0), 0..5).unwrap(), sent);
}

#[test]
fn a_user_from_a_wrong_clock_gives_way_to_the_next_play_whether_or_not_kafka_still_has_the_record() {
    for trimmed in [0, 2] {
        let mut rig = Rig::new();
        rig.send(events(0), [play(1, START_MS + 75 * 365 * DAY_MS, 0, "wrong"), play(2, START_MS + 1, 0, "right")]);
        make_format_1(&rig, 2);
        rig.trimmed.insert(events(0), trimmed);
        rig.catch_up();
        rig.send(events(0), [play(1, SENT_MS + 1000, 0, "right"), play(2, START_MS, 0, "older")]);
        rig.catch_up();
        assert_eq!(rig.rows(USERS, &["level"]), [json!(["right"]), json!(["right"])]);
    }
}

#[test]
fn a_put_that_an_old_consumer_had_announced_is_blocked_on_disk_and_else_deleted() {
    let mut rig = Rig::new();
    rig.send(events(0), [play(1, START_MS, 0, "free")]);
    make_format_1(&rig, 1);
    let mut session = rig.catch_up();
    assert!(rig.root().join("_drafts").is_file() && !rig.root().join("songplays").exists());

    let late = rig.root().join(ANNOUNCED);
    std::fs::create_dir_all(late.parent().unwrap()).unwrap();
    std::fs::write(&late, "").unwrap();
    session.upkeep(true, Duration::MAX).unwrap();
    assert!(!late.exists());
}
