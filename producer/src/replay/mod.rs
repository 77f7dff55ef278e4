//! Sends an input once, in a loop, or as it grows.

mod claims;
mod metrics;
mod options;
mod outlet;
mod pace;
mod player;
mod publisher;
mod shift;
mod summary;

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use indicatif::ProgressBar;
use sparkify_runtime::{KafkaOptions, Shutdown};

pub use self::options::{Options, Sending};
pub use self::player::Player;
pub use self::shift::Shift;
pub use self::summary::counted;
use crate::input::{self, Finder, Follower};
use crate::load::{Load, load};

const NOTHING_SENT: &str = "nothing was sent";
const FOLLOW_PAUSE: Duration = Duration::from_millis(25);

pub fn files(options: &Options, finder: Finder, kafka: &KafkaOptions, shutdown: &Shutdown) -> Result<ExitCode> {
    options.window()?;
    let mut player = Player::new(&options.sending, kafka, shutdown)?;
    let outcome =
        if options.follow { follow(options, finder, &mut player) } else { replay(options, finder, &mut player) };
    player.finish(outcome, options.follow || options.passes == Some(None))
}

fn replay(options: &Options, mut finder: Finder, player: &mut Player) -> Result<()> {
    let input = read_all(&options.window()?, &mut finder, &player.shutdown).context(NOTHING_SENT)?;
    input.accept_files().and_then(|()| input.expect_records()).context(NOTHING_SENT)?;
    player.admit(&input).context(NOTHING_SENT)?;
    let passes = options.passes.map_or(1, |passes| passes.unwrap_or(u64::MAX));
    for pass in 0..passes {
        player.play(&input, Shift::of_pass(pass, &input.survey)?)?;
        if input.survey.events == 0 || player.was_cut_short() {
            break;
        }
    }
    Ok(())
}

/// Loads everything under the paths, showing a spinner on a terminal.
pub fn read_all(window: &std::ops::Range<i64>, finder: &mut Finder, shutdown: &Shutdown) -> Result<Load> {
    let spinner = ProgressBar::new_spinner().with_message("Reading").with_finish(indicatif::ProgressFinish::AndClear);
    spinner.enable_steady_tick(Duration::from_millis(120));
    let input = load(window, shutdown, |intake| finder.find().map(|found| input::read(found, intake)))?;
    ensure!(!shutdown.is_requested(), "interrupted while reading");
    Ok(input)
}

fn follow(options: &Options, finder: Finder, player: &mut Player) -> Result<()> {
    let (mut follower, window, shutdown) = (Follower::new(finder), options.window()?, player.shutdown.clone());
    let mut input = load(&window, &shutdown, |intake| follower.read_new(intake)).context(NOTHING_SENT)?;
    input.accept_files().context(NOTHING_SENT)?;
    while !player.should_stop() {
        // One stray file is no reason to stop a service that has been running.
        input
            .files
            .refusals
            .iter()
            .for_each(|refusal| tracing::error!("refused {}", sparkify_runtime::printable(refusal)));
        player.admit(&input)?;
        player.play(&input, Shift::NONE)?;
        if follower.has_ended() {
            break;
        }
        if input.survey.events + input.survey.outside_window == 0 {
            player.idle(FOLLOW_PAUSE)?;
        }
        drop(input);
        input = load(&window, &shutdown, |intake| follower.read_new(intake))?;
    }
    Ok(())
}
