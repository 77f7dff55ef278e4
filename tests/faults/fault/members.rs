//! Faults of the consumers themselves.

use std::thread;
use std::time::Duration;

use rustix::process::Signal;
use sparkify_tests::Running;

use crate::lab::Service;
use crate::stores::SINKS;
use crate::storm::Storm;

pub fn kill_one(storm: &mut Storm) {
    storm.wait_for_groups();
    storm.feed.surge();
    drop(storm.take_member());
    storm.join();
}

pub fn kill_all(storm: &mut Storm) {
    storm.wait_for_groups();
    storm.feed.surge();
    let count = std::mem::take(&mut storm.members).len();
    (0..count).for_each(|_| storm.join());
}

pub fn join_and_leave(storm: &mut Storm) {
    for _ in 0..2 {
        storm.join();
        storm.feed.surge();
        storm.members.last_mut().unwrap().wait_until_ready();
        storm.feed.surge();
        storm.take_member().stop();
    }
}

/// The members stop wherever they are, perhaps holding locks.
pub fn freeze(storm: &mut Storm) {
    storm.wait_for_groups();
    storm.feed.surge();
    let frozen = replace_with_corrections(storm);
    storm.settle();
    wake(storm, frozen);
}

/// The store stalls first, so that the members freeze with a whole batch still to write.
pub fn write_stale_batch(storm: &mut Storm, service: Service) {
    storm.wait_for_groups();
    // Just after a rebalance they would stall on reading their positions instead.
    storm.wait_for_progress(SINKS);
    storm.lab.nodes[&service].iter().for_each(|node| node.process().freeze().unwrap());
    storm.feed.surge();
    storm.feed.flush();
    // A stalled member gives no sign of holding its batch. Too short a wait only makes the fault milder.
    thread::sleep(Duration::from_millis(500));
    let frozen = replace_with_corrections(storm);
    storm.lab.nodes[&service].iter().for_each(|node| node.process().thaw().unwrap());
    // Any longer, and they would wake to a timeout instead of writing.
    storm.wait_for_progress(SINKS.iter().filter(|sink| sink.service == Some(service)));
    wake(storm, frozen);
}

/// Freezes the members, and has a new one store corrections of the plays that they hold.
pub fn replace_with_corrections(storm: &mut Storm) -> Vec<Running> {
    let mut frozen = std::mem::take(&mut storm.members);
    frozen.iter_mut().for_each(|member| member.signal(Signal::Stop));
    storm.feed.source().correct_recent_plays();
    storm.join();
    frozen
}

pub fn wake(storm: &mut Storm, mut frozen: Vec<Running>) {
    frozen.iter_mut().for_each(|member| member.signal(Signal::Cont));
    storm.members.extend(frozen);
    storm.wait_for_groups();
    storm.take_member().stop();
}
