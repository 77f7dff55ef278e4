//! Sends an input once, in a loop, or as it grows.

mod claims;
mod forgotten;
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

use anyhow::{Context, Result};
use sparkify_runtime::{KafkaOptions, Shutdown, printable};

pub use self::options::{Options, Sending};
pub use self::player::Player;
pub use self::shift::Shift;
use crate::input::Finder;
use crate::load::load;

const NOTHING_SENT: &str = "nothing was sent";
const FOLLOW_PAUSE: Duration = Duration::from_millis(25);

pub fn files(options: &Options, finder: Finder, kafka: &KafkaOptions, shutdown: &Shutdown) -> Result<ExitCode> {
    // Wrong usage is told before anything connects.
    options.window()?;
    let mut player = Player::new(&options.sending, kafka, shutdown)?;
    let outcome =
        if options.follow { follow(options, finder, &mut player) } else { replay(options, finder, &mut player) };
    player.finish(outcome, options.is_endless())
}

fn replay(options: &Options, mut finder: Finder, player: &mut Player) -> Result<()> {
    let input = options.input.read_all(&mut finder, &options.window()?, &player.shutdown).context(NOTHING_SENT)?;
    input.accept_files().and_then(|()| input.expect_records()).context(NOTHING_SENT)?;
    player.admit(&input).context(NOTHING_SENT)?;
    for pass in 0..options.pass_count() {
        player.play(&input, Shift::of_pass(pass, &input.survey)?)?;
        if input.survey.events == 0 || player.was_cut_short() {
            break;
        }
    }
    Ok(())
}

fn follow(options: &Options, finder: Finder, player: &mut Player) -> Result<()> {
    let (mut follower, window, shutdown) = (options.input.follow(finder), options.window()?, player.shutdown.clone());
    let mut input = load(&window, &shutdown, |intake| follower.read_new(intake)).context(NOTHING_SENT)?;
    input.accept_files().context(NOTHING_SENT)?;
    while !player.should_stop() {
        // One stray file is no reason to stop a service that has been running.
        for refusal in &input.files.refused.first {
            tracing::error!("refused {}", printable(refusal));
        }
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
    for name in follower.unread() {
        player.give_up_on(name);
    }
    Ok(())
}
