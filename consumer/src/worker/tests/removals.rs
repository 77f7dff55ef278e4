//! The worker's part in removals.

use std::collections::BTreeSet;
use std::time::Duration;

use rand::prelude::*;
use serde_json::json;
use sparkify_schemas::{Order, Period, Removal};
use tokio::time::{Instant, sleep};

use super::{catch_up, failure, run, world};
use crate::worker::memory::{Memory, Mishap};

const START_MS: i64 = 1_541_030_400_000;
const SECOND: Duration = Duration::from_secs(1);

/// Returns the play's item, which is its offset. `minute` is its time.
fn send(memory: &Memory, user: i64, minute: i64) -> i64 {
    let records = &mut memory.world.borrow_mut().records;
    let (ts, item) = (START_MS + minute * 60_000, records.len() as i64);
    records.push(json!({"ts": ts, "userId": user, "sessionId": 1, "itemInSession": item, "song": "s"}).to_string());
    item
}

fn issue(memory: &Memory, order: Order) {
    let world = &mut *memory.world.borrow_mut();
    let (number, cut) = (world.removals.len() as i64, [("id".into(), vec![world.records.len() as i64])].into());
    world.removals.push(Removal { id: number.to_string(), issued_ms: number, order, cut });
}

fn retraction(minute: i64) -> Order {
    let from = START_MS + minute * 60_000;
    Order::Retract { period: Period { from: Some(from), to: Some(from + 60_000) } }
}

fn stored(memory: &Memory) -> BTreeSet<i64> {
    memory.world.borrow().rows.keys().map(|key| key.item_in_session).collect()
}

fn is_finished(memory: &Memory) -> bool {
    let world = memory.world.borrow();
    world.recorded.iter().filter(|(_, carried)| carried.is_finished).count() == world.removals.len()
}

/// With a consumer that runs until `scene` ends.
async fn beside_a_consumer(memory: &Memory, scene: impl Future<Output = ()>) {
    tokio::select! {
        outcome = run(memory, None) => panic!("the worker stopped: {outcome:?}"),
        () = scene => {}
    }
}

/// A world whose store holds `count` plays of user 1 in minute 0.
async fn filled(count: i64) -> Memory {
    let memory = world(count, |_| {});
    catch_up(&memory).await.unwrap();
    memory
}

/// How long a play of another user and minute takes to be stored.
async fn delay_of_a_play(memory: &Memory) -> Duration {
    let (item, began) = (send(memory, 2, 5), Instant::now());
    while !stored(memory).contains(&item) {
        assert!(began.elapsed() < 60 * SECOND, "the play never arrived");
        sleep(SECOND / 100).await;
    }
    began.elapsed()
}

#[tokio::test(start_paused = true)]
async fn removals_that_come_at_any_moment_take_exactly_what_was_sent_before_them() {
    let mut rng = StdRng::seed_from_u64(2);
    for _ in 0..40 {
        let memory = world(0, |world| {
            (world.step_time, world.write_time, world.search_time) = (SECOND / 10, SECOND / 20, SECOND);
            let mishaps = [Mishap::Fails, Mishap::FailsAfterCommit, Mishap::IsWiped, Mishap::Dawdles(SECOND)];
            world.mishaps =
                (0..4).flat_map(|_| [*mishaps.choose(&mut rng).unwrap(), Mishap::Dawdles(SECOND)]).collect();
        });
        let (mut expected, mut forgotten) = (Vec::new(), BTreeSet::new());
        let scene = async {
            for _ in 0..150 {
                let (user, minute) = (rng.random_range(0..4), rng.random_range(0..4));
                match rng.random_range(0..30) {
                    0 if forgotten.insert(user) => issue(&memory, Order::Forget { users: vec![user] }),
                    1..4 if forgotten.remove(&user) => issue(&memory, Order::Lift { users: vec![user] }),
                    4 => {
                        issue(&memory, retraction(minute));
                        expected.retain(|&(_, _, other)| other != minute);
                    }
                    _ => expected.push((send(&memory, user, minute), user, minute)),
                }
                expected.retain(|(_, user, _)| !forgotten.contains(user));
                sleep(Duration::from_millis(rng.random_range(0..200))).await;
            }
        };
        beside_a_consumer(&memory, scene).await;
        catch_up(&memory).await.unwrap();
        assert!(is_finished(&memory));
        assert_eq!(stored(&memory), expected.iter().map(|&(item, ..)| item).collect());
    }
}

#[tokio::test(start_paused = true)]
async fn plays_go_on_during_a_removals_steps_and_its_search_and_the_steps_get_most_of_the_time() {
    let memory = filled(50).await;
    memory.world.borrow_mut().step_time = SECOND * 9 / 10;
    memory.world.borrow_mut().search_time = 30 * SECOND;
    issue(&memory, retraction(0));
    let began = Instant::now();
    beside_a_consumer(&memory, async {
        while !is_finished(&memory) {
            assert!(delay_of_a_play(&memory).await < 2 * SECOND);
        }
    })
    .await;
    assert!((75..90).contains(&began.elapsed().as_secs()), "{:?}", began.elapsed());
}

#[tokio::test(start_paused = true)]
async fn a_backlog_and_a_removal_share_the_time() {
    let memory = filled(200).await;
    memory.world.borrow_mut().step_time = SECOND / 10;
    memory.world.borrow_mut().write_time = SECOND;
    issue(&memory, Order::Forget { users: vec![1] });
    (0..1000).for_each(|_| _ = send(&memory, 2, 5));
    beside_a_consumer(&memory, sleep(50 * SECOND)).await;
    assert!(is_finished(&memory), "its steps take 20 seconds");
    assert!((100..200).contains(&stored(&memory).len()), "five plays are written a second");
}

#[tokio::test(start_paused = true)]
async fn a_removal_that_keeps_failing_lets_plays_through_but_is_never_called_done() {
    let memory = filled(1).await;
    memory.world.borrow_mut().has_failing_steps = true;
    issue(&memory, Order::Forget { users: vec![1] });
    beside_a_consumer(&memory, async { assert!(delay_of_a_play(&memory).await < 2 * SECOND) }).await;
    assert!(failure(&memory).await.contains("permission denied"));

    memory.world.borrow_mut().is_standby = true;
    assert!(failure(&memory).await.contains("another member of the group to finish a removal"));
}

#[tokio::test(start_paused = true)]
async fn a_removal_that_only_the_store_has_is_applied_and_put_back() {
    let memory = filled(1).await;
    issue(&memory, Order::Forget { users: vec![1] });
    catch_up(&memory).await.unwrap();
    memory.world.borrow_mut().removals.clear();
    send(&memory, 1, 0);
    catch_up(&memory).await.unwrap();
    assert_eq!((stored(&memory).len(), memory.world.borrow().removals.len()), (0, 1));
}
