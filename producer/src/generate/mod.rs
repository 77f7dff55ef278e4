//! Makes seeded logs and a song catalogue, as files or straight to Kafka.

mod cast;
mod files;
mod options;
mod sessions;
#[rustfmt::skip]
mod words;

use std::process::ExitCode;
use std::sync::Arc;

use anyhow::Result;
use sparkify_runtime::{KafkaOptions, Shutdown, Usage};
use sparkify_schemas::TS_RANGE;

use self::cast::Cast;
pub use self::options::Options;
use self::sessions::Sessions;
use crate::clock::DAY;
use crate::load::{Origin, load};
use crate::replay::{Player, Shift};

/// Few enough to be ordered in memory.
const RECORDS_PER_ROUND: usize = 20_000;

pub fn run(options: &Options, kafka: &KafkaOptions, shutdown: &Shutdown) -> Result<ExitCode> {
    // The last sessions run on past the last day.
    if options.start + (i64::from(options.days) + 3) * DAY > TS_RANGE.end {
        return Err(Usage("--start and --days reach past the year 2099".into()).into());
    }
    let cast = Cast {
        seed: options.seed,
        songs: options.songs.unwrap_or((options.events / 10).clamp(10, 1_000_000)),
        users: options.users.unwrap_or((options.events / 80).clamp(5, 10_000_000)),
        start: options.start,
    };
    let events = Sessions::new(&cast, options);
    if let Some(folder) = &options.out {
        return files::write(folder, &cast, events, shutdown).map(|()| ExitCode::SUCCESS);
    }
    let songs = (0..cast.songs).map(|number| serde_json::to_vec(&cast.song(number)));
    let mut player = Player::new(&options.sending, kafka, shutdown)?.without_resume();
    let outcome = send(songs.chain(events.map(|line| serde_json::to_vec(&line))), &mut player);
    player.finish(outcome, false)
}

fn send(records: impl Iterator<Item = serde_json::Result<Vec<u8>>>, player: &mut Player) -> Result<()> {
    let origin = Arc::new(Origin::new("the generated log", ""));
    let mut records = records.zip(1..).peekable();
    while records.peek().is_some() && !player.was_cut_short() {
        let round = load(&TS_RANGE, &Shutdown::default(), |intake| {
            for (json, line) in records.by_ref().take(RECORDS_PER_ROUND) {
                intake.record(&origin, line, &json?, None);
            }
            Ok(())
        })?;
        player.admit(&round)?;
        player.play(&round, Shift::NONE)?;
    }
    Ok(())
}
