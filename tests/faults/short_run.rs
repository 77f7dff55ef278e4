//! Every kind of fault, in storms that run side by side. Each has private servers only where it disturbs them.

use crate::fault::Fault::{self, *};
use crate::lab::{Lab, Service};
use crate::stores::SINKS;
use crate::storm::{Storm, Timeouts};

fn survive(private: &[Service], seed: u64, faults: &[Fault]) {
    Storm::begin(Lab::start(private, 1), Timeouts::Brief, seed).run(faults);
}

#[test]
fn cassandra_fails() {
    let it = Service::Cassandra;
    survive(&[it], 1, &[StaleWrite(it), KillServer(it)]);
}

#[test]
fn consumers_die_freeze_join_and_leave() {
    survive(&[], 2, &[KillAllMembers, KillMember, FreezeMembers, JoinAndLeave]);
}

#[test]
fn kafka_fails() {
    let it = Service::Kafka;
    survive(&[it], 3, &[KillServer(it), HangConnections(it), LoseTail]);
}

#[test]
fn postgres_fails() {
    let it = Service::Postgres;
    let faults = [
        StaleWrite(it),
        KillServer(it),
        FreezeServer(it),
        HangConnections(it),
        ReadOnlyPostgres,
        FullPostgres,
        RestoreServer(it),
        RestoreRemovedRows(it),
        RestorePastRetention,
    ];
    survive(&[it], 4, &faults);
}

#[test]
fn removals_race_writes_and_each_other() {
    survive(&[], 7, &[ForgetAndKill, RetractAndKill, RemoveAllAtOnce, RemoveUnderFrozenMembers, LoseRemovals]);
}

#[test]
fn s3_fails() {
    let it = Service::S3;
    survive(&[it], 6, &[StaleWrite(it), KillServer(it)]);
}

#[test]
fn stores_are_dropped_and_topics_change() {
    let mut faults = vec![AbortTransactions, UnwritableLake];
    faults.extend(SINKS.iter().map(|sink| DropStore(sink.name)));
    faults.extend([TrimTopics, RemakeTopics, AddPartitions, RetentionGap]);
    survive(&[], 5, &faults);
}
