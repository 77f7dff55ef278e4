//! `consumer retract`.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use hashbrown::HashSet;
use sparkify_schemas::{Kind, Order, Period, parse_time_flag};

use super::count::{Count, Scope};
use super::{Standing, issue, name_time, name_users};
use crate::cli::consent::Consent;
use crate::cli::output::print;
use crate::cli::period::period;
use crate::ingest::{Records, Upstream};
use crate::store::contract::{NoTables, Tracked};
use crate::store::{StoreName, StoreOptions, postgres, visit};

#[derive(clap::Args)]
pub struct Options {
    /// The first instant of the period, such as 2018-11-15 or 2018-11-15T16:30Z; UTC unless it says otherwise
    #[arg(long, value_name = "TIME", value_parser = parse_time_flag)]
    from: i64,
    /// The first instant after it
    #[arg(long, value_name = "TIME", value_parser = parse_time_flag)]
    to: i64,
    #[command(flatten)]
    consent: Consent,
}

pub async fn run(options: &Options, upstream: &Upstream, store_options: &StoreOptions) -> Result<()> {
    let period = period(Some(options.from), Some(options.to))?;
    let stores = store_options.load(&upstream.cluster.settings().namespace)?;
    let standing = Standing::gather(upstream, &stores).await?;
    standing.warn(&upstream.cluster)?;
    let group = upstream.cluster.settings().namespace.group(postgres::PROFILE.name);
    // A retraction reaches Postgres even if --sink leaves it out.
    if standing.has_topics && (store_options.allows(StoreName::Postgres) || upstream.cluster.has_group(&group)?) {
        require_earlier_plays(period, upstream, store_options).await?;
    }

    let count = Count::in_any(&Scope::Period(period), upstream, &standing).await?;
    if count.is_zero() {
        print(
            "No plays were found in this period, so check --from and --to. Times are UTC unless they say otherwise.",
        )?;
    }
    let heading = "The events of this period that were sent until now will be removed from every store";
    options.consent.ask(heading, &[format!("{} to {}: {count}", name_time(options.from), name_time(options.to))])?;
    issue(upstream, vec![Order::Retract { period }])
}

/// A user whose newest play is retracted gets the name of their next newest, which only its record has.
async fn require_earlier_plays(period: Period, upstream: &Upstream, store_options: &StoreOptions) -> Result<()> {
    let (profile, kafka) = (&postgres::PROFILE, upstream.cluster.settings());
    let history = upstream.history(profile).await?;
    let is_compacted = !upstream.compacted(vec![Kind::Event]).await.unwrap_or_default().is_empty();
    let is_whole = |positions: &_| history.lost_records(Kind::Event, positions) == 0 && !is_compacted;

    let settings = store_options.postgres.load(&kafka.namespace)?;
    let needed =
        visit(&settings, settings.connect(), async |postgres| match is_whole(&postgres.progress().await?.positions) {
            true => Ok(Vec::new()),
            false => postgres.plays_needed_by_retraction(period).await,
        });
    let mut lacking: HashSet<_> = match needed.await {
        Err(error) if error.is::<NoTables>() || is_whole(&Default::default()) => return Ok(()),
        needed => needed.context("records are gone, and it is not known whether a retraction needs them")?,
    }
    .into_iter()
    .collect();
    if lacking.is_empty() {
        return Ok(());
    }

    let events = history.parts().filter(|(source, _)| source.kind == Kind::Event);
    let all: BTreeMap<_, _> = events.map(|(source, part)| (source.clone(), 0..part.end)).collect();
    Records::visit(kafka, profile, &history, &all, |_, _, message| {
        if let Some(play) = message.decode(Kind::Event).ok().as_ref().and_then(|record| record.play()) {
            lacking.remove(&play.key);
        }
        Ok(())
    })?;
    // Such a user's rows are on their way out.
    let mut users: Vec<_> = lacking.iter().map(|play| play.user_id).collect();
    users.retain(|&user| !history.known.removals.is_forgotten(user));
    users.sort_unstable();
    ensure!(
        users.is_empty(),
        "nothing was changed: Postgres's row in `users` would have to fall back on a play whose record is gone, for {}. \
         Name the lake with --lake if there is one, or replay the logs with those users' last plays before the period",
        name_users(&users)
    );
    Ok(())
}
