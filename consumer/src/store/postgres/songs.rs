//! Writes songs, and brings `artists` and the ids in `songplays` into line with them.

use anyhow::Result;
use hashbrown::HashMap;
use sparkify_schemas::tables::{self, ARTISTS, SONGPLAYS, SONGS};
use sparkify_schemas::{MatchKey, Song};
use tokio_postgres::Transaction;
use tokio_postgres::types::Type;

use super::statements::{self, Copy};
use crate::store::contract::{Pulse, Written};

/// Songs whose plays one statement relinks. A batch of popular songs can have millions of plays.
const RELINKED_AT_ONCE: usize = 64;

const RELINK_PLAYS: &str = r#"
    UPDATE songplays play SET song_id = wrong.song_id, artist_id = wrong.artist_id
    FROM (
        SELECT p.start_time, p.user_id, p.session_id, p.item_in_session, best.song_id, best.artist_id
        FROM songplays p LEFT JOIN LATERAL (
            SELECT song_id, artist_id FROM songs s
            WHERE s.match_key = p.match_key AND s.title = p.song_title AND s.artist_name = p.artist_name
            ORDER BY song_id COLLATE "C" LIMIT 1
        ) best ON true
        WHERE p.match_key = ANY($1) AND (p.song_id, p.artist_id) IS DISTINCT FROM (best.song_id, best.artist_id)
    ) wrong
    WHERE (play.start_time, play.user_id, play.session_id, play.item_in_session)
        = (wrong.start_time, wrong.user_id, wrong.session_id, wrong.item_in_session)"#;

const REFRESH_ARTISTS: &str = r#"
    WITH lowest AS MATERIALIZED (
        SELECT id, song.* FROM unnest($1) id LEFT JOIN LATERAL (
            SELECT song_id, artist_name, artist_location, artist_latitude, artist_longitude FROM songs
            WHERE artist_id COLLATE "C" = id ORDER BY song_id COLLATE "C" LIMIT 1
        ) song ON true
    ), gone AS (
        DELETE FROM artists WHERE artist_id = ANY(ARRAY(SELECT id FROM lowest WHERE song_id IS NULL))
    )
    INSERT INTO artists AS old (artist_id, name, location, latitude, longitude)
    SELECT id, artist_name, artist_location, artist_latitude, artist_longitude FROM lowest WHERE song_id IS NOT NULL
    ON CONFLICT (artist_id) DO UPDATE
    SET (name, location, latitude, longitude) = (excluded.name, excluded.location, excluded.latitude, excluded.longitude)
    WHERE (old.name, old.location, old.latitude, old.longitude)
        IS DISTINCT FROM (excluded.name, excluded.location, excluded.latitude, excluded.longitude)"#;

/// The songs' ids must differ, and the transaction must hold the catalogue's lock alone.
pub async fn write(
    transaction: &Transaction<'_>,
    songs: &[Song<'_>],
    pulse: &Pulse,
    written: &mut Written,
) -> Result<()> {
    if songs.is_empty() {
        return Ok(());
    }
    let ids: Vec<&str> = songs.iter().map(|song| &*song.song_id).collect();
    let sql = "SELECT song_id, artist_id, title, artist_name, duration FROM songs WHERE song_id = ANY($1)";
    let stored = transaction.query_typed(sql, &[(&ids, Type::TEXT_ARRAY)]).await?;
    let stored: HashMap<&str, (&str, Option<MatchKey>)> = stored
        .iter()
        .map(|row| (row.get(0), (row.get(1), MatchKey::new(row.get(2), row.get(3), row.get(4)))))
        .collect();

    let (mut artists, mut digests, mut known) = (Vec::new(), Vec::new(), Vec::new());
    let mut copy = Copy::start(transaction, SONGS).await?;
    for song in songs {
        let (after, before) = ((&*song.artist_id, song.match_key()), stored.get(&*song.song_id).copied());
        for (artist, key) in before.into_iter().chain([after]) {
            artists.push(artist);
            digests.extend(key.filter(|_| before != Some(after)).map(|key| key.digest()));
        }
        match before {
            None => copy.add(&tables::song(song)).await?,
            Some(_) => known.push(song),
        }
    }
    let changed =
        copy.finish().await? + statements::upsert(transaction, SONGS, known.into_iter().map(tables::song)).await?;

    artists.sort_unstable();
    artists.dedup();
    let artists = transaction.execute_typed(REFRESH_ARTISTS, &[(&artists, Type::TEXT_ARRAY)]).await?;
    let relinked = relink(transaction, &digests, pulse).await?;
    written.rows.extend([(SONGS, changed), (ARTISTS, artists), (SONGPLAYS, relinked)]);
    Ok(())
}

async fn relink(transaction: &Transaction<'_>, digests: &[i64], pulse: &Pulse) -> Result<u64> {
    let sql = "SELECT ARRAY(SELECT DISTINCT digest FROM unnest($1) digest
                            WHERE EXISTS (SELECT FROM songplays WHERE match_key = digest OFFSET 0))";
    let played: Vec<i64> = transaction.query_typed_one(sql, &[(&digests, Type::INT8_ARRAY)]).await?.get(0);
    let mut relinked = 0;
    for some in played.chunks(RELINKED_AT_ONCE) {
        relinked += transaction.execute_typed(RELINK_PLAYS, &[(&some, Type::INT8_ARRAY)]).await?;
        pulse.set(true);
    }
    Ok(relinked)
}
