//! Writes generated data in the folder layout of the public logs.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use sparkify_runtime::{Shutdown, Stdout, counted, printable};

use super::cast::Cast;
use super::sessions::Sessions;
use crate::clock::{DAY, date};

/// A catalogue up to this size has a file for each song, as the public one does.
const MAX_SINGLE_SONGS: u64 = 1000;
const SONGS_PER_FILE: u64 = 100_000;

pub fn write(folder: &Path, cast: &Cast, events: Sessions, shutdown: &Shutdown) -> Result<()> {
    let (log_data, song_data) = (folder.join("log_data"), folder.join("song_data"));
    for path in [&log_data, &song_data] {
        let is_free = fs::read_dir(path).map_or(true, |mut entries| entries.next().is_none());
        ensure!(is_free, "{} already holds files; remove it, or choose another --out", path.display());
    }
    let songs = (0..cast.songs).map(|number| match cast.songs {
        ..=MAX_SINGLE_SONGS => (number, cast.song(number)),
        _ => (number / SONGS_PER_FILE, cast.song(number)),
    });
    let song_file = |number| match cast.songs {
        ..=MAX_SINGLE_SONGS => {
            let id = cast.id("TR", number);
            format!("{}/{}/{}/{id}.json", &id[2..3], &id[3..4], &id[4..5])
        }
        _ => format!("songs-{number:05}.json"),
    };
    let log_file = |day| {
        let date = date(day);
        format!("{}/{}/{date}-events.json", &date[..4], &date[5..7])
    };
    let songs = counted(write_lines(&song_data, songs, song_file, shutdown)?, "song");
    let events =
        counted(write_lines(&log_data, events.map(|line| (line.ts / DAY, line)), log_file, shutdown)?, "event");
    Ok(writeln!(Stdout, "Wrote {events} and {songs} to {}.", printable(&folder.to_string_lossy()))?)
}

/// Writes each stretch of records that have the same key to the file that `name` gives, and counts the records.
fn write_lines<K: Copy + PartialEq>(
    folder: &Path,
    records: impl Iterator<Item = (K, impl Serialize)>,
    name: impl Fn(K) -> String,
    shutdown: &Shutdown,
) -> Result<u64> {
    let (mut records, mut count) = (records.peekable(), 0);
    fs::create_dir_all(folder).with_context(|| format!("cannot create {}", folder.display()))?;
    while let Some(&(key, _)) = records.peek() {
        let path = folder.join(name(key));
        let mut write_file = || -> Result<()> {
            fs::create_dir_all(path.parent().unwrap_or(folder))?;
            let mut file = BufWriter::with_capacity(1 << 18, File::create_new(&path)?);
            while let Some((_, record)) = records.next_if(|(next, _)| *next == key) {
                ensure!(!shutdown.is_requested(), "interrupted");
                serde_json::to_writer(&mut file, &record)?;
                file.write_all(b"\n")?;
                count += 1;
            }
            Ok(file.flush()?)
        };
        write_file().with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(count)
}
