//! Runs the protocol's decisions against a store in memory, with members that are killed, freeze and race.

use std::collections::BTreeMap;

use rand::prelude::*;

use super::*;

/// One user's rows. Each cell has its stamp, the highest wins, and a deletion wins a tie.
#[derive(Default)]
struct Store {
    plays: BTreeMap<PlayKey, Version>,
    listeners: BTreeMap<String, (i64, Option<String>)>,
    doubts: BTreeMap<i64, Doubt>,
    revised: i64,
}

impl Store {
    fn set_listener(&mut self, song: &str, stamp: i64, name: Option<String>) {
        let row = self.listeners.entry(song.into()).or_default();
        if (stamp, name.is_none()) > (row.0, row.1.is_none()) {
            *row = (stamp, name);
        }
    }

    fn all_plays(&self) -> Vec<Version> {
        self.plays.values().cloned().collect()
    }
}

/// One write. Each step is one request, or one read, so others may come between any two.
struct Write {
    source: usize,
    records: std::ops::Range<usize>,
    step: usize,
    doubted: Vec<Version>,
    revision: Revision,
    plays: Vec<Version>,
}

impl Write {
    const STEPS: usize = 9;

    fn step(&mut self, batch: &[Version], is_shared: bool, store: &mut Store) {
        let is_latest = |play: &&Version| batch.iter().all(|other| other.key != play.key || other.stamp <= play.stamp);
        let (latest, stamp) = (batch.iter().filter(is_latest), self.revision.floor + 1);
        match self.step {
            0 => {
                for play in latest {
                    let versions = batch.iter().filter(|it| it.key == play.key).chain(store.plays.get(&play.key));
                    let versions: Vec<_> = versions.collect();
                    let borrowed: Vec<_> = versions.iter().map(|it| it.borrow()).collect();
                    if is_in_doubt(&borrowed, is_shared) {
                        self.doubted.extend(versions.into_iter().cloned());
                    }
                }
            }
            1 => {
                for play in &self.doubted {
                    let doubt = Doubt { digest: play.borrow().digest(), song: play.song.clone(), stamp: play.stamp };
                    let noted = store.doubts.entry(doubt.digest).or_insert(doubt);
                    noted.stamp = noted.stamp.max(play.stamp);
                    if !is_shared && batch.contains(play) {
                        store.revised = store.revised.max(play.stamp);
                    }
                }
            }
            2 => {
                for play in latest {
                    if store.plays.get(&play.key).is_none_or(|stored| stored.stamp < play.stamp) {
                        store.plays.insert(play.key, play.clone());
                    }
                }
            }
            3 => latest.for_each(|play| store.set_listener(&play.song, play.stamp, play.names[0].clone())),
            4 => {
                let known = Known { source: None, newest_ts: 0, revised: store.revised, has_name: [true; 2] };
                let outranked: Vec<_> = batch.iter().filter(|play| known.outranks(play.stamp)).collect();
                outranked.iter().for_each(|play| self.revision.add(&play.borrow()));
                if is_shared || !outranked.is_empty() {
                    self.revision.add_doubts(&store.doubts.values().cloned().collect::<Vec<_>>(), &store.all_plays());
                }
            }
            _ if self.revision.is_empty() => {}
            5 => self.revision.floor = self.revision.floor.max(store.revised),
            6 => store.revised = store.revised.max(stamp),
            7 => self.plays = store.all_plays(),
            _ => {
                let revised = self.revision.work_out(&self.plays);
                for (song, listener) in &revised.listeners {
                    store.set_listener(song, stamp, listener.and_then(|it| it.latest_record.names[0].clone()));
                }
                if revised.stamp >= stamp {
                    (self.revision.floor, self.step) = (revised.stamp, 4);
                }
            }
        }
        self.step += 1;
    }
}

fn records(rng: &mut StdRng, source: usize) -> Vec<Version> {
    let mut stamp = source as i64;
    let record = |_| {
        stamp += 2 * rng.random_range(1..4);
        let key = PlayKey { ts: rng.random_range(0..4), user_id: 1, session_id: 1, item_in_session: 0 };
        Version { key, stamp, song: rng.random_range(0..4).to_string(), names: [Some(stamp.to_string()), None] }
    };
    (0..8).map(record).collect()
}

#[test]
fn the_listeners_end_true_to_the_plays_whoever_is_killed_late_or_racing() {
    for seed in 0..4000 {
        let mut rng = StdRng::seed_from_u64(seed);
        let topics: Vec<_> = (0..rng.random_range(1..=2)).map(|source| records(&mut rng, source)).collect();
        let (mut store, mut writes, mut positions) = (Store::default(), Vec::<Write>::new(), vec![0; topics.len()]);
        while !writes.is_empty() || positions.iter().any(|&position| position < 8) {
            let source = rng.random_range(0..topics.len());
            if positions[source] < 8 && (writes.is_empty() || rng.random_bool(0.1)) {
                let records = positions[source]..rng.random_range(positions[source]..8) + 1;
                let (doubted, revision, plays) = Default::default();
                writes.push(Write { source, records, step: 0, doubted, revision, plays });
            }
            // The older a write, the more seldom it gets on.
            let Some(index) = (0..writes.len()).rev().find(|_| rng.random_bool(0.7)) else { continue };
            let write = &mut writes[index];
            write.step(&topics[write.source][write.records.clone()], topics.len() > 1, &mut store);
            if write.step == Write::STEPS && positions[write.source] == write.records.start {
                positions[write.source] = write.records.end;
            }
            if write.step == Write::STEPS || rng.random_bool(0.05) {
                writes.remove(index);
            }
        }
        let mut plays = store.all_plays();
        plays.sort_by_key(|play| play.stamp);
        let right: BTreeMap<_, _> = plays.into_iter().map(|play| (play.song, play.names[0].clone())).collect();
        let rows = store.listeners.into_iter().map(|(song, (_, name))| (song, name));
        assert_eq!(rows.filter(|(_, name)| name.is_some()).collect::<BTreeMap<_, _>>(), right, "seed {seed}");
    }
}
