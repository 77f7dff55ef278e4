//! Counts the plays that a removal would take, for its command to say before it asks.

use std::collections::BTreeMap;
use std::fmt;

use anyhow::Result;
use hashbrown::HashSet;
use sparkify_runtime::counted;
use sparkify_schemas::{Kind, Period, Subject, Subjects};

use super::{Reached, Standing};
use crate::clock::now_ms;
use crate::ingest::{Filter, Filtered, Records, Upstream};
use crate::store::contract::Profile;
use crate::store::position::{Positions, next_offset};
use crate::store::{Store, postgres, visit};

pub enum Scope {
    Users(HashSet<i64>),
    Period(Period),
}

#[derive(Default)]
pub struct Count {
    /// The store that was counted, if one could be.
    store: Option<&'static str>,
    stored: u64,
    /// Those of the history that the store has not had yet.
    waiting: u64,
    /// Those of the scope's users who have a play.
    pub users: HashSet<i64>,
}

impl Count {
    /// The store that keeps plays longest has those of all the others. Among equals Postgres, the quickest, comes first.
    pub async fn in_any(scope: &Scope, upstream: &Upstream, standing: &Standing<'_>) -> Result<Count> {
        let (answered, now) = (standing.stores.iter().filter(|it| matches!(it.progress, Ok(Some(_)))), now_ms());
        let reached = answered.min_by_key(|it| standing.removals.horizon(it.store.profile().name, now));
        Count::take(scope, upstream, standing, reached).await
    }

    /// With no store, only the history is counted.
    pub async fn take(
        scope: &Scope,
        upstream: &Upstream,
        standing: &Standing<'_>,
        reached: Option<&Reached<'_>>,
    ) -> Result<Count> {
        let (mut count, mut positions) = (Count::default(), &Positions::new());
        if let Some(Reached { store, progress: Ok(Some(progress)) }) = reached {
            count.add_stored(scope, store).await?;
            positions = &progress.positions;
        }
        if standing.has_topics {
            let profile = reached.map_or(&postgres::PROFILE, |reached| reached.store.profile());
            count.add_waiting(scope, upstream, profile, positions).await?;
        }
        Ok(count)
    }

    pub fn is_zero(&self) -> bool {
        self.stored + self.waiting == 0
    }

    async fn add_stored(&mut self, scope: &Scope, store: &Store) -> Result<()> {
        self.store = Some(store.profile().name);
        match (store, scope) {
            (Store::Postgres(settings), &Scope::Period(period)) => {
                self.stored = visit(store, settings.connect(), async |it| it.count_plays(period).await).await?;
            }
            (Store::Postgres(settings), Scope::Users(users)) => {
                let users: Vec<_> = users.iter().copied().collect();
                let plays = visit(store, settings.connect(), async |it| it.count_plays_of(&users).await).await?;
                self.stored = plays.values().sum();
                self.users.extend(plays.keys());
            }
            _ => {
                let table = store.profile().tables[0];
                let subjects = Subjects::of(table);
                let mut take = |row: &[sparkify_schemas::Value]| {
                    self.stored += u64::from(self.note(scope, subjects.read(row)));
                    Ok(())
                };
                store.with(async |it| it.scan(table, &mut take).await).await?;
            }
        }
        Ok(())
    }

    async fn add_waiting(
        &mut self,
        scope: &Scope,
        upstream: &Upstream,
        profile: &Profile,
        at: &Positions,
    ) -> Result<()> {
        let history = upstream.history_at_hand(profile).await?;
        let events = history.parts().filter(|(source, _)| source.kind == Kind::Event);
        let unread: BTreeMap<_, _> = events.map(|(it, part)| (it.clone(), next_offset(at, it)..part.end)).collect();
        let filter = Filter::new(profile, history.known.removals.clone(), now_ms());
        Records::visit(upstream.cluster.settings(), profile, &history, &unread, |_, _, message| {
            if let Filtered::Admitted(record) = filter.admit(Kind::Event, message)
                && let Some(play) = record.play()
            {
                let subject = Subject { user: Some(play.key.user_id), ts: Some(play.key.ts) };
                self.waiting += u64::from(self.note(scope, subject));
            }
            Ok(())
        })
    }

    /// Says whether the play is in the scope.
    fn note(&mut self, scope: &Scope, play: Subject) -> bool {
        match scope {
            Scope::Period(period) => play.ts.is_some_and(|ts| period.contains(ts)),
            Scope::Users(users) => {
                let user = play.user.filter(|user| users.contains(user));
                self.users.extend(user);
                user.is_some()
            }
        }
    }
}

impl fmt::Display for Count {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let [stored, waiting] = [self.stored, self.waiting].map(|plays| counted(plays, "play"));
        match self.store {
            None => write!(formatter, "{waiting} in the history"),
            Some(store) if self.waiting == 0 => write!(formatter, "{stored} in {store}"),
            Some(store) => write!(formatter, "{stored} in {store}, and {waiting} that it has yet to store"),
        }
    }
}
