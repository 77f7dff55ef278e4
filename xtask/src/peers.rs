//! Builds, checks and runs the Java programs: the peers, which do our job with Flink and with Spark, and the tests'
//! reader of the lake.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use crate::command::{capture, run};
use crate::{folders, java, tools};

const JDBC_DRIVER: &str = "org.postgresql:postgresql:42.7.15";
const FORMATTER: &str = "com.google.googlejavaformat:google-java-format:1.28.0";

const PEERS_FOLDER: &str = "bench/peers";
const READERS_FOLDER: &str = "tests/readers";
/// Spark's way to S3. It is 300 MB, so only a race on S3 fetches it.
const HADOOP_S3: &str = "org.apache.hadoop:hadoop-aws:3.3.4";

pub struct Engine {
    artifacts: &'static [&'static str],
    folder: &'static str,
    /// Compiles the folder's sources whose names start with this, and its `Stores.java`.
    prefix: &'static str,
    jvm_flags: &'static [&'static str],
}

pub const FLINK: Engine = Engine {
    artifacts: &[
        "org.apache.flink:flink-clients:2.2.0",
        "org.apache.flink:flink-streaming-java:2.2.0",
        "org.apache.flink:flink-connector-base:2.2.0",
        "org.apache.flink:flink-connector-kafka:5.0.0-2.2",
        "org.apache.flink:flink-connector-jdbc-postgres:4.0.0-2.0",
        "org.apache.cassandra:java-driver-core:4.19.4",
        "org.slf4j:slf4j-nop:1.7.36",
        JDBC_DRIVER,
    ],
    folder: PEERS_FOLDER,
    prefix: "Flink",
    jvm_flags: &["-Xmx1g", "-XX:+UseParallelGC"],
};

pub const SPARK: Engine = Engine {
    artifacts: &[
        "org.apache.spark:spark-sql_2.12:3.5.10",
        "org.apache.spark:spark-sql-kafka-0-10_2.12:3.5.10",
        "com.datastax.spark:spark-cassandra-connector_2.12:3.5.1",
        "io.delta:delta-spark_2.12:3.3.2",
        JDBC_DRIVER,
    ],
    folder: PEERS_FOLDER,
    prefix: "Spark",
    jvm_flags: &["-Xmx3g", "-XX:+UseParallelGC"],
};

pub const SPARK_READER: Engine = Engine {
    folder: READERS_FOLDER,
    prefix: "SparkReader",
    // It ends before the full compiler would pay.
    jvm_flags: &["-Xmx1g", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"],
    ..SPARK
};

/// A compiled engine's class path and flags.
pub struct Built {
    java: PathBuf,
    flags: Vec<String>,
    class_path: String,
}

impl Engine {
    /// Any warning of the compiler's about our sources is an error.
    pub fn build(&self, checkout: &Path) -> Result<Built> {
        let jars = java::jars(self.artifacts)?.join("*");
        let classes = folders::create(&checkout.join("target/peers").join(self.prefix))?;
        let sources =
            sources(&checkout.join(self.folder), |name| name.starts_with(self.prefix) || name == "Stores.java")?;
        let mut javac = Command::new(Path::new(&java::home()?).join("bin/javac"));
        javac.args(["-encoding", "UTF-8", "-proc:none", "-Xlint:all,-path,-classfile", "-Werror", "-cp"]).arg(&jars);
        capture(javac.arg("-d").arg(&classes).args(sources))?;
        fs::copy(checkout.join("bench/peers/log4j2.properties"), classes.join("log4j2.properties"))?;

        let opened = ["java.nio", "java.util", "java.lang", "java.lang.invoke", "sun.nio.ch", "sun.util.calendar"];
        let mut flags: Vec<_> = opened.map(|package| format!("--add-opens=java.base/{package}=ALL-UNNAMED")).into();
        let class_path = format!("{}:{}", classes.display(), jars.display());
        flags.extend(self.jvm_flags.iter().map(ToString::to_string));
        Ok(Built { java: tools::JAVA.get()?, flags, class_path })
    }
}

impl Built {
    /// Lets Spark open `s3a://` addresses.
    pub fn with_s3(mut self) -> Result<Self> {
        self.class_path += &format!(":{}", java::jars(&[HADOOP_S3])?.join("*").display());
        Ok(self)
    }

    pub fn command(&self, main_class: &str) -> Command {
        let mut command = Command::new(&self.java);
        command.args(&self.flags).args(["-cp", &self.class_path, main_class]);
        command.env("SPARK_LOCAL_IP", "127.0.0.1").env("AWS_EC2_METADATA_DISABLED", "true");
        command
    }
}

/// Compiles every program, and checks that google-java-format would change none.
pub fn lint(checkout: &Path) -> Result<()> {
    for engine in [FLINK, SPARK, SPARK_READER] {
        engine.build(checkout)?;
    }
    let mut formatter = Command::new(tools::JAVA.get()?);
    let internals = ["api", "code", "file", "parser", "tree", "util"];
    formatter.args(internals.map(|name| format!("--add-exports=jdk.compiler/com.sun.tools.javac.{name}=ALL-UNNAMED")));
    formatter.arg("-cp").arg(java::jars(&[FORMATTER])?.join("*")).arg("com.google.googlejavaformat.java.Main");
    formatter.args(["--dry-run", "--set-exit-if-changed"]);
    for folder in [PEERS_FOLDER, READERS_FOLDER] {
        formatter.args(sources(&checkout.join(folder), |_| true)?);
    }
    run(&mut formatter)
}

fn sources(folder: &Path, is_wanted: impl Fn(&str) -> bool) -> Result<Vec<PathBuf>> {
    let mut sources = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        if entry.file_name().to_str().is_some_and(|name| name.ends_with(".java") && is_wanted(name)) {
            sources.push(entry.path());
        }
    }
    Ok(sources)
}
