//! Sends probe plays among a steady load, and times each until both stores return it.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use rdkafka::ClientConfig;
use rdkafka::producer::{BaseRecord, DefaultProducerContext, ThreadedProducer};
use serde_json::json;
use sparkify_tests::records::{play, with};

use crate::rig::{Namespace, Rig};
use crate::sample::Sample;
use crate::timing::Background;

/// A probe is timed from its place in this schedule, even if it went out late, so a stall counts in full.
const PROBE_EVERY: Duration = Duration::from_millis(37);
const POLL_EVERY: Duration = Duration::from_millis(4);
const WARM_UP: Duration = Duration::from_secs(15);
const IDLE: Duration = Duration::from_secs(20);

#[derive(clap::Args)]
pub struct Options {
    /// Events a second
    #[arg(long, default_value_t = 5000)]
    rate: u64,
    /// How long to send probes
    #[arg(long, default_value_t = 30, value_parser = clap::value_parser!(u64).range(1..))]
    seconds: u64,
}

pub fn run(rig: &Rig, options: &Options) -> Result<()> {
    let namespace = rig.namespace()?;
    namespace.run("consumer --until-caught-up")?;
    let mut consumer = Background::start(&mut namespace.command("consumer"))?;
    let (rate, events) = (options.rate, options.rate * (options.seconds + 2 * WARM_UP.as_secs()));
    let line = format!("producer generate --shape live --songs 10000 --rate {rate} --events {events}");
    let load = Background::start(&mut namespace.command(&line))?;
    sleep(WARM_UP);
    let (began, before) = (Instant::now(), namespace.count_events());
    let delays = probe(&namespace, 0, || began.elapsed().as_secs() < options.seconds)?;
    let achieved = (namespace.count_events() - before) as f64 / began.elapsed().as_secs_f64();
    ensure!(achieved > 0.95 * rate as f64, "the load ran at only {achieved:.0} events/s");
    drop(load);
    let [median, tail, worst] = [delays.median(), delays.quantile(0.99), delays.quantile(1.0)];
    println!(
        "Send to readable at {rate} events/s: median {median:.0} ms, 99th percentile {tail:.0} ms, worst {worst:.0} ms"
    );

    // The runtime ends its spare threads after ten seconds, and their CPU time goes with them.
    sleep(WARM_UP);
    let before = consumer.cpu_seconds()?;
    sleep(IDLE);
    ensure!(consumer.is_running()?, "the consumer has exited");
    println!("Idle: {:.2}% of a core", 100.0 * (consumer.cpu_seconds()? - before) / IDLE.as_secs_f64());
    Ok(())
}

/// Milliseconds for each probe that is sent while it `goes_on`. Each round in a namespace needs its own number.
pub fn probe(namespace: &Namespace, round: i64, goes_on: impl Fn() -> bool) -> Result<Sample> {
    let (postgres, cassandra) = (namespace.rig.postgres(&namespace.name), namespace.rig.cassandra(&namespace.name));
    let mut settings = ClientConfig::new();
    settings.set("bootstrap.servers", &namespace.rig.servers.kafka).set("linger.ms", "0");
    let producer: ThreadedProducer<DefaultProducerContext> = settings.create()?;
    // A probe has a user of its own. Postgres commits its tables together, and Cassandra is asked for each.
    let is_stored = |user: i64| {
        !postgres.query(&format!("SELECT 1 FROM {{ns}}.users WHERE user_id = {user}")).is_empty()
            && [
                format!("song_listeners WHERE song = 'probe' AND userid = {user}"),
                format!("user_session_library WHERE userid = {user} AND sessionid = {user}"),
                format!("session_library WHERE sessionid = {user}"),
            ]
            .iter()
            .all(|rest| !cassandra.query(&format!("SELECT userid FROM {{ns}}.{rest}")).is_empty())
    };
    let (began, topic) = (Instant::now(), namespace.events_topic());
    let (mut delays, mut waiting, mut sent) = (Sample::default(), Vec::new(), 0);
    while goes_on() || !waiting.is_empty() {
        if goes_on() && began.elapsed() >= PROBE_EVERY * sent {
            sent += 1;
            let user = -(round << 32) - i64::from(sent);
            let event = with(play(1, 1, 1), json!({"userId": user, "sessionId": user, "song": "probe"})).to_string();
            waiting.push((user, began + PROBE_EVERY * (sent - 1)));
            producer.send(BaseRecord::to(&topic).key(&user.to_string()).payload(&event)).map_err(|(error, _)| error)?;
        }
        sleep(POLL_EVERY);
        // Only the oldest is asked for until it arrives, so that a stall does not multiply the queries.
        while let Some(&(_, since)) = waiting.first().filter(|(user, _)| is_stored(*user)) {
            delays.add(since.elapsed().as_secs_f64() * 1000.0);
            waiting.remove(0);
        }
        ensure!(waiting.first().is_none_or(|(_, since)| since.elapsed().as_secs() < 60), "a probe never arrived");
    }
    Ok(delays)
}
