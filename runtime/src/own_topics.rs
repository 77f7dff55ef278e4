//! Creates the namespace's topics with as many replicas and settings as the cluster allows, and knows them again.

use std::sync::Once;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use rdkafka::admin::ResourceSpecifier;
use rdkafka::error::RDKafkaErrorCode as Code;

use crate::cluster::Cluster;
use crate::outage::{Permanent, is_permanent};
use crate::requests::{self, Failure, NewTopic};

/// With this many replicas, one broker can fail while every write still reaches two.
const SAFE_REPLICAS: i32 = 3;
const CREATION_TIMEOUT: Duration = Duration::from_secs(30);
const SEGMENT_AGE: Duration = Duration::from_secs(86_400);
const LEADERS_TIMEOUT: Duration = Duration::from_secs(10);

/// A topic setting's key and value.
type Setting = (&'static str, &'static str);

const NO_SIZE_LIMIT: Setting = ("retention.bytes", "-1");
/// Without one of these, a topic could lose records or stamp them with the sender's clock.
const NEEDED: [Setting; 4] =
    [("cleanup.policy", "delete"), ("retention.ms", "-1"), NO_SIZE_LIMIT, ("message.timestamp.type", "LogAppendTime")];
const TWO_IN_SYNC: Setting = ("min.insync.replicas", "2");
/// Topics have no comments, so ours are known by an odd value of a setting that only compacted topics use.
const MARK: Setting = ("delete.retention.ms", "86400001");
/// The mark on a broker that refuses [`MARK`]: an odd size limit, of nine exabytes.
const SPARE_MARK: Setting = ("retention.bytes", "9000000000000000001");

impl Cluster {
    /// Creates whichever of a producer's topics are missing. Those that exist are left as they are.
    pub fn ensure_topics(&self) -> Result<()> {
        self.ensure(&self.settings().namespace.producers_topics(), self.settings().partitions)
    }

    /// It has one partition, so that the removals have an order.
    pub fn ensure_removals_topic(&self) -> Result<()> {
        self.ensure(&[self.settings().namespace.removals()], 1)
    }

    fn ensure(&self, names: &[String], partitions: i32) -> Result<()> {
        let mut missing = Vec::new();
        for name in names {
            if self.replicas(name)?.is_none() {
                missing.push(name.as_str());
            }
        }
        let mut plan = Plan::new(self, partitions);
        for name in &missing {
            plan.create(name).with_context(|| format!("topic {name}")).with_context(|| self.settings().describe())?;
        }
        for name in &missing {
            self.wait_for_leaders(name)?;
        }
        self.warn_of_few_replicas(names)
    }

    /// Whether [`Cluster::ensure_topics`] created the topic, rather than its operator.
    pub fn is_ours(&self, name: &str) -> Result<bool> {
        for (key, value) in [MARK, SPARE_MARK] {
            if self.setting(ResourceSpecifier::Topic(name), key)?.as_deref() == Some(value) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// How long the topic keeps a record, unless that is for ever.
    pub fn retention(&self, name: &str) -> Result<Option<Duration>> {
        let millis = self.setting(ResourceSpecifier::Topic(name), "retention.ms")?;
        Ok(millis.and_then(|millis| millis.parse().ok()).map(Duration::from_millis))
    }

    /// Kafka deletes whole segments, so one is closed each day at the latest, and no record stays much longer.
    pub fn set_retention(&self, name: &str, keep: Option<Duration>) -> Result<()> {
        let retention = keep.map_or("-1".into(), |keep| keep.as_millis().to_string());
        let segment = SEGMENT_AGE.as_millis().to_string();
        let settings = [("retention.ms", retention.as_str()), ("segment.ms", &segment)];
        requests::alter_topic(self.client(), name, &settings, CREATION_TIMEOUT)
            .map_err(|failure| self.cause_of(failure).context(format!("cannot set the retention of {name}")))
    }

    /// The controller answers before the brokers lead the new partitions.
    fn wait_for_leaders(&self, name: &str) -> Result<()> {
        let deadline = Instant::now() + LEADERS_TIMEOUT;
        loop {
            match self.topic(name) {
                Ok(Some(_)) => return Ok(()),
                Err(error) if is_permanent(&error) => return Err(error),
                _ if Instant::now() > deadline => bail!("topic {name} was created, but has no leaders yet"),
                _ => std::thread::sleep(Duration::from_millis(20)),
            }
        }
    }

    fn warn_of_few_replicas(&self, names: &[String]) -> Result<()> {
        // Each store's worker comes here, and again after every outage.
        static WARNED: Once = Once::new();
        let mut weak = Vec::new();
        for name in names {
            if let Some(replicas) = self.replicas(name)?.filter(|&replicas| replicas < SAFE_REPLICAS) {
                weak.push(format!("{name} has {replicas}"));
            }
        }
        if !weak.is_empty() {
            let advice = "so losing a broker can lose records; kafka-reassign-partitions.sh adds replicas";
            WARNED.call_once(|| tracing::warn!("topics have fewer than 3 replicas ({}), {advice}", weak.join(", ")));
        }
        Ok(())
    }
}

/// What a new topic is asked to have. It gives way to the cluster's refusals where that is safe.
struct Plan<'a> {
    cluster: &'a Cluster,
    partitions: i32,
    replicas: i32,
    mark: Option<Setting>,
    sets_min_in_sync: bool,
}

impl Plan<'_> {
    /// The metadata lists only the brokers that are up, while the controller also places replicas on those that are
    /// down. So the plan begins with all that it wants, and lets the controller say whether that is too many.
    fn new(cluster: &Cluster, partitions: i32) -> Plan<'_> {
        let replicas = cluster.settings().replication_factor.unwrap_or(SAFE_REPLICAS);
        Plan { cluster, partitions, replicas, mark: Some(MARK), sets_min_in_sync: true }
    }

    fn settings(&self) -> Vec<Setting> {
        let mut settings = NEEDED.to_vec();
        if self.mark == Some(SPARE_MARK) {
            settings.retain(|&setting| setting != NO_SIZE_LIMIT);
        }
        settings.extend(self.mark);
        if self.sets_min_in_sync && self.replicas >= SAFE_REPLICAS {
            settings.push(TWO_IN_SYNC);
        }
        settings
    }

    /// Every turn of the loop asks for less than the one before, so it ends.
    fn create(&mut self, name: &str) -> Result<()> {
        loop {
            let Err(failure) = self.send(&self.topic(name, &self.settings())) else {
                tracing::info!(partitions = self.partitions, replicas = self.replicas, "created topic {name}");
                return Ok(());
            };
            match failure.code {
                Code::TopicAlreadyExists => return Ok(()),
                Code::InvalidReplicationFactor => self.lower_replicas(failure)?,
                Code::InvalidConfig | Code::PolicyViolation => self.drop_refused_setting(name, failure)?,
                _ => return Err(self.cluster.cause_of(failure)),
            }
        }
    }

    fn lower_replicas(&mut self, failure: Failure) -> Result<()> {
        if self.replicas <= self.brokers_expected()? {
            bail!(
                "the cluster's own settings call for at least {} brokers, so it seems to be starting \
                 (to go on with fewer replicas, set --replication-factor): {failure}",
                self.replicas
            );
        }
        if self.cluster.settings().replication_factor.is_some() {
            bail!(Permanent(format!("--replication-factor is {}: {failure}", self.replicas)));
        }
        self.replicas -= 1;
        Ok(())
    }

    /// The controller cannot count brokers that have never started, but the cluster's settings tell of them.
    fn brokers_expected(&self) -> Result<i32> {
        let broker = self.cluster.any_broker()?;
        let mut expected = 1;
        for key in ["default.replication.factor", "offsets.topic.replication.factor"] {
            // A managed broker may hide its settings.
            let value = self.cluster.setting(ResourceSpecifier::Broker(broker), key).unwrap_or_default();
            expected = expected.max(value.and_then(|value| value.parse().ok()).unwrap_or(1));
        }
        Ok(expected)
    }

    fn drop_refused_setting(&mut self, name: &str, failure: Failure) -> Result<()> {
        let Some((setting, refusal)) = self.find_refused_setting(name)? else {
            bail!(Permanent(format!("the broker refuses to create it: {failure}")));
        };
        let (key, value) = setting;
        let refused = format!("the broker refuses the topic setting {key}={value} ({refusal})");
        match setting {
            MARK => {
                tracing::info!("{refused}; marking our topics by {} instead", SPARE_MARK.0);
                self.mark = Some(SPARE_MARK);
            }
            SPARE_MARK => {
                tracing::warn!("{refused}; with no mark of ours, `consumer drop` will leave the topics");
                self.mark = None;
            }
            TWO_IN_SYNC => {
                tracing::warn!("{refused}; the broker's own value applies");
                self.sets_min_in_sync = false;
            }
            _ => bail!(Permanent(format!("{refused}; to accept the broker's own value, create the topics yourself"))),
        }
        Ok(())
    }

    /// Each kind of broker words its refusals differently, so the settings are tried one by one.
    fn find_refused_setting(&self, name: &str) -> Result<Option<(Setting, Failure)>> {
        if self.refusal_of(name, &[])?.is_some() {
            return Ok(None);
        }
        for setting in self.settings() {
            if let Some(refusal) = self.refusal_of(name, &[setting])? {
                return Ok(Some((setting, refusal)));
            }
        }
        Ok(None)
    }

    /// Asks whether a topic may have just these settings, without creating it.
    fn refusal_of(&self, name: &str, settings: &[Setting]) -> Result<Option<Failure>> {
        let Err(failure) = self.send(&NewTopic { is_trial: true, ..self.topic(name, settings) }) else {
            return Ok(None);
        };
        match failure.code {
            Code::InvalidConfig | Code::PolicyViolation => Ok(Some(failure)),
            // The controller counts brokers after it has checked the settings.
            Code::InvalidReplicationFactor => Ok(None),
            Code::TopicAlreadyExists => Err(anyhow!("another process has just created it")),
            _ => Err(self.cluster.cause_of(failure)),
        }
    }

    fn topic<'t>(&self, name: &'t str, settings: &'t [Setting]) -> NewTopic<'t> {
        NewTopic { name, partitions: self.partitions, replicas: self.replicas, settings, is_trial: false }
    }

    fn send(&self, topic: &NewTopic) -> Result<(), Failure> {
        requests::create_topic(self.cluster.client(), topic, CREATION_TIMEOUT)
    }
}
