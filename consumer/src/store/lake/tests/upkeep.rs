//! What writes and upkeep read, rewrite and leave behind.

use std::collections::BTreeSet;
use std::time::Duration;

use sparkify_schemas::Table;
use sparkify_schemas::tables::{SONGPLAYS, SONGS, TIME};

use super::rig::{DAY_MS, Rig, START_MS, events, play, song, songs};
use crate::store::lake::delta::replay;
use crate::store::lake::session::Session;
use crate::store::lake::tables::ALL;

fn live(session: &Session, table: &Table) -> BTreeSet<String> {
    session.tables[table].files.iter().map(|file| file.name()).collect()
}

fn present(rig: &Rig, table: &Table, folder: &str) -> BTreeSet<String> {
    let entries = std::fs::read_dir(rig.path(table).join(folder)).unwrap().map(Result::unwrap);
    entries.filter(|it| it.path().is_file()).map(|it| it.file_name().into_string().unwrap()).collect()
}

#[test]
fn a_trickle_leaves_few_files_and_a_vacuum_spares_only_what_is_recent() {
    let mut rig = Rig::new();
    rig.send(events(0), (0..40).map(|day| play(day % 3, START_MS + day * DAY_MS, 0, "free")));
    let mut session = rig.prepare();
    while rig.write(&mut session, || 1).unwrap() {
        session.upkeep(false, Duration::from_secs(3600)).unwrap();
    }
    session.upkeep(true, Duration::from_secs(3600)).unwrap();
    let first = replay(&rig.objects, SONGPLAYS, Some(1)).unwrap().files.remove(0).name();
    assert!(present(&rig, SONGPLAYS, "").contains(&first) && !live(&session, SONGPLAYS).contains(&first));
    assert!(replay(&rig.objects, SONGPLAYS, None).unwrap().checkpoint >= 25);

    std::fs::write(rig.path(TIME).join("notes.txt"), "mine").unwrap();
    session.upkeep(true, Duration::ZERO).unwrap();
    std::fs::remove_file(rig.path(TIME).join("notes.txt")).unwrap();
    for table in ALL {
        assert!(live(&session, table).len() < 12, "{}", table.name);
        assert_eq!(present(&rig, table, ""), live(&session, table));
        assert!(present(&rig, table, "_delta_log").len() <= 3, "a commit, its checkpoint and the pointer to that");
    }
    assert_eq!(rig.rows(SONGPLAYS, &["start_time"]).len(), 40);
}

#[test]
fn new_plays_are_appended_without_reading_even_among_older_ones() {
    let mut rig = Rig::new();
    rig.send(events(0), [play(1, START_MS, 0, "free"), play(1, START_MS + 2, 0, "free")]);
    let mut session = rig.catch_up();
    for table in [SONGPLAYS, TIME] {
        live(&session, table).iter().for_each(|name| std::fs::remove_file(rig.path(table).join(name)).unwrap());
    }
    rig.send(events(0), [play(1, START_MS + 1, 0, "free"), play(1, START_MS + 3, 0, "free")]);
    assert!(rig.write(&mut session, || 2).unwrap());
    assert_eq!(live(&session, SONGPLAYS).len(), 2);
}

#[test]
fn a_replaced_song_rewrites_one_small_file_and_a_repeated_one_none() {
    let mut rig = Rig::new();
    rig.send(songs(), (0..9000).map(|id| song(id, id, 1)));
    let before = live(&rig.catch_up(), SONGS);
    rig.send(songs(), [song(5, 5, 1), song(8000, 1, 1)]);
    assert_eq!((before.len(), live(&rig.catch_up(), SONGS).intersection(&before).count()), (3, 2));
}
