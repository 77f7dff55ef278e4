//! Sends loaded input in order and on time, and says at the end how far it got.

use std::io::{self, Write};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use sparkify_runtime::{KafkaOptions, Shutdown, Stdout, printable};

use super::metrics::{self, METRICS};
use super::options::Sending;
use super::outlet::{Kafka, Outlet};
use super::pace::Pace;
use super::shift::{Retime, Shift, rewrite};
use super::summary::Summary;
use crate::clock::iso;
use crate::load::{Load, Outgoing, Rank, SOME_REJECTED};

/// A pause is cut into steps, between which signals and Kafka's answers are seen.
const PAUSE_STEPS: std::ops::RangeInclusive<Duration> = Duration::from_millis(1)..=Duration::from_millis(50);
const EVENTS_PER_REDRAW: u64 = 4096;

pub struct Player {
    pub shutdown: Shutdown,
    outlet: Outlet,
    pace: Pace,
    retime: Option<Retime>,
    summary: Summary,
    started: Instant,
    progress: ProgressBar,
    /// Events that were sent since the progress bar last moved.
    unshown_events: u64,
    /// The last event that got another time, kept for its buffer.
    rewritten: Vec<u8>,
    /// Whether any input has been admitted, after which there is something to report.
    has_begun: bool,
    /// The rank of the record last taken up, whether or not it was then sent.
    reached: Rank,
    is_cut_short: bool,
    /// False if a later run cannot go on from a time, as in a loop's later passes.
    is_resumable: bool,
}

impl Player {
    pub fn new(options: &Sending, kafka: &KafkaOptions, shutdown: &Shutdown) -> Result<Player> {
        let outlet = match options.dry_run {
            Some(what) => Outlet::print(what),
            None => Outlet::Kafka(Box::new(Kafka::new(&kafka.load()?, options.give_up_after, shutdown)?)),
        };
        if let Some(address) = &options.listen {
            metrics::serve(address, options.dry_run.is_none())?;
        }
        // A bar would garble printed events.
        let progress = if options.dry_run.is_some() { ProgressBar::hidden() } else { ProgressBar::new(0) };
        let style = ProgressStyle::with_template("Sending {wide_bar} {human_pos} of {human_len} events, {eta} left")?;
        Ok(Player {
            shutdown: shutdown.clone(),
            outlet,
            pace: Pace::new(options),
            retime: options.retime.then(|| Retime::new(options.speed)),
            summary: Summary::default(),
            started: Instant::now(),
            progress: progress.with_style(style).with_finish(ProgressFinish::AndClear),
            unshown_events: 0,
            rewritten: Vec::new(),
            has_begun: false,
            reached: Rank::SONG,
            is_cut_short: false,
            is_resumable: true,
        })
    }

    /// Checks that `input` may be sent and that Kafka is ready for it, and reports its bad lines.
    pub fn admit(&mut self, input: &Load) -> Result<()> {
        let has_new_days = self.summary.rounding.add(input.survey.rounding())?;
        if let Outlet::Kafka(kafka) = &mut self.outlet {
            kafka.connect()?;
            // Retimed plays are new plays, whatever their times were.
            if has_new_days && self.retime.is_none() {
                kafka.claim(&self.summary.rounding)?;
            }
        }
        for example in &input.survey.examples {
            tracing::warn!("rejected {}", printable(example));
        }
        METRICS.count(input);
        self.summary.add(input);
        self.has_begun = true;
        Ok(())
    }

    /// Sends one pass over `input`. Songs and dead letters belong to the first, which has no shift.
    pub fn play(&mut self, input: &Load, shift: Shift) -> Result<()> {
        let is_first_pass = shift == Shift::NONE;
        self.is_resumable &= is_first_pass;
        if input.survey.events > 0 {
            self.progress.inc_length(input.survey.events);
        }
        let mut records = input.runs.merge();
        while let Some(record) = records.next_record()? {
            let previous = std::mem::replace(&mut self.reached, record.rank);
            match record.rank.event_time() {
                Some(ts) => {
                    if is_first_pass && previous.event_time().is_none() {
                        // The songs must be in Kafka before their plays.
                        self.outlet.flush()?;
                    }
                    self.play_event(record, ts + shift.time, shift, previous)?;
                }
                None if self.should_stop() => self.is_cut_short = true,
                None if is_first_pass => self.outlet.send(record)?,
                None => {}
            }
            if self.is_cut_short {
                break;
            }
        }
        self.show_progress();
        self.outlet.tend()
    }

    /// Sends an event with the time `ts` once it is due, unless the run is cut short first.
    fn play_event(&mut self, event: Outgoing, ts: i64, shift: Shift, previous: Rank) -> Result<()> {
        let due = self.pace.due(ts);
        if let Some(due) = due {
            self.wait_until(due)?;
        }
        // Stopping only between two times lets `--from` resume with no event sent twice.
        let may_stop_here = event.rank != previous || !self.is_resumable;
        if may_stop_here && self.should_stop() {
            self.is_cut_short = true;
            return Ok(());
        }
        if self.retime.is_some() || shift != Shift::NONE {
            let ts = self.retime.as_mut().map_or(ts, |retime| retime.apply(ts));
            rewrite(event.value, ts, shift.session, &mut self.rewritten)?;
            self.outlet.send(Outgoing { value: &self.rewritten, ..event })?;
        } else {
            self.outlet.send(event)?;
        }
        self.unshown_events += 1;
        if due.is_some() || self.unshown_events == EVENTS_PER_REDRAW {
            self.show_progress();
        }
        Ok(())
    }

    fn show_progress(&mut self) {
        if self.unshown_events > 0 {
            self.progress.inc(std::mem::take(&mut self.unshown_events));
        }
    }

    /// Counts a followed file that could not be read before the end, which changes the exit status.
    pub fn give_up_on(&mut self, name: &str) {
        tracing::error!("gave up on {}, which could not be read", printable(name));
        self.summary.files.refused.push(name.into());
    }

    pub fn should_stop(&self) -> bool {
        self.shutdown.is_requested() || self.outlet.has_lost_its_reader()
    }

    pub fn was_cut_short(&self) -> bool {
        self.is_cut_short
    }

    pub fn idle(&mut self, pause: Duration) -> Result<()> {
        self.wait_until(Instant::now() + pause)
    }

    /// Rules out the hint on `--from`, for input that is not replayed from files.
    pub fn without_resume(self) -> Player {
        Player { is_resumable: false, ..self }
    }

    fn wait_until(&mut self, due: Instant) -> Result<()> {
        while let Some(left) = due.checked_duration_since(Instant::now())
            && !self.should_stop()
        {
            self.outlet.tend()?;
            std::thread::sleep(left.clamp(*PAUSE_STEPS.start(), *PAUSE_STEPS.end()));
        }
        Ok(())
    }

    /// Waits for Kafka and reports. For a run that `is_endless`, a signal is the usual end rather than a failure.
    pub fn finish(mut self, outcome: Result<()>, is_endless: bool) -> Result<ExitCode> {
        let flushed = if self.has_begun { self.outlet.flush() } else { Ok(()) };
        let outcome = outcome.and(flushed);
        self.progress.finish_and_clear();
        let status = if self.summary.is_clean() { ExitCode::SUCCESS } else { ExitCode::from(SOME_REJECTED) };
        let is_dry_run = matches!(self.outlet, Outlet::Print { .. });
        let has_nothing_to_tell =
            !self.has_begun || self.outlet.has_lost_its_reader() || (is_dry_run && outcome.is_err());
        if has_nothing_to_tell {
            return outcome.map(|()| status);
        }
        let resume = self.how_to_resume(is_endless);
        let reported = self.report();
        match outcome {
            Err(error) => bail!("{error:#}\n{resume}"),
            Ok(()) if self.is_cut_short && !is_endless => bail!("interrupted\n{resume}"),
            Ok(()) if is_endless && self.shutdown.is_requested() && !resume.is_empty() => tell(&format!("{resume}\n")),
            Ok(()) => {}
        }
        reported?;
        Ok(status)
    }

    /// Gives up on what Kafka has not acknowledged, and says how a later run can send it. Empty if none can.
    fn how_to_resume(&mut self, is_endless: bool) -> String {
        let mut first_unsent = self.reached;
        if let Outlet::Kafka(kafka) = &mut self.outlet
            && let Some(lost) = kafka.publisher.abandon()
        {
            first_unsent = first_unsent.min(lost);
        }
        match first_unsent.event_time() {
            _ if !self.is_resumable => String::new(),
            // A file that is being followed may yet get events older than those sent from another.
            Some(ts) if !is_endless => format!("To resume, run the same command with --from {}", iso(ts)),
            _ => "To resume, run the same command again".into(),
        }
    }

    fn report(&self) -> io::Result<()> {
        let summary = self.summary.describe(&self.outlet, self.started.elapsed());
        match self.outlet {
            Outlet::Kafka(_) => Stdout.write_all(summary.as_bytes())?,
            // Standard output has the records.
            Outlet::Print { .. } => tell(&summary),
        }
        Ok(())
    }
}

/// Writes to standard error. Unlike `eprint!`, it does not panic if that is a closed pipe.
fn tell(text: &str) {
    let _ = io::stderr().write_all(text.as_bytes());
}
