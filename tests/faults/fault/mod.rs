//! The faults. Each strikes while the consumers write, and is over when it returns.

mod members;
mod removals;
mod servers;
mod topics;

use std::fmt;

use crate::lab::{Lab, Service};
use crate::stores::SINKS;
use crate::storm::Storm;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    KillMember,
    KillAllMembers,
    JoinAndLeave,
    FreezeMembers,
    StaleWrite(Service),
    KillServer(Service),
    FreezeServer(Service),
    HangConnections(Service),
    RestoreServer(Service),
    ReadOnlyPostgres,
    FullPostgres,
    UnwritableLake,
    /// By its name.
    DropStore(&'static str),
    ForgetAndKill,
    RetractAndKill,
    RemoveAllAtOnce,
    RemoveUnderFrozenMembers,
    RestoreRemovedRows(Service),
    LoseRemovals,
    AbortTransactions,
    AddPartitions,
    RemakeTopics,
    TrimTopics,
    RestorePastRetention,
    RetentionGap,
    LoseTail,
}

impl Fault {
    /// After these the lake is the only history, or has a gap, or its order is lost. So it may not be refilled.
    pub const LAST: [Self; 6] = [
        Self::TrimTopics,
        Self::RemakeTopics,
        Self::AddPartitions,
        Self::RetentionGap,
        Self::RestorePastRetention,
        Self::LoseTail,
    ];

    /// All the others that a lab of private servers allows.
    pub fn repeatable(lab: &Lab) -> Vec<Self> {
        let mut faults = vec![Self::KillMember, Self::KillAllMembers, Self::JoinAndLeave, Self::FreezeMembers];
        faults.extend([Self::ReadOnlyPostgres, Self::FullPostgres, Self::AbortTransactions]);
        faults.extend([Self::ForgetAndKill, Self::RetractAndKill, Self::RemoveAllAtOnce]);
        faults.extend([Self::RemoveUnderFrozenMembers, Self::LoseRemovals]);
        faults.extend(lab.nodes.keys().flat_map(|&it| [Self::KillServer(it), Self::FreezeServer(it)]));
        faults.extend(lab.proxies.keys().map(|&service| Self::HangConnections(service)));
        let stores = SINKS.iter().filter_map(|sink| sink.service).filter(|it| lab.nodes.contains_key(it));
        faults.extend(
            stores.flat_map(|it| [Self::StaleWrite(it), Self::RestoreServer(it), Self::RestoreRemovedRows(it)]),
        );
        faults.extend((!lab.nodes.contains_key(&Service::S3)).then_some(Self::UnwritableLake));
        faults.extend(SINKS.iter().map(|sink| Self::DropStore(sink.name)));
        faults
    }

    pub fn strike(self, storm: &mut Storm) {
        match self {
            Self::KillMember => members::kill_one(storm),
            Self::KillAllMembers => members::kill_all(storm),
            Self::JoinAndLeave => members::join_and_leave(storm),
            Self::FreezeMembers => members::freeze(storm),
            Self::StaleWrite(service) => members::write_stale_batch(storm, service),
            Self::KillServer(service) => servers::kill(storm, service),
            Self::FreezeServer(service) => servers::freeze(storm, service),
            Self::HangConnections(service) => servers::hang_connections(storm, service),
            Self::RestoreServer(service) => servers::restore(storm, service),
            Self::ReadOnlyPostgres => servers::make_postgres_read_only(storm),
            Self::FullPostgres => servers::fill_postgres(storm),
            Self::UnwritableLake => servers::block_lake(storm),
            Self::DropStore(name) => servers::drop_store(storm, name),
            Self::ForgetAndKill => removals::forget_and_kill(storm),
            Self::RetractAndKill => removals::retract_and_kill(storm),
            Self::RemoveAllAtOnce => removals::remove_all_at_once(storm),
            Self::RemoveUnderFrozenMembers => removals::remove_under_frozen_members(storm),
            Self::RestoreRemovedRows(service) => removals::restore_removed_rows(storm, service),
            Self::LoseRemovals => removals::lose_removals(storm),
            Self::AbortTransactions => topics::abort_transactions(storm),
            Self::AddPartitions => topics::add_partitions(storm),
            Self::RemakeTopics => topics::remake(storm),
            Self::TrimTopics => topics::trim(storm),
            Self::RestorePastRetention => topics::restore_past_retention(storm),
            Self::LoseTail => topics::lose_tail(storm),
            Self::RetentionGap => topics::open_and_accept_gap(storm),
        }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{self:?}")
    }
}
