//! A store's part in removals.
//!
//! The worker filters every batch by all the removals that it knows, and has the store record them first. So what is
//! left to a store is to take out the rows that it had before, and to refuse a batch that was filtered by too few.
//! In return the worker writes no event of a removal's users or period until that removal is finished, so every such
//! row that the store finds is one to take out.

use anyhow::Result;
use async_trait::async_trait;
use sparkify_schemas::{Removal, Removals};

use super::batch::Batch;

/// How far a store has carried out one removal that it has recorded.
#[derive(Clone, Debug, PartialEq, serde::Serialize)]
pub struct Carried {
    pub id: String,
    pub is_finished: bool,
    /// The plays that it has taken out so far.
    pub plays: u64,
}

/// What is left after a step.
pub enum Next {
    /// Every removal is finished, and nothing is due to expire.
    Nothing,
    AnotherStep,
    /// A retraction took these users' newest plays. It needs [`Remover::restore_users`] to go on.
    NewestPlays {
        removal: String,
        users: Vec<i64>,
    },
}

/// Any number of members may call these at once, and be killed or frozen in any of them.
#[async_trait(?Send)]
pub trait Remover {
    /// Those that the store has recorded. They outlive `clear`. It changes nothing, and format 1 has none.
    async fn removals(&mut self) -> Result<Vec<Removal>>;

    /// Keeps the removals for good. Those that it has already are left as they are.
    ///
    /// From then on, a write whose batch was filtered without one of them fails with `Moved`, and leaves no row that it
    /// covers. A row of `users` that comes from a retracted play gives way to any other play.
    async fn record(&mut self, removals: &[Removal]) -> Result<()>;

    /// Does under a second of work on the oldest unfinished removal, or else on expiry as of `now_ms`.
    ///
    /// `removals` are those that it has recorded. An event must be gone within a day of passing the horizon, and stay
    /// until it has. What is derived from plays follows them.
    async fn remove(&mut self, removals: &Removals, now_ms: i64) -> Result<Next>;

    /// Answers [`Next::NewestPlays`] with the newest play that the history has left for each of those users.
    ///
    /// A play that was written meanwhile and is as new stays. A user who has no play left goes.
    async fn restore_users(&mut self, removal: &str, newest: Batch) -> Result<()>;
}
