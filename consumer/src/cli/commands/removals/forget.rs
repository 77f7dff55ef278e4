//! `consumer forget`.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use humantime::format_duration;
use sparkify_runtime::Cluster;
use sparkify_schemas::{Kind, Order};

use super::count::{Count, Scope};
use super::{Standing, issue, name_time, name_users, user_file};
use crate::cli::consent::Consent;
use crate::cli::output::print;
use crate::clock::now_ms;
use crate::ingest::Upstream;
use crate::store::Store;

#[derive(clap::Args)]
pub struct Options {
    /// The users' ids
    #[arg(long, value_delimiter = ',', value_name = "ID,…", required_unless_present = "users_from")]
    #[arg(allow_negative_numbers = true, value_parser = |id: &str| id.trim().parse::<i64>())]
    user: Vec<i64>,

    /// A file of ids, one a line, or a CSV file with a userId column
    #[arg(long, value_name = "FILE")]
    users_from: Option<PathBuf>,

    /// Let these users' later records in again; what was removed stays removed
    #[arg(long)]
    lift: bool,

    #[command(flatten)]
    consent: Consent,
}

pub async fn run(options: &Options, upstream: &Upstream, stores: &[Store]) -> Result<()> {
    let mut users = options.user.clone();
    if let Some(path) = &options.users_from {
        users.extend(user_file::read(path)?);
    }
    users.sort_unstable();
    users.dedup();
    let standing = Standing::gather(upstream, stores).await?;
    // A script must not take a user for erased after a slip in the namespace.
    ensure!(
        standing.has_topics || standing.stores.iter().any(|reached| !matches!(reached.progress, Ok(None))),
        "nothing was changed: namespace {} has no topics or tables; check --namespace, or run `consumer` first",
        upstream.cluster.settings().namespace
    );
    standing.warn(&upstream.cluster)?;
    let (forgotten, others): (Vec<_>, Vec<_>) = users.iter().partition(|&&user| standing.removals.is_forgotten(user));

    if options.lift {
        mention("Not forgotten, so there is nothing to lift", &others)?;
        if forgotten.is_empty() {
            return Ok(());
        }
        let item =
            format!("{}: what was sent until now stays removed, unless it is sent again", name_users(&forgotten));
        options.consent.ask("The later records of these users will be stored", &[item])?;
        return issue(upstream, vec![Order::Lift { users: forgotten }]);
    }

    mention("Forgotten already", &forgotten)?;
    if others.is_empty() {
        return print(&remaining_copies(upstream)?);
    }
    let count = Count::in_any(&Scope::Users(others.iter().copied().collect()), upstream, &standing).await?;
    let unseen: Vec<_> = others.iter().copied().filter(|user| !count.users.contains(user)).collect();
    mention("No plays were found, so check the id", &unseen)?;
    print(&remaining_copies(upstream)?)?;
    let heading = "All events of these users, past and future, will be removed from every store";
    options.consent.ask(heading, &[format!("{}: {count}", name_users(&others))])?;
    issue(upstream, vec![Order::Forget { users: others }])
}

fn mention(remark: &str, users: &[i64]) -> Result<()> {
    if users.is_empty() { Ok(()) } else { print(&format!("{remark}: {}.", name_users(users))) }
}

fn remaining_copies(upstream: &Upstream) -> Result<String> {
    let namespace = &upstream.cluster.settings().namespace;
    let mut copies = Vec::new();
    for topic in [namespace.topic(Kind::Event), namespace.dead_letters()] {
        if upstream.cluster.topic(&topic)?.is_some() {
            copies.push(format!("Kafka: their records on {topic}, {}", kept_until(&upstream.cluster, &topic)));
        }
    }
    let vacuum_after = upstream.lake.as_ref().map(|lake| format!(" ({})", format_duration(lake.vacuum_after)));
    copies.extend([
        "Cassandra: tombstones with their keys, and the rows under them, until a compaction after gc_grace_seconds \
         (10 days unless changed)"
            .into(),
        "Postgres: dead rows until a vacuum lets their space be used again, and the WAL until it is recycled".into(),
        format!("a lake: the replaced files, until --lake-vacuum-after{} has passed", vacuum_after.unwrap_or_default()),
        "back-ups, snapshots and your log files, until you delete them; a restored store forgets the users again"
            .into(),
        format!("the ids alone, on {} and in each store, until `consumer drop`", namespace.removals()),
    ]);
    Ok(format!("These copies remain, where no query finds them:\n  {}", copies.join("\n  ")))
}

fn kept_until(cluster: &Cluster, topic: &str) -> String {
    match cluster.retention(topic) {
        Ok(Some(keep)) => {
            let until = (now_ms() / 1000).saturating_add_unsigned(keep.as_secs()).saturating_mul(1000);
            format!("until {}, when its retention has passed, and then until their segment expires", name_time(until))
        }
        Ok(None) => "for ever, unless you limit that, as with `consumer retain kafka=7days`".into(),
        Err(_) => "until its retention, which we may not read, has passed".into(),
    }
}
