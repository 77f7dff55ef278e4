//! Counts the files that were read, skipped and refused, and names the first few of the last two.

use sparkify_runtime::{grouped, printable};

const MAX_NAMED: usize = 20;

#[derive(Default)]
pub struct Files {
    pub read: u64,
    /// Litter, hidden copies and empty files, by name.
    pub skipped: Sample,
    /// By name and cause.
    pub refused: Sample,
}

impl Files {
    pub fn add(&mut self, later: &Files) {
        self.read += later.read;
        self.skipped.add(&later.skipped);
        self.refused.add(&later.refused);
    }
}

/// A count of files, with a line about each of the first few.
#[derive(Default)]
pub struct Sample {
    pub count: u64,
    pub first: Vec<String>,
}

impl Sample {
    pub fn push(&mut self, line: String) {
        self.count += 1;
        if self.first.len() < MAX_NAMED {
            self.first.push(line);
        }
    }

    fn add(&mut self, later: &Sample) {
        self.count += later.count;
        self.first.extend_from_slice(&later.first);
        self.first.truncate(MAX_NAMED);
    }

    /// The lines, each indented on a line of its own, and then how many more there are.
    pub fn listed(&self) -> String {
        let mut list: String = self.first.iter().map(|line| format!("\n  {}", printable(line))).collect();
        if let more @ 1.. = self.count - self.first.len() as u64 {
            list += &format!("\n  and {} more, which --log-level debug names", grouped(more));
        }
        list
    }
}
