//! Keys, references between the star tables, and the match rate.

use anyhow::Result;
use sparkify_schemas::tables::{ARTISTS, SONGPLAYS, SONGS, TIME, USERS};
use sparkify_schemas::{Table, Value};
use xxhash_rust::xxh3::xxh3_64;

use super::objects::Objects;
use super::{folders, read, scan};
use crate::store::quality::{Quality, Rule};

/// The files are not read at one moment, but a write meanwhile has a record in flight, which `verify` allows for.
pub async fn check(objects: &Objects) -> Result<Quality> {
    let users = keys(objects, USERS, USERS.name).await?;
    let songs = keys(objects, SONGS, SONGS.name).await?;
    let artists = keys(objects, ARTISTS, ARTISTS.name).await?;
    let (mut violations, mut plays, mut matched_plays) = ([0; Rule::ALL.len()], 0, 0);

    // An id is derived from its time, so a date at a time is enough: 16 bytes for each of its plays.
    let files = folders::files(objects, SONGPLAYS.name).await?;
    for files in files.chunk_by(|a, b| a.folder() == b.folder()) {
        let times = keys(objects, TIME, &files[0].folder().replacen(SONGPLAYS.name, TIME.name, 1)).await?;
        let mut ids = Vec::new();
        let columns = ["songplay_id", "user_id", "start_time", "song_id", "artist_id"];
        read(objects, files, SONGPLAYS, &columns, |rows| {
            for play in rows.rows() {
                let [id, user, time, song, artist] = std::array::from_fn(|column| play.get(column));
                ids.push(digest(id));
                let breaks = [
                    (song == Value::Null) != (artist == Value::Null),
                    lacks(&users, user),
                    lacks(&times, time),
                    lacks(&songs, song),
                    lacks(&artists, artist),
                ];
                violations[1..].iter_mut().zip(breaks).for_each(|(count, breaks)| *count += u64::from(breaks));
                plays += 1;
                matched_plays += u64::from(song != Value::Null);
            }
            Ok(())
        })
        .await?;
        ids.sort_unstable();
        violations[0] += ids.windows(2).filter(|pair| pair[0] == pair[1]).count() as u64;
    }
    scan(objects, SONGS.name, SONGS, &["artist_id"], |rows| {
        violations[6] += rows.rows().filter(|song| lacks(&artists, song.get(0))).count() as u64;
        Ok(())
    })
    .await?;
    Ok(Quality {
        plays,
        matched_plays,
        checks: Rule::ALL.into_iter().zip(violations).map(|(rule, count)| rule.check(count)).collect(),
    })
}

/// Sorted digests.
async fn keys(objects: &Objects, table: &'static Table, folder: &str) -> Result<Vec<u64>> {
    let mut keys = Vec::new();
    scan(objects, folder, table, &table.names()[..1], |rows| {
        keys.extend(rows.rows().map(|row| digest(row.get(0))));
        Ok(())
    })
    .await?;
    keys.sort_unstable();
    Ok(keys)
}

fn lacks(keys: &[u64], value: Value) -> bool {
    value != Value::Null && keys.binary_search(&digest(value)).is_err()
}

fn digest(value: Value) -> u64 {
    match value {
        Value::BigInt(number) | Value::Time(number) => number.cast_unsigned(),
        Value::Uuid(id) => xxh3_64(&id),
        other => xxh3_64(other.text().unwrap_or_default().as_bytes()),
    }
}
