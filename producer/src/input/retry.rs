//! When to try again with a file or object that could not be read.

use std::io;
use std::time::Instant;

use sparkify_runtime::{Outage, printable};

/// The failures of one source since it was last read.
#[derive(Default)]
pub struct Retry(Option<Waiting>);

struct Waiting {
    outage: Outage,
    next_try: Instant,
}

impl Retry {
    pub fn is_waiting(&self) -> bool {
        self.0.is_some()
    }

    pub fn is_due(&self) -> bool {
        self.0.as_ref().is_none_or(|waiting| Instant::now() >= waiting.next_try)
    }

    pub fn failed(&mut self, name: &str, cause: anyhow::Error) {
        let waiting = self.0.get_or_insert_with(|| {
            let mut outage = Outage::new(None);
            outage.retry_everything();
            Waiting { outage, next_try: Instant::now() }
        });
        let pause = waiting.outage.failed(cause.context(printable(name).into_owned()));
        waiting.next_try = Instant::now() + pause.expect("this outage never gives up");
    }

    pub fn succeeded(&mut self) {
        if let Some(mut waiting) = self.0.take() {
            waiting.outage.succeeded();
        }
    }
}

/// Whether the operating system failed to give the bytes, which may pass, rather than the bytes being wrong.
pub fn is_system_error(error: &anyhow::Error) -> bool {
    error.chain().filter_map(|cause| cause.downcast_ref::<io::Error>()).any(|cause| cause.raw_os_error().is_some())
}
