//! The stores that the flags name. This is the only list of them.

pub mod answer;
pub mod batch;
pub mod cassandra;
pub mod catalogue;
pub mod contract;
pub mod lake;
mod ownership;
pub mod position;
pub mod postgres;
pub mod quality;
pub mod removing;
mod secure;

use std::fmt;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use sparkify_runtime::{Namespace, Usage};

use crate::store::contract::{Connection, Profile};

pub const ANSWER_WITHIN: Duration = Duration::from_secs(20);

pub const PROFILES: [&Profile; 3] = [&postgres::PROFILE, &cassandra::PROFILE, &lake::PROFILE];

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum StoreName {
    Postgres,
    Cassandra,
    Lake,
}

#[derive(clap::Args)]
pub struct StoreOptions {
    /// The stores to use [default: postgres, cassandra and, if --lake is set, lake]
    #[arg(long, env = "SPARKIFY_SINK", global = true, value_delimiter = ',', value_name = "STORE,…")]
    #[arg(help_heading = "Options")]
    pub sink: Vec<StoreName>,

    #[command(flatten)]
    pub postgres: postgres::Options,

    #[command(flatten)]
    pub cassandra: cassandra::Options,

    #[command(flatten)]
    pub lake: lake::Options,
}

impl StoreOptions {
    pub fn allows(&self, name: StoreName) -> bool {
        self.sink.is_empty() || self.sink.contains(&name)
    }

    /// For a command that can read only one store, and so must not seem to answer from another.
    pub fn require(&self, name: StoreName) -> Result<()> {
        let shown = format!("{name:?}").to_lowercase();
        let refusal = Usage(format!("this reads {shown}, which --sink or SPARKIFY_SINK leaves out"));
        ensure!(self.allows(name), refusal);
        Ok(())
    }

    pub fn load(&self, namespace: &Namespace) -> Result<Vec<Store>> {
        let mut stores = Vec::new();
        if self.allows(StoreName::Postgres) {
            stores.push(Store::Postgres(Box::new(self.postgres.load(namespace)?)));
        }
        if self.allows(StoreName::Cassandra) {
            stores.push(Store::Cassandra(Box::new(self.cassandra.load(namespace)?)));
        }
        if self.sink.contains(&StoreName::Lake) || self.sink.is_empty() && self.lake.is_set() {
            stores.push(Store::Lake(Box::new(self.lake.load(namespace)?)));
        }
        Ok(stores)
    }
}

/// Where a store is and how to sign in. It displays without its secrets.
#[derive(Clone)]
pub enum Store {
    Postgres(Box<postgres::Settings>),
    Cassandra(Box<cassandra::Settings>),
    Lake(Box<lake::Settings>),
}

impl Store {
    pub fn profile(&self) -> &'static Profile {
        match self {
            Store::Postgres(_) => &postgres::PROFILE,
            Store::Cassandra(_) => &cassandra::PROFILE,
            Store::Lake(_) => &lake::PROFILE,
        }
    }

    /// With no backlog, the least time from one batch to the next.
    pub fn linger(&self) -> Duration {
        match self {
            Store::Postgres(_) | Store::Cassandra(_) => Duration::ZERO,
            Store::Lake(settings) => settings.flush_every,
        }
    }

    pub async fn open(&self) -> Result<Box<dyn Connection>> {
        Ok(match self {
            Store::Postgres(settings) => Box::new(settings.connect().await?),
            Store::Cassandra(settings) => Box::new(settings.connect().await?),
            Store::Lake(settings) => Box::new(lake::Lake::connect(settings).await?),
        })
    }

    /// Does one command's work on a new connection, and names the store in any error.
    pub async fn with<T>(&self, work: impl AsyncFnOnce(&mut dyn Connection) -> Result<T>) -> Result<T> {
        visit(self, self.open(), async |store| work(&mut **store).await).await
    }
}

/// [`Store::with`], for work that only one kind of store can do.
pub async fn visit<C, T>(
    store: &impl fmt::Display,
    connect: impl Future<Output = Result<C>>,
    work: impl AsyncFnOnce(&mut C) -> Result<T>,
) -> Result<T> {
    let connect = tokio::time::timeout(ANSWER_WITHIN, connect);
    let outcome = async { work(&mut connect.await.context("no answer")??).await };
    outcome.await.with_context(|| store.to_string())
}

impl fmt::Display for Store {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Store::Postgres(settings) => settings.fmt(formatter),
            Store::Cassandra(settings) => settings.fmt(formatter),
            Store::Lake(settings) => settings.fmt(formatter),
        }
    }
}
