//! Talks to `readers/delta_reader.py`. Python is slow to start, so its processes are kept and shared by all tests.

use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::{LazyLock, Mutex};

use serde_json::Value;

use crate::checkout;

static PYTHON: LazyLock<PathBuf> = LazyLock::new(|| xtask::python::interpreter(&checkout("")).unwrap());
/// A request that finds none starts another, so that no test waits for another's query.
static IDLE_READERS: Mutex<Vec<Reader>> = Mutex::new(Vec::new());

/// The Python that has `deltalake`, DuckDB and Polars.
pub fn python() -> Command {
    let mut command = Command::new(&*PYTHON);
    command.env_clear().env("AWS_EC2_METADATA_DISABLED", "true");
    command
}

/// The script's answer, or the error that it met.
pub(crate) fn ask(request: &Value) -> Result<Value, String> {
    let idle = IDLE_READERS.lock().unwrap().pop();
    let mut reader = idle.unwrap_or_else(Reader::start);
    let answer = reader.ask(request);
    IDLE_READERS.lock().unwrap().push(reader);
    answer
}

/// It exits when the tests do, since that closes its input.
struct Reader {
    process: Child,
    answers: BufReader<ChildStdout>,
}

impl Reader {
    fn start() -> Self {
        let mut command = python();
        command.arg(checkout("tests/readers/delta_reader.py")).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut process = command.spawn().unwrap();
        Self { answers: BufReader::new(process.stdout.take().unwrap()), process }
    }

    fn ask(&mut self, request: &Value) -> Result<Value, String> {
        self.process.stdin.as_mut().unwrap().write_all(format!("{request}\n").as_bytes()).unwrap();
        let mut line = String::new();
        self.answers.read_line(&mut line).unwrap();
        serde_json::from_str(&line).unwrap_or_else(|error| panic!("the reader answered {line:?}: {error}"))
    }
}
