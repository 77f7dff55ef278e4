//! The producer by itself: what it reads, refuses and sends.

mod bad_input;
mod closed_pipe;
mod dialects;
mod follow;
mod forms;
mod generate;
mod inspect;
mod order;
mod packing;
mod public_forms;
mod rounded;
mod s3;
mod sending;
mod shapes;

use std::fs;
use std::io::Write;
use std::path::PathBuf;

use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::{Value, json};
use sparkify_tests::records::{play, with};
use sparkify_tests::{Finished, Program};
use tempfile::TempDir;
use zip::ZipWriter;
use zip::write::SimpleFileOptions;

/// A folder of fixtures, for tests that need no server.
struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        Self(TempDir::with_prefix("sparkify input ").unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) -> &Self {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
        self
    }

    fn producer(&self, arguments: &[&str]) -> Program {
        Program::bare("producer").current_dir(self.0.path()).args(arguments)
    }

    /// `producer --dry-run --replay ARGUMENTS`.
    fn dry_run(&self, arguments: &[&str]) -> Program {
        self.producer(&["--dry-run", "--replay"]).args(arguments)
    }
}

/// A dry run of one file.
fn dry_run(content: impl AsRef<[u8]>) -> Finished {
    Folder::new().write("log", content).dry_run(&["log"]).finish()
}

/// Plays in time order, whose text is awkward in every format.
fn plays() -> Vec<Value> {
    let titles = ["NA", "Déjà vu, \"live\"", "Two\nlines", "}{ [a;b\tc] \\", "1999", "NaN 音楽"];
    (0..).zip(titles).map(|(item, title)| with(play(7, 1, item), json!({"song": title}))).collect()
}

fn parsed(output: &str) -> Vec<Value> {
    output.lines().map(|line| serde_json::from_str(line).expect(line)).collect()
}

fn times(events: &[Value]) -> Vec<i64> {
    events.iter().map(|event| event["ts"].as_i64().unwrap()).collect()
}

/// What records mean, whatever their form: null is absent, and a number is the same as its text.
fn meaning(records: &[Value]) -> Vec<Vec<(String, String)>> {
    let fields = |record: &Value| {
        let present = record.as_object().unwrap().iter().filter(|(_, value)| !value.is_null() && *value != "");
        let plain = |text: String| text.parse::<f64>().map_or(text, |number| number.to_string());
        let mut fields: Vec<_> = present.map(|(name, value)| (name.clone(), plain(cell(value)))).collect();
        fields.sort();
        fields
    };
    records.iter().map(fields).collect()
}

#[track_caller]
fn assert_printed(finished: &Finished, expected: &[Value]) {
    assert_eq!(meaning(&parsed(&finished.stdout)), meaning(expected), "{}", finished.stderr);
}

fn cell(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

/// A table with a header, written by `format`.
fn table_as(records: &[Value], format: &csv::WriterBuilder) -> String {
    let mut writer = format.from_writer(Vec::new());
    writer.write_record(records[0].as_object().unwrap().keys()).unwrap();
    for record in records {
        writer.write_record(record.as_object().unwrap().values().map(cell)).unwrap();
    }
    String::from_utf8(writer.into_inner().unwrap()).unwrap()
}

fn table(records: &[Value]) -> String {
    table_as(records, &csv::WriterBuilder::new())
}

fn gzip(content: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(content.as_ref()).unwrap();
    encoder.finish().unwrap()
}

fn zstd(content: impl AsRef<[u8]>) -> Vec<u8> {
    zstd::encode_all(content.as_ref(), 1).unwrap()
}

fn zip(members: &[(&str, &[u8])]) -> Vec<u8> {
    let mut writer = ZipWriter::new(std::io::Cursor::new(Vec::new()));
    for (name, content) in members {
        writer.start_file(name, SimpleFileOptions::default()).unwrap();
        writer.write_all(content).unwrap();
    }
    writer.finish().unwrap().into_inner()
}
