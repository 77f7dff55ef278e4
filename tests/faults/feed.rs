//! A seeded stream of plays, repeats, corrections, songs and bad records, and the model of all that it has sent.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;
use std::time::Duration;

use rand::prelude::*;
use rdkafka::ClientConfig;
use rdkafka::producer::{DeliveryFuture, FutureProducer, FutureRecord};
use serde_json::{Value, json};
use sparkify_tests::records::{START_MS, keyed, play, playing, song, with};
use sparkify_tests::{Model, Pipeline, Record, block_on};

pub const USERS: i64 = 60;
/// How far back repeats and corrections reach: further than a surge.
const RECENT: usize = 800;

/// Sends 50 records a second while it flows.
pub struct Feed(Arc<Mutex<Source>>);

pub struct Source {
    pub model: Model,
    /// The records that must become dead letters, and no others may.
    pub bad: BTreeSet<Vec<u8>>,
    pub sent: usize,
    pub is_flowing: bool,
    /// Each with the time of its cut. While that is not known, the events in the scope are not sent.
    cuts: Vec<(Scope, Option<i64>)>,
    random: StdRng,
    plays: Vec<Value>,
    songs: i64,
    namespace: String,
    config: ClientConfig,
    producer: FutureProducer,
    deliveries: Vec<DeliveryFuture>,
}

/// The events of a lift or a retraction.
#[derive(Clone, PartialEq)]
pub enum Scope {
    Users(Vec<i64>),
    Period(Range<i64>),
}

impl Scope {
    fn has(&self, event: &Value) -> bool {
        match self {
            Scope::Users(users) => users.iter().map(i64::to_string).any(|user| event["userId"] == user),
            Scope::Period(period) => period.contains(&event["ts"].as_i64().unwrap()),
        }
    }
}

impl Feed {
    pub fn new(pipeline: &Pipeline, seed: u64) -> Self {
        let mut config = pipeline.kafka().config;
        config.set("enable.idempotence", "true").set("partitioner", "murmur2_random");
        config.set("socket.timeout.ms", "5000").set("request.timeout.ms", "5000");
        config.set("reconnect.backoff.max.ms", "500").set("topic.metadata.refresh.interval.ms", "2000");
        let source = Arc::new(Mutex::new(Source {
            model: Model::default(),
            bad: BTreeSet::new(),
            sent: 0,
            is_flowing: false,
            cuts: Vec::new(),
            random: StdRng::seed_from_u64(seed),
            plays: Vec::new(),
            songs: 10,
            namespace: pipeline.namespace.clone(),
            producer: config.create().unwrap(),
            config,
            deliveries: Vec::new(),
        }));
        let alive = Arc::downgrade(&source);
        thread::spawn(move || {
            while let Some(source) = alive.upgrade() {
                if let Some(mut source) = source.lock().ok().filter(|source| source.is_flowing) {
                    source.send_mix(10);
                }
                thread::sleep(Duration::from_millis(200));
            }
        });
        Self(source)
    }

    /// Holding this holds the flow.
    pub fn source(&self) -> MutexGuard<'_, Source> {
        self.0.lock().unwrap()
    }

    /// Sends faster than a store takes one batch, so that whatever happens next finds the consumers writing.
    pub fn surge(&self) {
        let mut source = self.source();
        for _ in 0..source.random.random_range(15..40) {
            source.send_mix(20);
            thread::sleep(Duration::from_millis(3));
        }
    }

    /// Waits until Kafka has acknowledged all that was sent so far.
    pub fn flush(&self) {
        let deliveries = std::mem::take(&mut self.source().deliveries);
        for delivery in deliveries {
            block_on(delivery).unwrap().map_err(|(error, _)| error).unwrap();
        }
    }

    /// Runs a lift or a retraction while all else flows, so that the model knows on which side of it each event is.
    pub fn cut(&self, scope: Scope, command: impl FnOnce()) {
        self.source().cuts.push((scope.clone(), None));
        self.flush();
        command();
        let mut source = self.source();
        match &scope {
            Scope::Users(users) => source.model.lift(users),
            Scope::Period(period) => source.model.retract(period.clone()),
        }
        let (_, time) = source.cuts.iter_mut().rfind(|(other, _)| *other == scope).unwrap();
        *time = Some(jiff::Timestamp::now().as_millisecond());
    }

    pub fn pause(&self) {
        self.source().is_flowing = false;
        self.flush();
    }
}

impl Source {
    /// For a topic that has changed, which a client notices at no fixed time.
    pub fn reconnect(&mut self) {
        self.producer = self.config.create().unwrap();
    }

    /// Whether a record of the events came before a lift or a retraction that has it in its scope.
    pub fn was_cut_off(&self, record: &Record) -> bool {
        self.cuts.iter().any(|(scope, time)| Some(record.timestamp_ms) < *time && scope.has(&record.json()))
    }

    /// New versions of the latest plays, which a member that holds the old ones must not undo.
    pub fn correct_recent_plays(&mut self) {
        for index in self.plays.len().saturating_sub(RECENT)..self.plays.len() {
            let correction = self.version_of(self.plays[index].clone());
            self.send_event(&correction);
        }
    }

    /// Nearly every play has an identity of its own, so that no later record hides its loss. Times come in any order.
    pub fn new_play(&mut self) -> Value {
        let (user, session) = (self.random.random_range(1..=USERS), self.random.random_range(1..50_000));
        let item = self.random.random_range(0..10);
        // A few dates, as in a live stream.
        let ts = START_MS + session * 4_000 + item * 200_000 + user;
        self.version_of(with(play(user, session, item), json!({"ts": ts})))
    }

    pub fn send_bad(&mut self, count: usize) {
        for _ in 0..count {
            let bad = format!("not JSON {}", self.sent).into_bytes();
            self.bad.insert(bad.clone());
            let topic = *["events", "songs"].choose(&mut self.random).unwrap();
            self.send(topic, &Record::unkeyed(bad));
        }
    }

    /// Some plays name a song that has only just been sent, or is about to be.
    fn version_of(&mut self, play: Value) -> Value {
        let number = self.random.random_range(self.songs - 10..self.songs + 3);
        let level = ["free", "paid"].choose(&mut self.random);
        with(playing(play, &song(number)), json!({"level": level, "lastName": format!("Name {}", self.sent)}))
    }

    fn send_mix(&mut self, count: usize) {
        for _ in 0..count {
            let earlier = self.plays[self.plays.len().saturating_sub(RECENT)..].choose(&mut self.random).cloned();
            match (self.random.random_range(0..200), earlier) {
                (0, _) => self.send_bad(1),
                (1..5, _) => {
                    self.songs += 1;
                    self.send_song(&song(self.songs - 1));
                }
                // A song is replaced by another's content: its plays lose it, and the other's may gain a lower id.
                (5..7, _) => {
                    let [id, content] = [(); 2].map(|()| song(self.random.random_range(0..self.songs)));
                    self.send_song(&with(content, json!({"song_id": id["song_id"]})));
                }
                (7..17, _) => {
                    let visit = with(self.new_play(), json!({"page": "Home"}));
                    self.send_event(&visit);
                }
                (17..27, Some(repeat)) => self.send_event(&repeat),
                (27..47, Some(earlier)) => {
                    let correction = self.version_of(earlier);
                    self.send_event(&correction);
                }
                _ => {
                    let play = self.new_play();
                    self.send_event(&play);
                    self.plays.push(play);
                }
            }
        }
    }

    pub fn send_event(&mut self, event: &Value) {
        if self.cuts.iter().any(|(scope, time)| time.is_none() && scope.has(event)) {
            return;
        }
        self.model.add_events(std::slice::from_ref(event));
        self.send("events", &keyed(event, "userId"));
    }

    fn send_song(&mut self, song: &Value) {
        self.model.add_songs(std::slice::from_ref(song));
        self.send("songs", &keyed(song, "song_id"));
    }

    fn send(&mut self, topic: &str, record: &Record) {
        self.sent += 1;
        self.deliveries.push(enqueue(&self.producer, &format!("{}.{topic}", self.namespace), record));
    }
}

pub fn enqueue(producer: &FutureProducer, topic: &str, record: &Record) -> DeliveryFuture {
    let mut message = FutureRecord::<Vec<u8>, Vec<u8>>::to(topic);
    (message.key, message.payload) = (record.key.as_ref(), record.value.as_ref());
    producer.send_result(message).map_err(|(error, _)| error).unwrap()
}
