//! `consumer drop`.

use anyhow::{Result, bail};
use futures::executor::block_on;
use rdkafka::error::RDKafkaErrorCode as Code;
use sparkify_runtime::{Cluster, grouped};

use crate::cli::consent::{Consent, require_no_members};
use crate::cli::output::print;
use crate::store::{PROFILES, Store};

#[derive(clap::Args)]
pub struct Options {
    /// Remove the topics even though --sink is given
    #[arg(long)]
    topics: bool,
    #[command(flatten)]
    consent: Consent,
}

pub async fn run(options: &Options, cluster: &Cluster, stores: &[Store], is_everything: bool) -> Result<()> {
    let namespace = &cluster.settings().namespace;
    let with_topics = is_everything || options.topics;
    let is_named = |name| stores.iter().any(|store| store.profile().name == name);
    // Every store's group reads the topics, whether or not that store is named.
    let affected: Vec<_> = PROFILES.into_iter().filter(|profile| with_topics || is_named(profile.name)).collect();
    let require_stopped = || affected.iter().try_for_each(|profile| require_no_members(cluster, profile));
    require_stopped()?;

    let (mut items, mut groups, mut topics) = (Vec::new(), Vec::new(), Vec::new());
    for store in stores {
        let tables = store.with(async |sink| sink.inventory().await).await?;
        items.extend(tables.iter().map(|item| format!("{item} in {store}")));
    }
    let mut has_other_stores = false;
    for profile in &affected {
        let group = namespace.group(profile.name);
        if cluster.has_group(&group)? {
            if !is_named(profile.name) {
                has_other_stores = true;
                print(&format!("What {} has stored stays: it is not among the stores named.", profile.name))?;
            }
            items.push(format!("group {group}"));
            groups.push(group);
        }
    }
    for name in namespace.all_topics().into_iter().filter(|_| with_topics) {
        match cluster.topic(&name)? {
            Some(topic) if cluster.is_ours(&name)? => {
                let records = topic.offsets.iter().map(|held| (held.end - held.start) as u64).sum();
                let mut item = format!("topic {name}, with {} records", grouped(records));
                if name == namespace.removals() && records > 0 {
                    if has_other_stores {
                        print(&format!("Topic {name} stays: its removals hold as long as any store does."))?;
                        continue;
                    }
                    item += "; a replay can then bring back forgotten users and retracted events";
                }
                items.push(item);
                topics.push(name);
            }
            Some(_) => print(&format!("Topic {name} stays: we did not create it."))?,
            None => {}
        }
    }
    if items.is_empty() {
        return print(&format!("Namespace {namespace} has nothing to drop."));
    }
    if !with_topics {
        print("The topics stay. They can bring back only the rows whose records they still hold.")?;
    }
    options
        .consent
        .ask("These will be destroyed, with any schema or keyspace of ours that they leave empty", &items)?;
    require_stopped()?;

    for store in stores {
        store.with(async |sink| sink.destroy().await).await?;
    }
    delete_from_kafka(cluster, &groups, &topics)?;
    print("Dropped.")
}

fn delete_from_kafka(cluster: &Cluster, groups: &[String], topics: &[String]) -> Result<()> {
    let [groups, topics] = [groups, topics].map(|names| names.iter().map(String::as_str).collect::<Vec<_>>());
    let outcomes = cluster.administer(|admin, options| {
        let mut outcomes = Vec::new();
        if !groups.is_empty() {
            outcomes.extend(block_on(admin.delete_groups(&groups, options))?);
        }
        if !topics.is_empty() {
            outcomes.extend(block_on(admin.delete_topics(&topics, options))?);
        }
        Ok(outcomes)
    })?;
    for outcome in outcomes {
        match outcome {
            Ok(_) | Err((_, Code::GroupIdNotFound | Code::UnknownTopicOrPartition)) => {}
            Err((name, code)) => bail!("cannot delete {name}: {code}"),
        }
    }
    Ok(())
}
