//! `consumer retain`.

use std::str::FromStr;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use sparkify_runtime::{Cluster, Usage, counted};
use sparkify_schemas::{Kind, Order, Period, Retention};

use super::count::{Count, Scope};
use super::{Standing, issue, name_time};
use crate::cli::consent::Consent;
use crate::cli::output::print;
use crate::clock::now_ms;
use crate::ingest::Upstream;
use crate::store::{PROFILES, Store, lake};

const KAFKA: &str = "kafka";

#[derive(clap::Args)]
pub struct Options {
    /// postgres, cassandra, lake or kafka, and a time such as 90days, 13months or forever
    #[arg(required = true, value_name = "STORE=TIME")]
    limits: Vec<Limit>,
    #[command(flatten)]
    consent: Consent,
}

#[derive(Clone)]
struct Limit {
    place: &'static str,
    /// As it was given. `None` is for ever.
    keep: Option<String>,
    /// The events before this would go now.
    horizon: Option<i64>,
    /// For Kafka, which knows no months: they count as long as the last ones were.
    length: Option<Duration>,
}

impl FromStr for Limit {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Limit, Self::Err> {
        let (name, time) = text.split_once('=').ok_or("expected STORE=TIME, as in postgres=13months")?;
        let mut places = PROFILES.iter().map(|profile| profile.name).chain([KAFKA]);
        let place = places.find(|place| *place == name).ok_or("the store is postgres, cassandra, lake or kafka")?;
        if time == "forever" {
            return Ok(Limit { place, keep: None, horizon: None, length: None });
        }
        let now = now_ms();
        let horizon = time.parse::<Retention>()?.horizon(now).ok_or("that is too long; say `forever`")?;
        let length = Some(Duration::from_millis(now.abs_diff(horizon)));
        Ok(Limit { place, keep: Some(time.into()), horizon: Some(horizon), length })
    }
}

pub async fn run(options: &Options, upstream: &Upstream, stores: &[Store]) -> Result<()> {
    let (cluster, limits) = (&*upstream.cluster, &options.limits);
    for (index, Limit { place, .. }) in limits.iter().enumerate() {
        ensure!(limits[..index].iter().all(|it| it.place != *place), Usage(format!("{place} is named twice")));
    }
    let standing = Standing::gather(upstream, stores).await?;
    standing.warn(cluster)?;
    let (mut items, mut orders, mut topics) = (Vec::new(), Vec::new(), Vec::new());
    for limit in limits {
        if limit.place == KAFKA {
            topics = plan_topics(limit, upstream, &mut items)?;
        } else {
            items.push(describe_store(limit, upstream, &standing).await?);
            orders.push(Order::Retain { store: limit.place.into(), keep: limit.keep.clone() });
        }
    }
    options.consent.ask("From now on", &items)?;

    if !topics.is_empty() {
        cluster.ensure_topics()?;
    }
    for (topic, keep) in topics {
        cluster.set_retention(&topic, keep)?;
        print(&format!("Set the retention of {topic}."))?;
    }
    if orders.is_empty() { Ok(()) } else { issue(upstream, orders) }
}

async fn describe_store(limit: &Limit, upstream: &Upstream, standing: &Standing<'_>) -> Result<String> {
    let Limit { place, keep, horizon, .. } = limit;
    let mut item = format!("{place} keeps events for {}", keep.as_deref().unwrap_or("ever"));
    if let Some(horizon) = *horizon {
        let reached = standing.stores.iter().find(|reached| reached.store.profile().name == *place);
        if let Some(Err(error)) = reached.map(|reached| &reached.progress) {
            bail!("nothing was changed, since the plays that would go cannot be counted: {error:#}");
        }
        let cluster = &upstream.cluster;
        ensure!(
            reached.is_some() || !cluster.has_group(&cluster.settings().namespace.group(place))?,
            "nothing was changed, since the plays that would leave {place} cannot be counted: name it with --{place}, \
             and in --sink if that is given"
        );
        let scope = Scope::Period(Period { from: None, to: Some(horizon) });
        let count = Count::take(&scope, upstream, standing, reached).await?;
        item += &format!("; those before {} go now: {count}", name_time(horizon - horizon % 1000));
        if *place == lake::PROFILE.name {
            item += ". They leave its archive too, from which the other stores are proved and rebuilt";
        }
    }
    if standing.removals.horizon(place, now_ms() - 60_000) > *horizon {
        item += &format!(". `consumer rebuild --sink {place}` brings back what has expired, if the history has it");
    }
    Ok(item)
}

/// The topics to change, each with its retention. Songs never expire, nor do the removals.
fn plan_topics(limit: &Limit, upstream: &Upstream, items: &mut Vec<String>) -> Result<Vec<(String, Option<Duration>)>> {
    let (cluster, mut topics): (&Cluster, _) = (&upstream.cluster, Vec::new());
    let namespace = &cluster.settings().namespace;
    let keep = limit.length;
    for name in [namespace.topic(Kind::Event), namespace.dead_letters()] {
        let mut item = format!("topic {name} keeps records for {}", limit.keep.as_deref().unwrap_or("ever"));
        match (cluster.topic(&name)?, limit.horizon) {
            (Some(_), _) if !cluster.is_ours(&name)? => {
                print(&format!("Topic {name} stays as it is: we did not create it."))?;
                continue;
            }
            (Some(topic), Some(horizon)) => {
                let younger = cluster.first_sent_since(&name, &topic.offsets, horizon)?;
                let older = younger.iter().zip(&topic.offsets).map(|(first, held)| (first - held.start) as u64).sum();
                item += &format!("; {} sent before that will go", counted(older, "record"));
            }
            _ => {}
        }
        items.push(item);
        topics.push((name, keep));
    }
    ensure!(!topics.is_empty(), "nothing was changed; set the retention of your own topics with kafka-configs.sh");
    if keep.is_some() {
        items.push(match upstream.lake {
            Some(_) => "the lake's archive keeps what Kafka drops, provided that its consumer stores it in time".into(),
            None => "with no --lake, rows stay when Kafka drops their records, but cannot be proved or rebuilt".into(),
        });
    }
    Ok(topics)
}
