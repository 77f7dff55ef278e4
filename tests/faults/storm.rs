//! Consumers that are fed steadily while faults strike, and the check of every store that follows each fault.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use rand::prelude::*;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaResult;
use rdkafka::{Offset, TopicPartitionList};
use sparkify_tests::{Pipeline, Running, eventually, wait_until};
use xtask::servers::s3;

use crate::fault::Fault;
use crate::feed::Feed;
use crate::lab::{Lab, Service};
use crate::stores::{SINKS, Sink};

/// With brief timeouts, a member that is not polled for this long loses its partitions.
pub const POLL_INTERVAL: Duration = Duration::from_secs(3);
const ASK_WITHIN: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Timeouts {
    Default,
    Brief,
}

pub struct Storm {
    pub members: Vec<Running>,
    pub feed: Feed,
    pub pipeline: Pipeline,
    pub lab: Lab,
    pub random: StdRng,
    /// A fault has taken records for good, so `verify` must say that it cannot prove everything.
    pub has_lost_records: bool,
    seed: u64,
    timeouts: Timeouts,
}

impl Storm {
    /// Three consumers make their first start at once, with no topics or tables there.
    pub fn begin(lab: Lab, timeouts: Timeouts, seed: u64) -> Self {
        let pipeline = Pipeline::on(lab.direct.clone());
        let pipeline = match lab.nodes.get(&Service::S3) {
            Some(servers) => pipeline.with_lake_on_s3(s3::environment(servers[0].address())),
            None => pipeline.with_lake_on_disk(),
        };
        let mut random = StdRng::seed_from_u64(seed);
        let feed = Feed::new(&pipeline, random.random());
        let mut storm =
            Self { members: Vec::new(), feed, pipeline, lab, random, has_lost_records: false, seed, timeouts };
        (0..3).for_each(|_| storm.join());
        storm.members.iter_mut().for_each(Running::wait_until_ready);
        storm.members.pop().unwrap().stop();
        storm
    }

    /// Returns the number of records that were sent.
    pub fn run(mut self, faults: &[Fault]) -> usize {
        for fault in faults {
            let began = Instant::now();
            println!("seed {}: {fault}", self.seed);
            self.feed.source().is_flowing = true;
            fault.strike(&mut self);
            self.settle();
            println!("seed {}: {fault}: exact after {:.1?}", self.seed, began.elapsed());
        }
        self.verify();
        self.members.drain(..).for_each(|member| _ = member.stop());
        self.feed.source().sent
    }

    pub fn join(&mut self) {
        let servers = &self.lab.proxied;
        let mut consumer = self.pipeline.consumer(&["--kafka", &servers.kafka]);
        consumer = consumer.args(["--cassandra", &servers.cassandra, "--postgres", &servers.postgres]);
        if let Some(proxy) = self.lab.proxies.get(&Service::S3) {
            consumer = consumer.env("AWS_ENDPOINT_URL", format!("http://{}", proxy.address));
        }
        if self.timeouts == Timeouts::Brief {
            let poll_interval = format!("max.poll.interval.ms={}", POLL_INTERVAL.as_millis());
            let settings =
                ["session.timeout.ms=2000", "heartbeat.interval.ms=300", "socket.timeout.ms=5000", &poll_interval];
            consumer = consumer.args(settings.into_iter().flat_map(|setting| ["-X", setting]));
        }
        self.members.push(consumer.spawn());
    }

    pub fn take_member(&mut self) -> Running {
        self.members.swap_remove(self.random.random_range(0..self.members.len()))
    }

    /// Stops the feed, and waits until every store holds exactly its model and the dead letters are its bad records.
    pub fn settle(&mut self) {
        if self.feed.source().is_flowing {
            self.feed.surge();
        }
        self.feed.pause();
        self.wait_for_progress(SINKS);
        let source = self.feed.source();
        SINKS.iter().for_each(|sink| self.pipeline.wait_for_store(sink.store, &source.model));
        let letters = self.pipeline.kafka().read(&self.pipeline.name("dead-letters"));
        let letters: BTreeSet<_> = letters.into_iter().map(|letter| letter.value.unwrap()).collect();
        let wrong: Vec<_> = letters.symmetric_difference(&source.bad).map(|it| String::from_utf8_lossy(it)).collect();
        assert!(wrong.is_empty(), "dead letters that are missing or should not be: {wrong:?}");
        assert!(self.members.iter_mut().all(Running::is_running), "a consumer has exited");
    }

    pub fn verify(&self) {
        self.pipeline.consumer(&["verify"]).finish().expect_status(if self.has_lost_records { 4 } else { 0 });
    }

    /// Waits until each group consists of the members, all at work.
    pub fn wait_for_groups(&mut self) {
        let kafka = self.pipeline.kafka();
        for group in SINKS.iter().map(|sink| self.pipeline.name(sink.name)) {
            wait_until("the group to settle", || kafka.members(&group) == Some(self.members.len()));
        }
        self.members.iter_mut().for_each(Running::wait_until_ready);
    }

    /// Waits until the groups' offsets pass all that has been sent by now.
    pub fn wait_for_progress<'a>(&self, sinks: impl IntoIterator<Item = &'a Sink>) {
        self.feed.flush();
        for sink in sinks {
            let mut config = self.pipeline.kafka().config;
            config.set("group.id", self.pipeline.name(sink.name)).set("socket.timeout.ms", "3000");
            let client: BaseConsumer = config.create().unwrap();
            let ends = eventually("the topics' ends", || self.ends(&client, sink.topics));
            eventually(&format!("the offsets of {}", sink.name), || {
                let mut wanted = ends.clone();
                wanted.set_all_offsets(Offset::Invalid).unwrap();
                let found = client.committed_offsets(wanted, ASK_WITHIN).map_err(|error| error.to_string())?;
                let (found, ends) = (offsets(&found), offsets(&ends));
                let has_passed = found.iter().zip(&ends).all(|(found, end)| found >= end);
                has_passed.then_some(()).ok_or(format!("they are {found:?}, and the ends {ends:?}"))
            });
        }
    }

    /// Unlike the harness's own call, this expects a broker to be down.
    fn ends(&self, client: &BaseConsumer, topics: &[&str]) -> KafkaResult<TopicPartitionList> {
        let mut ends = TopicPartitionList::new();
        for topic in topics.iter().map(|topic| self.pipeline.name(topic)) {
            let count = client.fetch_metadata(Some(&topic), ASK_WITHIN)?.topics()[0].partitions().len();
            // Asking for partition 0 of a topic that shows none is an error, and so is tried again.
            for partition in 0..count.max(1) as i32 {
                let (_, end) = client.fetch_watermarks(&topic, partition, ASK_WITHIN)?;
                ends.add_partition_offset(&topic, partition, Offset::Offset(end))?;
            }
        }
        Ok(ends)
    }
}

fn offsets(list: &TopicPartitionList) -> Vec<i64> {
    list.elements().iter().map(|element| element.offset().to_raw().unwrap().max(0)).collect()
}
