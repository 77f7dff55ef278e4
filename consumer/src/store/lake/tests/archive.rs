//! The archive's holes, truncations and damage.

use std::collections::BTreeSet;
use std::time::Duration;

use serde_json::json;
use sparkify_schemas::tables::{ARCHIVE, SONGPLAYS, STAGING_EVENTS, USERS};

use super::rig::{Rig, START_MS, events, play, song, songs};
use crate::store::batch::Batch;
use crate::store::lake::delta::{Damaged, encode};
use crate::store::lake::frame::Frame;
use crate::store::lake::session::Session;
use crate::store::position::{Advance, Cause, Gap, Position, Source};

fn with_plays(count: i64) -> Rig {
    let mut rig = Rig::new();
    rig.send(events(0), (0..count).map(|ms| play(1, START_MS + ms, 0, "free")));
    rig
}

fn accept(session: &mut Session, gap: Gap, next_offset: i64) {
    let mut to = session.progress().positions.remove(&events(0)).unwrap_or_default();
    let from = to.next_offset;
    to.accepted.push(gap);
    session
        .write(Batch::default(), &[Advance { source: events(0), from, to: Position { next_offset, ..to } }])
        .unwrap();
}

#[test]
fn an_accepted_gap_is_a_hole() {
    let rig = with_plays(10);
    let mut session = rig.prepare();
    rig.write(&mut session, || 3).unwrap();
    accept(&mut session, Gap { cause: Cause::Trimmed, offsets: 3..7 }, 7);
    rig.catch_up();

    let partition = &rig.archive().partitions().to_vec()[0];
    assert!(partition.end == 10 && partition.holes.iter().eq([&(3..7)]));
    let offsets = rig.read_archive(&events(0), 1..9).unwrap().into_iter().map(|(offset, _)| offset);
    assert!(offsets.eq([1, 2, 7, 8]));
}

#[test]
fn a_lost_tail_sets_the_partitions_records_aside_once_though_the_first_try_is_killed() {
    let mut rig = with_plays(5);
    rig.send(events(1), [play(2, START_MS, 0, "free")]);
    let (mut session, earlier) = (rig.catch_up(), rig.sent(&events(0)));
    let (before, gap) = (session.tables.latest_versions(), Gap { cause: Cause::LostTail, offsets: 0..5 });
    accept(&mut session, gap.clone(), 0);
    [SONGPLAYS, USERS].iter().for_each(|table| rig.undo_commits(table, before[table.name]));
    let mut session = rig.prepare();
    assert_eq!(session.progress().positions[&events(0)], Position { next_offset: 5, ..Position::default() });
    accept(&mut session, gap, 0);

    rig.records.insert(events(0), vec![play(1, START_MS, 0, "paid"), play(3, START_MS, 0, "free")]);
    let aside = Source { topic_id: "e before truncation 1".into(), ..events(0) };
    assert_eq!(rig.catch_up().progress().positions[&aside].next_offset, 5);
    let partitions: Vec<_> = rig.archive().partitions().iter().map(|it| (it.source.clone(), it.generation)).collect();
    assert_eq!(partitions, [(events(0), 1), (events(1), 1), (aside.clone(), 0)]);
    assert_eq!(rig.read_archive(&aside, 0..5).unwrap(), earlier);
    assert_eq!(rig.read_archive(&events(0), 0..5).unwrap(), rig.sent(&events(0)));
    let ids = rig.rows(STAGING_EVENTS, &["kafka_topic_id"]);
    assert_eq!((ids.len(), ids.iter().filter(|id| id[0] == "e").count()), (8, 3));
    assert_eq!(rig.rows(SONGPLAYS, &["level"]).len(), 7);
}

#[test]
fn what_kafka_has_dropped_is_made_from_staging_and_the_rest_is_read_again() {
    let mut rig = with_plays(3);
    rig.send(events(0), [json!("a dead letter"), play(1, START_MS, 0, "paid")]);
    rig.send(events(0), vec![json!("too many to be told from a loss"); 11]);
    rig.send(events(0), [play(2, START_MS, 0, "paid"), play(3, START_MS, 0, "paid")]);
    rig.send(songs(), [song(1, 1, 1)]);
    rig.catch_up();
    std::fs::remove_dir_all(rig.path(ARCHIVE)).unwrap();
    let of_deleted_topic = rig.sent(&songs());
    rig.records.remove(&songs());
    rig.trimmed.insert(events(0), 17);

    assert_eq!(rig.prepare().progress().positions[&events(0)].next_offset, 17);
    rig.catch_up();
    let valid: Vec<_> = rig.sent(&events(0)).into_iter().filter(|(_, record)| record.is_object()).collect();
    assert_eq!(rig.read_archive(&events(0), 0..18).unwrap(), valid);
    assert_eq!(rig.read_archive(&songs(), 0..1).unwrap(), of_deleted_topic);
    assert!(rig.archive().partitions().iter().flat_map(|it| &it.holes).eq([&(5..16)]));
    assert_eq!(rig.rows(ARCHIVE, &["key"]).iter().filter(|key| key[0] == "key").count(), 1);
}

/// Two files: offsets 0 to 2, and 3 to 5. Gives the rows of the first.
fn with_two_files() -> (Rig, Session, Frame) {
    let rig = with_plays(6);
    let mut session = rig.prepare();
    while rig.write(&mut session, || 3).unwrap() {}
    let archive = &session.tables[ARCHIVE];
    let first = archive.read(&archive.files, &ARCHIVE.names()).next().unwrap().unwrap();
    (rig, session, first)
}

fn mend(rig: &Rig, put: Frame, damaged: &BTreeSet<String>) {
    let mut session = rig.prepare();
    let positions = session.progress().positions;
    session.mend(put, Frame::empty(ARCHIVE), &positions, damaged).unwrap();
}

fn is_damaged(rig: &Rig) -> bool {
    rig.read_archive(&events(0), 0..6).is_err_and(|error| error.is::<Damaged>())
}

#[test]
fn a_flipped_bit_or_a_missing_file_is_an_error_until_every_row_is_put_back() {
    let (rig, session, first) = with_two_files();
    let file = &session.tables[ARCHIVE].files[0];
    let path = rig.path(ARCHIVE).join(file.name());
    let mut content = std::fs::read(&path).unwrap();
    content[40] ^= 1;
    std::fs::write(&path, content).unwrap();
    assert!(is_damaged(&rig));
    std::fs::remove_file(path).unwrap();
    assert!(is_damaged(&rig));
    assert_eq!(rig.read_archive(&events(0), 3..6).unwrap().len(), 3, "only the files that are needed are read");

    let damaged = BTreeSet::from([session.tables[ARCHIVE].path_of(file)]);
    mend(&rig, first.take(&[0, 2]), &damaged);
    assert!(is_damaged(&rig));
    mend(&rig, first.take(&[1]), &damaged);
    assert_eq!(rig.read_archive(&events(0), 0..6).unwrap(), rig.sent(&events(0)));
}

#[test]
fn another_programs_commit_is_an_error_unless_the_rows_are_all_there() {
    let (rig, session, first) = with_two_files();
    let archive = &session.tables[ARCHIVE];
    let commit = |version: u64, action| {
        std::fs::write(rig.path(ARCHIVE).join(format!("_delta_log/{version:020}.json")), format!("{action}\n"))
            .unwrap();
    };
    commit(archive.version() + 1, json!({"remove": {"path": archive.files[0].path, "dataChange": true}}));
    rig.prepare().upkeep(true, Duration::MAX).unwrap();
    assert!(is_damaged(&rig));

    let content = encode(&first).unwrap();
    std::fs::write(rig.path(ARCHIVE).join("theirs.parquet"), &content).unwrap();
    let theirs = json!({
        "path": "theirs.parquet", "partitionValues": {}, "size": content.len(), "modificationTime": 0, "dataChange": true,
    });
    commit(archive.version() + 2, json!({ "add": theirs }));
    assert!(is_damaged(&rig));
    rig.prepare().upkeep(true, Duration::MAX).unwrap();
    assert_eq!(rig.read_archive(&events(0), 0..6).unwrap(), rig.sent(&events(0)));
}

#[test]
fn a_read_outlasts_the_compaction_and_vacuum_of_its_files() {
    let rig = with_plays(10);
    let mut session = rig.prepare();
    while rig.write(&mut session, || 1).unwrap() {}
    let mut reader = rig.archive().read(vec![(events(0), 0..10)]);
    let mut offsets = vec![reader.next().unwrap().unwrap().1.offset];
    session.upkeep(true, Duration::ZERO).unwrap();
    assert_eq!(session.tables[ARCHIVE].files.len(), 1);
    while let Some((_, message)) = reader.next().unwrap() {
        offsets.push(message.offset);
    }
    assert!(offsets.into_iter().eq(0..10));
}
