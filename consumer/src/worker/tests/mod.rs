//! The worker's logic, with no server. The clock is paused, so a test of minutes takes none.

mod removals;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use prometheus::Registry;
use rand::prelude::*;
use serde_json::json;
use sparkify_runtime::Shutdown;
use tokio::time::{Instant, sleep};

use super::memory::{Memory, Mishap, PROFILE, World, source};
use super::{Metrics, Worker};
use crate::store::contract::Writer;
use crate::store::position::Position;

const GIVE_UP_AFTER: Duration = Duration::from_secs(60);

fn play(item: i64, title: &str) -> String {
    json!({"ts": 1_541_030_400_000_i64, "userId": 1, "sessionId": 1, "itemInSession": item, "song": title}).to_string()
}

/// A world whose topic holds `count` plays.
fn world(count: i64, change: impl FnOnce(&mut World)) -> Memory {
    let memory = Memory::default();
    memory.world.borrow_mut().records = (0..count).map(|item| play(item, "title")).collect();
    change(&mut memory.world.borrow_mut());
    memory
}

/// `consumer --until-caught-up`.
async fn catch_up(memory: &Memory) -> Result<u64> {
    run(memory, Some(GIVE_UP_AFTER)).await
}

async fn run(memory: &Memory, give_up_after: Option<Duration>) -> Result<u64> {
    let metrics = Arc::new(Metrics::register(&Registry::new(), &PROFILE)?);
    let worker = Worker::new(&PROFILE, "memory".into(), memory.clone(), metrics, Shutdown::default(), give_up_after);
    worker.run(async || Ok(Box::new(memory.clone()) as Box<dyn Writer>)).await
}

async fn failure(memory: &Memory) -> String {
    format!("{:#}", catch_up(memory).await.unwrap_err())
}

#[tokio::test(start_paused = true)]
async fn the_latest_version_of_each_play_is_stored_whatever_befalls_the_writes() {
    use Mishap::*;
    let mut rng = StdRng::seed_from_u64(1);
    for _ in 0..50 {
        let versions: Vec<_> = (0..60).map(|version| (rng.random_range(0..20), format!("v{version}"))).collect();
        let mishaps =
            [Fails, FailsAfterCommit, Hangs, Refuses, IsWiped, Dawdles(Duration::ZERO), Dawdles(GIVE_UP_AFTER)];
        let memory = world(0, |world| {
            world.records = versions.iter().map(|(item, title)| play(*item, title)).collect();
            // A good write follows each mishap, so that no outage outlasts the limit.
            world.mishaps = mishaps.sample(&mut rng, 4).flat_map(|&it| [it, Dawdles(Duration::ZERO)]).collect();
        });
        catch_up(&memory).await.unwrap();
        let stored = memory.world.take().rows.into_iter().map(|(key, title)| (key.item_in_session, title));
        assert_eq!(stored.collect::<BTreeMap<_, _>>(), versions.into_iter().collect());
    }
}

#[tokio::test(start_paused = true)]
async fn a_dead_letter_goes_before_its_position_and_retries_do_not_repeat_it() {
    let memory = world(2, |world| {
        world.records.push("not JSON".into());
        world.mishaps = [Mishap::Fails; 1000].into();
    });
    assert!(failure(&memory).await.contains("the disk is full"));
    let world = memory.world.take();
    assert!(world.writes > 5 && world.positions.is_empty());
    assert_eq!(world.dead_letters.iter().map(|letter| &*letter.source).collect::<Vec<_>>(), ["events/0/2"]);
}

#[tokio::test(start_paused = true)]
async fn a_store_that_keeps_refusing_is_retried_with_pauses_and_given_up() {
    let memory = world(1, |world| world.mishaps = [Mishap::Refuses; 10_000].into());
    let failure = failure(&memory).await;
    assert!(failure.contains("gave up after 1m") && failure.contains("refused a write"), "{failure}");
    assert!(memory.world.take().writes < 40);
}

#[tokio::test(start_paused = true)]
async fn a_slow_write_is_waited_for_and_a_hung_one_is_not() {
    let slow = world(1, |world| world.mishaps = [Mishap::Dawdles(10 * GIVE_UP_AFTER)].into());
    assert_eq!(catch_up(&slow).await.unwrap(), 1);
    assert_eq!(slow.world.take().writes, 1);

    let hung = world(1, |world| world.mishaps = [Mishap::Hangs; 10].into());
    assert!(failure(&hung).await.contains("no answer in"));
}

#[tokio::test(start_paused = true)]
async fn the_goal_is_reached_although_records_that_need_upkeep_keep_coming() {
    let memory = world(20, |world| world.upkeep_per_write = 100);
    let keep_sending = async {
        for item in 20..100_000 {
            memory.world.borrow_mut().records.push(play(item, "late"));
            sleep(Duration::from_millis(50)).await;
        }
    };
    tokio::select! {
        caught_up = catch_up(&memory) => assert!(caught_up.unwrap() >= 20),
        () = keep_sending => panic!("the worker never finished"),
    }
    assert_eq!(memory.world.take().upkeep_due, 0);
}

#[tokio::test(start_paused = true)]
async fn a_standby_waits_for_the_writers_records_and_upkeep_no_longer_than_the_limit() {
    for (stored, awaited) in [(0, "to store its partitions"), (3, "to bring late songs")] {
        let memory = world(3, |world| {
            (world.is_standby, world.upkeep_due) = (true, 1);
            world.positions.insert(source(), Position { next_offset: stored, ..Position::default() });
        });
        let began = Instant::now();
        assert!(failure(&memory).await.contains(awaited));
        assert_eq!(began.elapsed().as_secs(), GIVE_UP_AFTER.as_secs());
    }
}

#[tokio::test(start_paused = true)]
async fn a_gap_stops_the_store_unless_an_upgrade_only_wanted_those_records_again() {
    let trimmed = |position: Position| {
        world(10, |world| {
            world.first_kept = 6;
            world.positions.insert(source(), position);
        })
    };
    let behind = trimmed(Position { next_offset: 4, ..Position::default() });
    assert!(failure(&behind).await.contains("retention removed offsets 4 to 5"));
    assert_eq!(behind.world.take().writes, 0);

    let ahead = trimmed(Position { next_offset: 11, ..Position::default() });
    assert!(failure(&ahead).await.contains("Kafka lost records that were stored"));

    let upgraded = trimmed(Position { rereads_until: 8, ..Position::default() });
    assert_eq!(catch_up(&upgraded).await.unwrap(), 4);
}
