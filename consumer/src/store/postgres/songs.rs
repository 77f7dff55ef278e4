//! Writes songs, and brings `artists` and the ids in `songplays` into line with them.
//!
//! A row is added before any that refers to it and removed after, so that users may add foreign keys.

use anyhow::Result;
use hashbrown::HashMap;
use sparkify_schemas::tables::{self, ARTISTS, SONGPLAYS, SONGS};
use sparkify_schemas::{MatchKey, Song};
use tokio_postgres::Transaction;
use tokio_postgres::types::Type;

use super::links;
use super::statements::{self, Copy};
use crate::store::contract::Written;

/// [`sparkify_schemas::Winner::LowestSong`] in SQL.
const REFRESH_ARTISTS: &str = r#"
    INSERT INTO artists AS old (artist_id, name, location, latitude, longitude)
    SELECT id, song.* FROM unnest($1) id, LATERAL (
        SELECT artist_name, artist_location, artist_latitude, artist_longitude FROM songs
        WHERE artist_id COLLATE "C" = id ORDER BY song_id COLLATE "C" LIMIT 1
    ) song
    ON CONFLICT (artist_id) DO UPDATE
    SET (name, location, latitude, longitude) = (excluded.name, excluded.location, excluded.latitude, excluded.longitude)
    WHERE (old.name, old.location, old.latitude, old.longitude)
        IS DISTINCT FROM (excluded.name, excluded.location, excluded.latitude, excluded.longitude)"#;

const DELETE_SONGLESS_ARTISTS: &str = r#"
    DELETE FROM artists WHERE artist_id = ANY(ARRAY(
        SELECT id FROM unnest($1) id WHERE NOT EXISTS (SELECT FROM songs WHERE artist_id COLLATE "C" = id OFFSET 0)
    ))"#;

/// What other tables take from a song.
#[derive(Clone, Copy, PartialEq)]
struct Ties<'a> {
    artist_id: &'a str,
    key: Option<MatchKey<'a>>,
}

/// The songs are sorted by their ids, which differ. The transaction must hold the catalogue's lock alone.
pub async fn write(transaction: &Transaction<'_>, songs: &[Song<'_>], written: &mut Written) -> Result<()> {
    if songs.is_empty() {
        return Ok(());
    }
    let ids: Vec<&str> = songs.iter().map(|song| &*song.song_id).collect();
    let sql = "SELECT song_id, artist_id, title, artist_name, duration FROM songs WHERE song_id = ANY($1)";
    let stored = transaction.query_typed(sql, &[(&ids, Type::TEXT_ARRAY)]).await?;
    let stored: HashMap<&str, Ties> = stored
        .iter()
        .map(|row| {
            let key = MatchKey::new(row.get("title"), row.get("artist_name"), row.get("duration"));
            (row.get("song_id"), Ties { artist_id: row.get("artist_id"), key })
        })
        .collect();

    let mut changed_keys = Vec::new();
    for song in songs {
        let (before, after) = (stored.get(&*song.song_id), Ties { artist_id: &song.artist_id, key: song.match_key() });
        if before != Some(&after) {
            changed_keys.extend(before.and_then(|before| before.key));
            changed_keys.extend(after.key);
        }
    }
    let earlier_artists = distinct(stored.values().map(|ties| ties.artist_id));
    let all_artists = distinct(songs.iter().map(|song| &*song.artist_id).chain(earlier_artists.iter().copied()));

    let mut artists = add_new_artists(transaction, songs).await?;
    let changed_songs = put_songs(transaction, songs, &stored).await?;
    artists += transaction.execute_typed(REFRESH_ARTISTS, &[(&all_artists, Type::TEXT_ARRAY)]).await?;
    let relinked = links::relink(transaction, &changed_keys).await?;
    transaction.execute_typed(DELETE_SONGLESS_ARTISTS, &[(&earlier_artists, Type::TEXT_ARRAY)]).await?;
    written.rows.extend([(SONGS, changed_songs), (ARTISTS, artists), (SONGPLAYS, relinked)]);
    Ok(())
}

fn distinct<'a>(ids: impl Iterator<Item = &'a str>) -> Vec<&'a str> {
    let mut ids: Vec<_> = ids.collect();
    ids.sort_unstable();
    ids.dedup();
    ids
}

/// Each comes from its first song here, so the refresh will seldom have to change it.
async fn add_new_artists(transaction: &Transaction<'_>, songs: &[Song<'_>]) -> Result<u64> {
    let first_songs: HashMap<&str, &Song> = songs.iter().rev().map(|song| (&*song.artist_id, song)).collect();
    let sql = format!("{} ON CONFLICT DO NOTHING", statements::insert(ARTISTS));
    statements::count(transaction, &sql, &ARTISTS.types(), first_songs.into_values().map(tables::artist)).await
}

async fn put_songs(transaction: &Transaction<'_>, songs: &[Song<'_>], stored: &HashMap<&str, Ties<'_>>) -> Result<u64> {
    let (known, new): (Vec<_>, Vec<_>) = songs.iter().partition(|song| stored.contains_key(&*song.song_id));
    let mut copy = Copy::start(transaction, SONGS).await?;
    for song in new {
        copy.add(&tables::song(song)).await?;
    }
    Ok(copy.finish().await? + statements::upsert(transaction, SONGS, known.into_iter().map(tables::song)).await?)
}
