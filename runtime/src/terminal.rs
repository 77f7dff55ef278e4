//! Text for people to read.

use std::borrow::Cow;
use std::io::{self, ErrorKind, Write};
use std::sync::atomic::{AtomicBool, Ordering};

static IS_CLOSED: AtomicBool = AtomicBool::new(false);

/// Standard output that discards what is written once its reader has gone, as after `| head`.
///
/// So a closed pipe changes neither what a command does nor its exit status.
pub struct Stdout;

impl Stdout {
    /// Whether a write has found the reader gone. A command whose only effect is its output may then stop.
    pub fn is_closed() -> bool {
        IS_CLOSED.load(Ordering::Relaxed)
    }
}

impl Write for Stdout {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        io::stdout().write(bytes).or_else(|error| forgive_closed_pipe(error).map(|()| bytes.len()))
    }

    fn flush(&mut self) -> io::Result<()> {
        io::stdout().flush().or_else(forgive_closed_pipe)
    }
}

fn forgive_closed_pipe(error: io::Error) -> io::Result<()> {
    if error.kind() != ErrorKind::BrokenPipe {
        return Err(error);
    }
    IS_CLOSED.store(true, Ordering::Relaxed);
    Ok(())
}

/// Spells out the characters that would steer a terminal, so that users' text stays text.
pub fn printable(text: &str) -> Cow<'_, str> {
    let steers = |c: char| c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if !text.contains(steers) {
        return text.into();
    }
    text.chars().map(|c| if steers(c) { c.escape_default().to_string() } else { c.to_string() }).collect()
}

/// A count with commas between its thousands.
pub fn grouped(count: u64) -> String {
    match count / 1000 {
        0 => count.to_string(),
        thousands => format!("{},{:03}", grouped(thousands), count % 1000),
    }
}

/// As in `1 play` or `6,820 plays`.
pub fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", grouped(count), if count == 1 { "" } else { "s" })
}
