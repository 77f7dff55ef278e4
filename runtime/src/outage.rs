//! Waiting out a failure: back-off, few lines in the log, and when to give up.

use std::fmt;
use std::time::Duration;

use anyhow::Result;
use tokio::time::Instant;

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(3);
/// Causes vary from try to try, so a new one is told no sooner than this after the last.
const LOG_EVERY: Duration = Duration::from_secs(5);

/// A failure that waiting will not mend, such as a wrong password. Every other failure is retried.
#[derive(Debug)]
pub struct Permanent(pub String);

impl fmt::Display for Permanent {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

impl std::error::Error for Permanent {}

pub fn is_permanent(error: &anyhow::Error) -> bool {
    error.is::<Permanent>()
}

/// The error for a TLS handshake that either side refused, or `None` if the connection merely broke.
///
/// This reads OpenSSL's words, because librdkafka passes on nothing else.
pub fn tls_refusal(cause: &str) -> Option<Permanent> {
    if cause.contains("SSL alert number") {
        return Some(Permanent(format!("the server refused TLS; check the client certificate: {cause}")));
    }
    cause.contains("certificate verify failed").then(|| Permanent(cause.into()))
}

/// A run of failures with no success between them.
pub struct Outage {
    give_up_after: Option<Duration>,
    retries_everything: bool,
    since: Option<Instant>,
    pause: Duration,
    logged: Option<Logged>,
}

/// The failure last logged.
struct Logged {
    awaited: String,
    cause: String,
    at: Instant,
}

impl Logged {
    fn repeats(&self, last: &Logged) -> bool {
        self.awaited == last.awaited && (self.cause == last.cause || self.at - last.at < LOG_EVERY)
    }
}

impl Outage {
    pub fn new(give_up_after: Option<Duration>) -> Outage {
        Outage { give_up_after, retries_everything: false, since: None, pause: FIRST_PAUSE, logged: None }
    }

    /// How long to pause before the next try, or the error if there should be none.
    ///
    /// The error's outermost context should name what is awaited, such as `Postgres at db:5432`.
    pub fn failed(&mut self, error: anyhow::Error) -> Result<Duration> {
        if is_permanent(&error) && !self.retries_everything {
            return Err(error);
        }
        let lasted = self.since.get_or_insert_with(Instant::now).elapsed();
        if let Some(limit) = self.give_up_after.filter(|&limit| lasted >= limit) {
            return Err(error.context(format!("gave up after {}", humantime::format_duration(limit))));
        }
        self.log(&error);
        let pause = match self.give_up_after {
            Some(limit) => self.pause.min(limit - lasted),
            None => self.pause,
        };
        self.pause = LONGEST_PAUSE.min(self.pause * 2);
        Ok(pause)
    }

    fn log(&mut self, error: &anyhow::Error) {
        let now = Logged { awaited: error.to_string(), cause: error.root_cause().to_string(), at: Instant::now() };
        if self.logged.as_ref().is_some_and(|last| now.repeats(last)) {
            tracing::debug!("still waiting for {error:#}");
            return;
        }
        self.logged = Some(now);
        let limit = self.give_up_after.map(|limit| format!(" up to {}", humantime::format_duration(limit)));
        let message = format!("waiting{} for {error:#}", limit.unwrap_or_default());
        if is_permanent(error) { tracing::error!("{message}") } else { tracing::warn!("{message}") }
    }

    /// Ends the outage, if there was one.
    pub fn succeeded(&mut self) {
        if let (Some(since), Some(logged)) = (self.since, &self.logged) {
            tracing::info!("{} is back after {:.1?}", logged.awaited, since.elapsed());
            *self = Outage { retries_everything: self.retries_everything, ..Outage::new(self.give_up_after) };
        }
    }

    /// From now on even a [`Permanent`] failure is retried. Once the settings have worked, a refusal means a change on
    /// the server, which its operator may undo.
    pub fn retry_everything(&mut self) {
        self.retries_everything = true;
    }
}
