//! One test's namespace: its servers, binaries, topics and tables.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{SystemTime, UNIX_EPOCH};
use std::{env, fs, thread};

use serde_json::Value;
use tempfile::TempDir;
use xtask::servers::{postgres, s3};
use xtask::stack::{self, Member};

use crate::stores::difference;
use crate::{Cassandra, Kafka, Lake, Model, Postgres, Program, Record, Row, Store, Table, eventually, records};

/// Where a pipeline's servers are, in the form that the binaries take.
#[derive(Clone)]
pub struct Servers {
    pub kafka: String,
    pub cassandra: String,
    pub postgres: String,
}

impl Servers {
    /// The stack that all tests share. A test that disturbs a server starts its own: see `xtask::servers`.
    pub fn shared() -> Self {
        Self {
            kafka: shared(Member::Kafka).to_string(),
            cassandra: shared(Member::Cassandra).to_string(),
            postgres: postgres::url(shared(Member::Postgres)),
        }
    }

    pub fn shared_postgres() -> std::net::SocketAddr {
        shared(Member::Postgres)
    }

    /// The `AWS_*` variables of the shared S3 server, whose bucket is `xtask::servers::s3::BUCKET`.
    pub fn shared_s3() -> Vec<(&'static str, String)> {
        s3::environment(shared(Member::S3))
    }
}

fn shared(member: Member) -> std::net::SocketAddr {
    let folder = env::var_os(stack::TEST_STACK_VARIABLE).expect("run the tests with `cargo xtask test`");
    member.address(Path::new(&folder)).unwrap_or_else(|| panic!("the test stack has no {}", member.name()))
}

/// A namespace that no other test uses, and a folder for its files. Both are removed on drop.
pub struct Pipeline {
    pub namespace: String,
    pub servers: Servers,
    lake: Option<Lake>,
    folder: TempDir,
}

impl Default for Pipeline {
    fn default() -> Self {
        Self::new()
    }
}

impl Pipeline {
    pub fn new() -> Self {
        Self::on(Servers::shared())
    }

    pub fn on(servers: Servers) -> Self {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let micros = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_micros();
        let namespace = format!("t{micros:x}_{}", COUNT.fetch_add(1, Ordering::Relaxed));
        Self { namespace, servers, lake: None, folder: TempDir::with_prefix("sparkify test ").unwrap() }
    }

    /// From now on its consumers keep a lake too.
    #[must_use]
    pub fn with_lake_on_disk(mut self) -> Self {
        self.lake = Some(Lake::on_disk(self.folder(), &self.namespace));
        self
    }

    #[must_use]
    pub fn with_lake_on_s3(mut self, environment: Vec<(&'static str, String)>) -> Self {
        self.lake = Some(Lake::on_s3(environment, &self.namespace));
        self
    }

    pub fn lake(&self) -> &Lake {
        self.lake.as_ref().expect("the pipeline has a lake")
    }

    /// A binary that is pointed at this namespace, and runs in its folder.
    pub fn program(&self, name: &str) -> Program {
        self.point(Program::bare(name))
    }

    fn point(&self, program: Program) -> Program {
        program
            .current_dir(self.folder())
            .env("SPARKIFY_NAMESPACE", &self.namespace)
            .env("SPARKIFY_KAFKA", &self.servers.kafka)
            .env("SPARKIFY_CASSANDRA", &self.servers.cassandra)
            .env("SPARKIFY_POSTGRES", &self.servers.postgres)
    }

    pub fn producer(&self, arguments: &[&str]) -> Program {
        self.program("producer").args(arguments)
    }

    pub fn consumer(&self, arguments: &[&str]) -> Program {
        self.point_consumer(Program::bare("consumer")).args(arguments)
    }

    /// The consumer of the last release, which stored format 1.
    pub fn released_consumer(&self, arguments: &[&str]) -> Program {
        let path = env::var_os(stack::RELEASED_CONSUMER_VARIABLE)
            .expect("this test needs the released consumer, which `cargo xtask test` builds from git's full history");
        // Built with today's features, its log would be coloured.
        self.point_consumer(Program::at(Path::new(&path))).env("NO_COLOR", "1").args(arguments)
    }

    fn point_consumer(&self, consumer: Program) -> Program {
        let consumer = self.point(consumer).env("SPARKIFY_LISTEN", "127.0.0.1:0");
        let lake = self.lake.iter().flat_map(|lake| &lake.environment);
        lake.fold(consumer.env("SPARKIFY_LAKE_FLUSH_EVERY", "200ms"), |consumer, (name, value)| {
            consumer.env(name, value)
        })
    }

    /// `producer --replay PATHS`, which must succeed.
    #[track_caller]
    pub fn replay(&self, paths: &[impl AsRef<Path>]) {
        self.producer(&["--replay"]).args(paths.iter().map(AsRef::as_ref)).succeed();
    }

    /// `consumer --until-caught-up`, which must finish.
    #[track_caller]
    pub fn catch_up(&self) {
        self.consumer(&["--until-caught-up"]).finish().expect_caught_up();
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// Writes a file in the pipeline's folder.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.folder().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path
    }

    /// `NS.suffix`: the name of a topic or a group.
    pub fn name(&self, suffix: &str) -> String {
        format!("{}.{suffix}", self.namespace)
    }

    pub fn kafka(&self) -> Kafka {
        Kafka::new(&self.servers.kafka)
    }

    /// A connection whose statements may write `{ns}` for the schema.
    pub fn postgres(&self) -> Postgres {
        Postgres::connect(&self.servers.postgres, &self.namespace)
    }

    /// A session whose statements may write `{ns}` for the keyspace.
    pub fn cassandra(&self) -> Cassandra {
        Cassandra::connect(&self.servers.cassandra, &self.namespace)
    }

    /// Sends records as another client would. A missing topic is made with three partitions.
    pub fn send(&self, topic: &str, records: impl IntoIterator<Item = Record>) {
        let (kafka, topic) = (self.kafka(), self.name(topic));
        kafka.create_topic(&topic, 3, &[]);
        kafka.send(&topic, records);
    }

    pub fn send_events(&self, events: &[Value]) {
        self.send("events", events.iter().map(|event| records::keyed(event, "userId")));
    }

    pub fn send_songs(&self, songs: &[Value]) {
        self.send("songs", songs.iter().map(|song| records::keyed(song, "song_id")));
    }

    /// A table's rows, in no order, with the columns that `Table::columns` lists.
    pub fn rows(&self, table: Table) -> Vec<Row> {
        self.reader(table.store())(table).unwrap()
    }

    /// Asserts that all eight tables hold the model's rows now.
    #[track_caller]
    pub fn assert_stores_match(&self, model: &Model) {
        self.assert_store_matches(Store::Postgres, model);
        self.assert_store_matches(Store::Cassandra, model);
    }

    #[track_caller]
    pub fn assert_store_matches(&self, store: Store, model: &Model) {
        if let Err(difference) = self.comparison(store, model)() {
            panic!("{difference}");
        }
    }

    /// Waits until all eight tables hold the model's rows.
    #[track_caller]
    pub fn wait_for_stores(&self, model: &Model) {
        self.wait_for_store(Store::Postgres, model);
        self.wait_for_store(Store::Cassandra, model);
    }

    #[track_caller]
    pub fn wait_for_store(&self, store: Store, model: &Model) {
        eventually("the model's rows", self.comparison(store, model));
    }

    fn comparison(&self, store: Store, model: &Model) -> impl Fn() -> Result<(), String> + use<> {
        let read = self.reader(store);
        let expected: Vec<_> = store.tables().iter().map(|&table| (table, model.rows(table))).collect();
        move || expected.iter().try_for_each(|(table, rows)| difference(*table, rows, &read(*table)?))
    }

    fn reader(&self, store: Store) -> Box<dyn Fn(Table) -> Result<Vec<Row>, String>> {
        match store {
            Store::Postgres => {
                let postgres = self.postgres();
                Box::new(move |table| postgres.try_query(&table.select()))
            }
            Store::Cassandra => {
                let cassandra = self.cassandra();
                Box::new(move |table| cassandra.try_query(&table.select()))
            }
            Store::Lake => {
                let lake = self.lake().clone();
                Box::new(move |table| lake.try_rows(table))
            }
        }
    }
}

impl Drop for Pipeline {
    /// Cleans the shared servers only: a test's own disappear with their folder, and may be down.
    fn drop(&mut self) {
        // A second panic would abort every test, and with `--keep` the rows can be looked at.
        if thread::panicking() {
            return eprintln!("namespace {} is left in place", self.namespace);
        }
        let shared = Servers::shared();
        Postgres::connect(&shared.postgres, &self.namespace).execute("DROP SCHEMA IF EXISTS {ns} CASCADE");
        Cassandra::connect(&shared.cassandra, &self.namespace).execute("DROP KEYSPACE IF EXISTS {ns}");
        Kafka::new(&shared.kafka).begin_deleting_topics(
            &["events", "songs", "dead-letters", "replays", "removals"].map(|topic| self.name(topic)),
        );
    }
}
