//! Forgetting, retraction and expiry, beside writes, kills and lost tables.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use bytes::Bytes;
use parquet::arrow::arrow_reader::ParquetRecordBatchReader;
use rand::prelude::*;
use serde_json::{Value as Json, json};
use sparkify_schemas::tables::{ARCHIVE, SONGPLAYS, SONGS, STAGING_EVENTS, TIME, USERS};
use sparkify_schemas::{Order, Period, Removal, Removals};

use super::rig::{DAY_MS, Rig, START_MS, events, play, song, songs, sorted};
use crate::store::contract::Moved;
use crate::store::lake::delta::{decode, vacuum};
use crate::store::lake::recorded::{self, Recorded};
use crate::store::lake::session::Session;
use crate::store::lake::tables::ALL;
use crate::store::lake::{admin, archive};
use crate::store::position::Expired;
use crate::store::removing::Next;

fn day(number: i64) -> i64 {
    START_MS + number * DAY_MS
}

fn retract(from: i64, to: i64) -> Order {
    Order::Retract { period: Period { from: Some(from), to: Some(to) } }
}

fn retain(keep: Option<&str>) -> Order {
    Order::Retain { store: "lake".into(), keep: keep.map(Into::into) }
}

/// Records the removal, and gives a session that knows of it.
fn issue(rig: &mut Rig, order: Order) -> Session {
    let mut list = rig.removals.list().to_vec();
    let ends = (0..2).map(|partition| rig.records.get(&events(partition)).map_or(0, |sent| sent.len() as i64));
    let cut = [("e".into(), ends.collect())].into();
    list.push(Removal { id: format!("removal {}", list.len()), issued_ms: list.len() as i64, order, cut });
    Recorded::read(&rig.objects).unwrap().add(&rig.objects, &list).unwrap();
    rig.removals = Removals::new(list).into();
    rig.prepare()
}

/// As little as a step may do. Says whether there was anything.
fn step(rig: &Rig, session: &mut Session) -> bool {
    !matches!(session.purge(rig.now_ms, Instant::now()).unwrap(), Next::Nothing)
}

fn finish(rig: &Rig, session: &mut Session) {
    assert!((0..1000).any(|_| !step(rig, session)), "the pass never ends");
    assert!(session.progress().removals.iter().all(|removal| removal.is_finished));
}

fn carry_out(rig: &mut Rig, order: Order) -> Session {
    let mut session = issue(rig, order);
    finish(rig, &mut session);
    session
}

/// Works out the tables from the events that `stay`, given each with its partition and offset.
fn assert_holds(rig: &Rig, stays: impl Fn(i32, i64, &Json) -> bool) {
    let mut all = Vec::new();
    for source in rig.records.keys().filter(|source| **source != songs()) {
        let mut left = rig.sent(source);
        left.retain(|(offset, event)| stays(source.partition, *offset, event));
        assert_eq!(rig.read_archive(source, 0..i64::MAX).unwrap(), left);
        all.extend(left);
    }
    assert_eq!(rig.rows(STAGING_EVENTS, &["kafka_offset"]), sorted(all.iter().map(|(offset, _)| json!([offset]))));
    let plays: BTreeMap<_, _> = all.iter().map(|(_, it)| ((it["ts"].as_i64(), it["userId"].as_i64()), it)).collect();
    let levels = plays.values().map(|play| json!([play["userId"], play["level"]]));
    assert_eq!(rig.rows(SONGPLAYS, &["user_id", "level"]), sorted(levels));
    let newest: BTreeMap<_, _> = plays.iter().map(|((_, user), play)| (user, &play["level"])).collect();
    assert_eq!(rig.rows(USERS, &["user_id", "level"]), sorted(newest.iter().map(|it| json!(it))));
    let mut times = rig.rows(SONGPLAYS, &["start_time"]);
    times.dedup();
    assert_eq!(rig.rows(TIME, &["start_time"]), times);

    let table = &rig.prepare().tables[ARCHIVE];
    let mut tallies = BTreeMap::new();
    for rows in table.read(&table.files, &ARCHIVE.names()) {
        archive::count(&mut tallies, &rows.unwrap(), &table.state.positions).unwrap();
    }
    assert!(tallies == table.state.contents.tallies && table.state.contents.holes.is_empty());
}

fn send_some(rig: &mut Rig, rng: &mut StdRng, may_send: impl Fn(i64, i64) -> bool) {
    for _ in 0..8 {
        let (user, ts) = (rng.random_range(0..12), day(rng.random_range(0..10)));
        let level = rng.random::<u16>().to_string();
        rig.send(events(user as i32 % 2), may_send(user, ts).then(|| play(user, ts, 0, &level)));
    }
}

#[test]
fn removals_among_writes_kills_lost_tables_and_rebuilds_leave_what_the_remaining_events_call_for() {
    for seed in 0..3 {
        let (mut rig, mut rng) = (Rig::new(), StdRng::seed_from_u64(seed));
        let (mut forgotten, mut retracted, mut horizon) = (BTreeSet::new(), BTreeSet::new(), i64::MIN);
        rig.now_ms = day(10);
        for round in 0..4 {
            send_some(&mut rig, &mut rng, |_, _| true);
            send_some(&mut rig, &mut rng, |_, _| true);
            rig.catch_up();
            let (user, from) = (rng.random_range(0..12), day(rng.random_range(5..9)));
            let period = from..from + 2 * DAY_MS;
            let order = match (seed + round) % 3 {
                0 => {
                    forgotten.insert(user);
                    Order::Forget { users: vec![user] }
                }
                1 => {
                    for source in rig.records.keys() {
                        let sent = rig.sent(source).into_iter();
                        let within = sent.filter(|(_, event)| period.contains(&event["ts"].as_i64().unwrap()));
                        retracted.extend(within.map(|(offset, _)| (source.partition, offset)));
                    }
                    retract(period.start, period.end)
                }
                _ => {
                    horizon = day(2 + round as i64);
                    retain(Some(&format!("{}days", 8 - round)))
                }
            };
            let mut session = issue(&mut rig, order);
            for _ in 0..6 {
                // The worker holds back the events of an unfinished removal.
                send_some(&mut rig, &mut rng, |_, ts| !period.contains(&ts));
                let before = session.tables.latest_versions();
                rig.write(&mut session, || rng.random_range(0..8)).unwrap();
                match rng.random_range(0..10) {
                    0..2 => {
                        ALL[..rng.random_range(1..4)].iter().for_each(|it| rig.undo_commits(it, before[it.name]));
                        session = rig.prepare();
                    }
                    2 => {
                        std::fs::remove_dir_all(rig.path(ALL.choose(&mut rng).unwrap())).unwrap();
                        session = rig.prepare();
                    }
                    3 if round == 3 => {
                        admin::clear(&rig.objects).unwrap();
                        session = rig.prepare();
                    }
                    4 => _ = session.upkeep(false, Duration::ZERO).unwrap(),
                    _ => {}
                }
                (0..3).for_each(|_| _ = step(&rig, &mut session));
            }
            finish(&rig, &mut session);
            rig.catch_up();
            assert_holds(&rig, |partition, offset, event| {
                !forgotten.contains(&event["userId"].as_i64().unwrap())
                    && !retracted.contains(&(partition, offset))
                    && event["ts"].as_i64().unwrap() >= horizon
            });
        }
    }
}

#[test]
fn only_files_with_covered_rows_change_and_no_step_leaves_a_play_without_its_user_or_time() {
    let mut rig = Rig::new();
    rig.send(events(0), [play(1, day(0), 0, "free"), play(2, day(0), 0, "free"), play(1, day(1), 0, "free")]);
    rig.send(events(0), [play(2, day(2), 0, "free"), play(3, day(3), 0, "free"), play(3, day(4), 0, "free")]);
    let mut session = rig.prepare();
    while rig.write(&mut session, || 2).unwrap() {}
    let last_files = |session: &Session| {
        [SONGPLAYS, TIME, STAGING_EVENTS, ARCHIVE].map(|table| {
            session.tables[table].files.iter().max_by_key(|file| *file.range.start()).unwrap().path.clone()
        })
    };
    let (before, mut session) = (last_files(&session), issue(&mut rig, Order::Forget { users: vec![1] }));
    assert!(!session.progress().removals[0].is_finished);
    while step(&rig, &mut session) {
        for (table, column) in [(USERS, "user_id"), (TIME, "start_time")] {
            let keys = rig.rows(table, &[column]);
            assert!(rig.rows(SONGPLAYS, &[column]).iter().all(|named| keys.contains(named)));
        }
    }
    assert_holds(&rig, |_, _, event| event["userId"] != 1);
    assert_eq!((last_files(&session), session.progress().removals[0].plays), (before, 2));
}

#[test]
fn a_stale_writers_rows_are_taken_out_or_refused() {
    let mut rig = Rig::new();
    rig.send(events(0), [play(2, day(0), 0, "free"), play(1, day(1), 0, "free"), play(1, day(2), 0, "free")]);
    let mut stale = rig.prepare();
    rig.write(&mut stale, || 1).unwrap();
    let mut informed = issue(&mut rig, Order::Forget { users: vec![1] });
    let known = std::mem::take(&mut rig.removals);
    assert!(rig.write(&mut informed, || 1).unwrap_err().is::<Moved>());

    rig.write(&mut stale, || 1).unwrap();
    finish(&rig, &mut rig.prepare());
    assert!(rig.write(&mut stale, || 1).unwrap_err().is::<Moved>());
    rig.removals = known;
    rig.catch_up();
    assert_holds(&rig, |_, _, event| event["userId"] != 1);
}

#[test]
fn a_finished_retraction_spares_later_events_through_a_rebuild_and_the_loss_of_any_table() {
    let mut rig = Rig::new();
    rig.send(events(0), [play(1, day(0), 0, "first"), play(1, day(1) + 1, 0, "late")]);
    rig.catch_up();
    carry_out(&mut rig, retract(day(1), day(2)));
    assert_holds(&rig, |_, offset, _| offset != 1);
    rig.send(events(0), [play(1, day(1), 0, "right")]);

    admin::clear(&rig.objects).unwrap();
    assert_eq!(rig.catch_up().progress().removals[0].plays, 1);
    for table in [SONGPLAYS, USERS, TIME, STAGING_EVENTS, ARCHIVE] {
        std::fs::remove_dir_all(rig.path(table)).unwrap();
        assert!(!step(&rig, &mut rig.catch_up()), "{}", table.name);
        assert_holds(&rig, |_, offset, _| offset != 1);
    }

    recorded::destroy(&rig.objects).unwrap();
    rig.removals = Default::default();
    let refusal = rig.prepare().purge(rig.now_ms, Instant::now()).err().unwrap();
    assert!(refusal.to_string().contains("_removals lacks"), "{refusal}");
}

#[test]
fn a_user_whose_other_play_is_from_a_wrong_clock_outlives_the_expiry_of_their_newest() {
    let mut rig = Rig::new();
    // Kafka took both on day 9000, so the second counts as of then, and the first is newer.
    rig.send(events(0), [play(1, day(9000) + 9, 0, "newest"), play(1, day(20_000), 0, "wrong clock")]);
    rig.catch_up();
    assert_eq!(rig.rows(USERS, &["level"]), [json!(["newest"])]);
    rig.now_ms = day(9010);
    carry_out(&mut rig, retain(Some("1day")));
    assert_holds(&rig, |_, offset, _| offset == 1);
}

#[test]
fn expiry_drops_files_unread_spares_songs_and_is_undone_by_a_rebuild_after_a_longer_retention() {
    let mut rig = Rig::new();
    rig.send(songs(), [song(1, 1, 1)]);
    rig.send(events(0), [0, 1, 4, 2, 5, 6].map(|number| play(number, day(number) + 1, 0, "free")));
    let mut session = rig.prepare();
    while rig.write(&mut session, || 2).unwrap() {}
    std::fs::remove_file(rig.path(SONGPLAYS).join(session.tables[SONGPLAYS].files[0].name())).unwrap();
    rig.now_ms = day(9) + 1;
    let mut session = carry_out(&mut rig, retain(Some("7days")));
    assert_holds(&rig, |_, offset, _| offset >= 2);

    rig.now_ms += DAY_MS / 4;
    assert!(!step(&rig, &mut session), "a pass is due only twice a day");
    rig.now_ms += DAY_MS / 4;
    finish(&rig, &mut session);
    rig.send(events(0), [play(7, day(0), 0, "expired on its way")]);
    rig.catch_up();
    assert_holds(&rig, |_, offset, _| [2, 4, 5].contains(&offset));
    assert_eq!((rig.rows(SONGS, &["title"]).len(), rig.read_archive(&songs(), 0..1).unwrap().len()), (1, 1));
    let expired = |rig: &Rig| rig.archive().partitions().iter().find_map(|it| it.expired.clone());
    assert_eq!(expired(&rig), Some(Expired { offsets: 0..7, records: 4, newest_ts: day(2) + 1 }));

    carry_out(&mut rig, retain(None));
    admin::clear(&rig.objects).unwrap();
    let mut session = rig.prepare();
    while rig.write(&mut session, || 3).unwrap() {}
    assert_holds(&rig, |_, _, _| true);
    assert_eq!(expired(&rig), None);
}

#[test]
fn an_archive_that_is_made_from_staging_takes_no_removed_run_for_a_hole() {
    let mut rig = Rig::new();
    rig.send(events(0), (0..30).map(|ms| play(i64::from(ms == 29), day(0) + ms, 0, "free")));
    rig.catch_up();
    carry_out(&mut rig, Order::Forget { users: vec![0] });
    rig.trimmed.insert(events(0), 30);
    assert_eq!(rig.rows(ARCHIVE, &["key"]), [json!(["key"])]);
    std::fs::remove_dir_all(rig.path(ARCHIVE)).unwrap();
    finish(&rig, &mut rig.prepare());
    assert_holds(&rig, |_, offset, _| offset == 29);
}

/// The files of the lake that have the id or the name, as text or as a number, compressed or not.
fn traces(rig: &Rig, id: i64, name: &str) -> Vec<String> {
    let marks = [id.to_string().into_bytes(), id.to_le_bytes().into(), name.into()];
    let mut found = Vec::new();
    for table in ALL {
        for entry in walkdir::WalkDir::new(rig.path(table)).into_iter().flatten().filter(|it| it.path().is_file()) {
            let mut content = std::fs::read(entry.path()).unwrap();
            if entry.file_name().to_string_lossy().starts_with("part-") {
                let rows = decode(table, content.clone().into(), &table.names()).unwrap();
                let values = rows.rows().flat_map(|row| rows.row(row));
                content.extend(values.flat_map(|value| value.to_json().to_string().into_bytes()));
            }
            if entry.file_name().to_string_lossy().ends_with(".checkpoint.parquet") {
                let reader = ParquetRecordBatchReader::try_new(Bytes::from(content.clone()), 1).unwrap();
                content.extend(reader.flat_map(|action| format!("{action:?}").into_bytes()));
            }
            if marks.iter().any(|mark| content.windows(mark.len()).any(|bytes| bytes == mark)) {
                found.push(format!("{}/{}", table.name, entry.file_name().display()));
            }
        }
    }
    found
}

#[test]
fn a_vacuum_of_an_idle_lake_leaves_no_trace_of_a_user_not_even_what_a_stale_writer_put_later() {
    const ID: i64 = 918_273_645_546;
    let mut rig = Rig::new();
    rig.send(events(0), [play(ID, day(0), 0, "Zebedee"), play(2, day(0), 0, "free")]);
    let mut stale = rig.catch_up();
    let mut session = carry_out(&mut rig, Order::Forget { users: vec![ID] });
    let hour = Duration::from_secs(3600);
    let vacuumed = vacuum(&mut session.tables[USERS], hour).unwrap();
    assert!(!vacuumed.has_deleted && vacuumed.next_in.is_some_and(|time| time <= hour));
    assert_eq!(traces(&rig, ID, "Zebedee").len(), 4, "the replaced files stay for now");
    session.upkeep(true, Duration::ZERO).unwrap();
    assert_eq!(traces(&rig, ID, "Zebedee"), [""; 0]);

    rig.send(events(0), [play(ID, day(1), 0, "Zebedee")]);
    rig.removals = Default::default();
    assert!(rig.write(&mut stale, || 1).is_err());
    std::fs::write(rig.path(USERS).join("killed.parquet#1"), "Zebedee").unwrap();
    assert!(traces(&rig, ID, "Zebedee").len() > 1);
    session.upkeep(true, Duration::ZERO).unwrap();
    assert_eq!(traces(&rig, ID, "Zebedee"), [""; 0]);
}

#[test]
fn no_checkpoint_keeps_the_statistics_of_a_file_that_another_program_removed() {
    let mut rig = Rig::new();
    rig.send(events(0), [play(2, day(0), 0, "free")]);
    let version = rig.catch_up().tables[USERS].version() + 1;
    let (stats, now) = (json!({"maxValues": {"first_name": "Zebedee"}}), jiff::Timestamp::now().as_millisecond());
    let removed =
        json!({"path": "old.parquet", "deletionTimestamp": now, "dataChange": false, "stats": stats.to_string()});
    let commit = rig.path(USERS).join(format!("_delta_log/{version:020}.json"));
    std::fs::write(commit, json!({ "remove": removed }).to_string()).unwrap();

    carry_out(&mut rig, Order::Forget { users: vec![1] }).upkeep(true, Duration::ZERO).unwrap();
    assert_eq!(traces(&rig, i64::MAX / 3, "Zebedee"), [""; 0]);
    assert_eq!(traces(&rig, i64::MAX / 3, "old.parquet").len(), 1, "the checkpoint still names the file");
}
