//! Kills, lost tables and stale writers.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use rand::prelude::*;
use serde_json::{Value as Json, json};
use sparkify_schemas::tables::{ARCHIVE, ARTISTS, SONGPLAYS, SONGS, STAGING_EVENTS, STAGING_SONGS, TIME, USERS};

use super::rig::{DAY_MS, Rig, START_MS, events, play, song, songs, sorted};
use crate::store::contract::Moved;
use crate::store::lake::admin;
use crate::store::lake::session::Session;
use crate::store::lake::tables::ALL;

/// Works out the tables from the records, without the product's own transform.
fn assert_holds_the_records(rig: &Rig) {
    let by_id: BTreeMap<_, _> = rig.records[&songs()].iter().map(|it| (it["song_id"].to_string(), it)).collect();
    let all_plays = || (0..2).flat_map(|partition| &rig.records[&events(partition)]);
    let plays: BTreeMap<_, _> = all_plays().map(|it| ((it["ts"].as_i64(), it["userId"].as_i64()), it)).collect();
    let linked = plays.values().map(|play| {
        let song = by_id.values().find(|song| song["title"] == play["song"]).map_or(&Json::Null, |song| song);
        json!([play["userId"], play["level"], song["song_id"], song["artist_id"]])
    });
    assert_eq!(rig.rows(SONGPLAYS, &["user_id", "level", "song_id", "artist_id"]), sorted(linked));

    let newest: BTreeMap<_, _> = plays.iter().map(|((_, user), play)| (user, &play["level"])).collect();
    assert_eq!(rig.rows(USERS, &["user_id", "level"]), sorted(newest.iter().map(|it| json!(it))));
    let titles = by_id.values().map(|song| json!([song["song_id"], song["title"]]));
    assert_eq!(rig.rows(SONGS, &["song_id", "title"]), sorted(titles));
    let artists: BTreeSet<_> = by_id.values().map(|song| song["artist_id"].as_str()).collect();
    assert_eq!(rig.rows(ARTISTS, &["artist_id"]), sorted(artists.iter().map(|id| json!([id]))));
    assert_eq!(rig.rows(TIME, &["hour"]).len(), plays.keys().map(|(ts, _)| ts).collect::<BTreeSet<_>>().len());

    assert_eq!(rig.rows(STAGING_EVENTS, &["kafka_offset"]).len(), all_plays().count());
    assert_eq!(rig.rows(STAGING_SONGS, &["kafka_offset"]).len(), rig.records[&songs()].len());
    for source in rig.records.keys() {
        assert_eq!(rig.read_archive(source, 0..i64::MAX).unwrap(), rig.sent(source));
    }
}

fn send_some(rig: &mut Rig, rng: &mut StdRng) {
    for _ in 0..12 {
        let (user, ts) = (rng.random_range(0..6), START_MS + rng.random_range(0..8) * DAY_MS / 2);
        let level = ["free", "paid", "gold"][rng.random_range(0..3)];
        rig.send(events(user as i32 % 2), [play(user, ts, rng.random_range(0..6), level)]);
    }
    let count = rng.random_range(0..3);
    rig.send(songs(), (0..count).map(|_| song(rng.random_range(0..6), rng.random_range(0..6), rng.random_range(0..5))));
}

#[test]
fn after_kills_between_commits_lost_tables_and_rebuilds_every_record_counts_once() {
    for seed in 0..3 {
        let (mut rig, mut rng) = (Rig::new(), StdRng::seed_from_u64(seed));
        let mut session = rig.prepare();
        for _ in 0..16 {
            send_some(&mut rig, &mut rng);
            let before = session.tables.latest_versions();
            rig.write(&mut session, || rng.random_range(0..25)).unwrap();
            match rng.random_range(0..10) {
                0..4 => {
                    ALL[..rng.random_range(1..ALL.len())].iter().for_each(|it| rig.undo_commits(it, before[it.name]))
                }
                4 | 5 => std::fs::remove_dir_all(rig.path(ALL.choose(&mut rng).unwrap())).unwrap(),
                6 => admin::clear(&rig.objects).unwrap(),
                _ => {
                    session.upkeep(rng.random(), Duration::ZERO).unwrap();
                    continue;
                }
            }
            session = rig.prepare();
        }
        rig.catch_up();
        assert_holds_the_records(&rig);
    }
}

#[test]
fn reading_the_records_again_for_one_table_undoes_no_correction_in_another() {
    let mut rig = Rig::new();
    rig.send(events(0), [play(1, START_MS, 0, "wrong"), play(1, START_MS, 0, "right")]);
    rig.catch_up();
    std::fs::remove_dir_all(rig.path(ARCHIVE)).unwrap();

    let mut session = rig.prepare();
    assert!(rig.write(&mut session, || 1).unwrap());
    assert_eq!(rig.rows(ARCHIVE, &["offset"]), [json!([0])]);
    assert_eq!(
        [rig.rows(SONGPLAYS, &["level"]), rig.rows(USERS, &["level"])],
        [[json!(["right"])], [json!(["right"])]]
    );
}

#[test]
fn a_stale_writer_loses_even_where_the_log_was_cleaned_or_the_lake_deleted() {
    let mut rig = Rig::new();
    rig.send(events(0), (0..3).map(|level| play(1, START_MS, 0, &level.to_string())));
    let [mut overtaken, mut outlived_log, mut outlived_lake] = [(); 3].map(|()| rig.prepare());
    let is_refused = |stale: &mut Session| rig.write(stale, || 1).unwrap_err().is::<Moved>();

    let mut writer = rig.prepare();
    while rig.write(&mut writer, || 1).unwrap() {}
    assert!(is_refused(&mut overtaken));
    writer.upkeep(true, Duration::ZERO).unwrap();
    assert!(is_refused(&mut outlived_log));
    assert_eq!(rig.rows(SONGPLAYS, &["level"]), [json!(["2"])]);
    assert_eq!(rig.read_archive(&events(0), 0..3).unwrap(), rig.sent(&events(0)));

    admin::destroy(&rig.objects).unwrap();
    assert!(is_refused(&mut outlived_lake));
    rig.catch_up();
    assert_eq!(rig.rows(STAGING_EVENTS, &["kafka_offset"]).len(), 3);
}

#[test]
fn a_stale_writer_loses_to_a_table_that_was_made_again_up_to_the_same_version() {
    let mut rig = Rig::new();
    rig.send(events(0), (0..3).map(|user| play(user, START_MS + user, 0, "free")));
    let mut stale = rig.prepare();
    rig.write(&mut stale, || 2).unwrap();
    admin::destroy(&rig.objects).unwrap();
    rig.write(&mut rig.prepare(), || 1).unwrap();

    assert!(rig.write(&mut stale, || 1).unwrap_err().is::<Moved>());
    rig.catch_up();
    assert_eq!(rig.read_archive(&events(0), 0..3).unwrap(), rig.sent(&events(0)));
}

#[test]
fn the_versions_of_a_half_done_write_are_those_before_it() {
    let mut rig = Rig::new();
    rig.send(events(0), [play(1, START_MS, 0, "free")]);
    let before = rig.catch_up().tables.latest_versions();
    rig.send(events(0), [play(2, START_MS + 1, 0, "free")]);
    let after = rig.catch_up().tables;
    assert!(after.versions_in_step() == after.latest_versions() && after.latest_versions() != before);

    rig.undo_commits(SONGPLAYS, before[SONGPLAYS.name]);
    assert_eq!(rig.prepare().tables.versions_in_step(), before);
}

#[test]
fn an_artist_stays_until_no_play_names_it_and_what_is_settled_moves_on_while_songs_arrive() {
    let mut rig = Rig::new();
    rig.send(songs(), [song(1, 1, 1)]);
    rig.send(events(0), [play(1, START_MS, 1, "free")]);
    let mut session = rig.prepare();
    rig.write(&mut session, || 1).unwrap();
    assert!(session.progress().settled.is_none());

    for artist in 2..4 {
        rig.send(songs(), [song(1, 1, artist)]);
        rig.write(&mut session, || 1).unwrap();
        assert_eq!(session.progress().settled.unwrap()[&songs()].next_offset, artist - 1);
        assert!(rig.rows(ARTISTS, &["artist_id"]).contains(&rig.rows(SONGPLAYS, &["artist_id"])[0]));
        session.upkeep(true, Duration::MAX).unwrap();
        assert_eq!(rig.rows(ARTISTS, &["artist_id"]), [json!([format!("A{artist}")])]);
    }
}
