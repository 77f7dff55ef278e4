//! Removals that race writes, each other, `verify`, kills, frozen members and a restore.

use std::thread;

use jiff::Timestamp;
use rand::prelude::*;
use serde_json::json;
use sparkify_tests::records::{START_MS, with};

use super::members::{replace_with_corrections, wake};
use super::servers::{drop_store, return_to_snapshot, take_snapshot};
use crate::feed::{Scope, USERS};
use crate::lab::Service;
use crate::stores::SINKS;
use crate::storm::Storm;

const DAY_MS: i64 = 86_400_000;

/// Each store is somewhere in the removal when its members die.
pub fn forget_and_kill(storm: &mut Storm) {
    let users = some_users(storm);
    storm.feed.surge();
    forget(storm, &users);
    storm.feed.surge();
    let count = std::mem::take(&mut storm.members).len();
    (0..count).for_each(|_| storm.join());
    lift(storm, &users[1..]);
}

/// Plays of the period follow at once, and must stay.
pub fn retract_and_kill(storm: &mut Storm) {
    let period = some_period(storm);
    storm.feed.surge();
    retract(storm, period);
    storm.feed.surge();
    drop(storm.take_member());
    storm.join();
}

pub fn remove_all_at_once(storm: &mut Storm) {
    let (users, period) = (some_users(storm), some_period(storm));
    send_old_plays(storm);
    storm.feed.surge();
    let storm = &*storm;
    thread::scope(|scope| {
        scope.spawn(|| forget(storm, &users));
        scope.spawn(|| retract(storm, period));
        scope.spawn(|| retain(storm));
        scope.spawn(|| storm.verify());
    });
    send_old_plays(storm);
}

/// The members wake with plays in hand that were removed meanwhile.
pub fn remove_under_frozen_members(storm: &mut Storm) {
    let (users, period) = (some_users(storm), some_period(storm));
    storm.wait_for_groups();
    storm.feed.surge();
    let frozen = replace_with_corrections(storm);
    forget(storm, &users);
    retract(storm, period);
    storm.settle();
    wake(storm, frozen);
    lift(storm, &users[1..]);
}

/// The store goes back to before the removals, with all that they took.
pub fn restore_removed_rows(storm: &mut Storm, service: Service) {
    let (users, period) = (some_users(storm), some_period(storm));
    storm.feed.surge();
    storm.wait_for_progress(SINKS);
    take_snapshot(&storm.lab.nodes[&service]);
    forget(storm, &users[..1]);
    retract(storm, period);
    storm.feed.surge();
    storm.wait_for_progress(SINKS);
    return_to_snapshot(&storm.lab.nodes[&service]);
}

/// The topic and a store lose the removals together.
pub fn lose_removals(storm: &mut Storm) {
    let users = some_users(storm);
    forget(storm, &users[..1]);
    storm.settle();
    storm.verify();
    storm.pipeline.kafka().begin_deleting_topics(&[storm.pipeline.name("removals")]);
    drop_store(storm, "postgres");
    storm.feed.source().is_flowing = true;
}

fn some_users(storm: &mut Storm) -> Vec<i64> {
    (1..=USERS).sample(&mut storm.random, 4)
}

/// The last hours of the feed's times, in which most users have their newest play.
fn some_period(storm: &mut Storm) -> [i64; 2] {
    [START_MS + storm.random.random_range(30..50) * 3_600_000, START_MS + 3 * DAY_MS]
}

fn forget(storm: &Storm, users: &[i64]) {
    order(storm, &["forget", "--user", &listed(users)]);
    storm.feed.source().model.forget(users);
}

fn lift(storm: &Storm, users: &[i64]) {
    storm.feed.cut(Scope::Users(users.into()), || order(storm, &["forget", "--lift", "--user", &listed(users)]));
}

fn retract(storm: &Storm, [from, to]: [i64; 2]) {
    let [first, end] = [from, to].map(|ts| Timestamp::from_millisecond(ts).unwrap().to_string());
    storm.feed.cut(Scope::Period(from..to), || order(storm, &["retract", "--from", &first, "--to", &end]));
}

/// The horizon falls between the old plays and all others, days from either.
fn retain(storm: &Storm) {
    let days = (Timestamp::now().as_millisecond() - START_MS) / DAY_MS + 10;
    let limits: Vec<_> = SINKS.iter().map(|sink| format!("{}={days}days", sink.name)).collect();
    order(storm, &["retain"].into_iter().chain(limits.iter().map(String::as_str)).collect::<Vec<_>>());
    storm.feed.source().model.expire_before(START_MS - 10 * DAY_MS);
}

fn send_old_plays(storm: &Storm) {
    let mut source = storm.feed.source();
    for _ in 0..50 {
        let play = source.new_play();
        source.send_event(&with(play.clone(), json!({"ts": play["ts"].as_i64().unwrap() - 20 * DAY_MS})));
    }
}

fn order(storm: &Storm, arguments: &[&str]) {
    storm.pipeline.consumer(arguments).arg("--yes").succeed();
}

fn listed(users: &[i64]) -> String {
    users.iter().map(i64::to_string).collect::<Vec<_>>().join(",")
}
