//! Finds the song that plays match, and brings stored plays into line when that changes.

use anyhow::Result;
use sparkify_schemas::{Link, MatchKey, Type as Column, Value};
use tokio_postgres::types::Type;
use tokio_postgres::{Row, Transaction};

use super::statements;
use crate::store::catalogue::Catalogue;

/// Keys whose plays one statement relinks, so that one which is abandoned does not run on for long.
const RELINKED_AT_ONCE: usize = 64;

/// A statement's parameters are these columns of each [`MatchKey`].
const KEY_COLUMNS: [Column; 3] = [Column::BigInt, Column::Text, Column::Text];
const KEYS: &str = "unnest($1, $2, $3) wanted (digest, title, artist)";

/// The rule of [`Catalogue`] in SQL. The index gives the lowest id at once, however many songs share the key.
const LOWEST_MATCH: &str = r#"
    SELECT title, artist_name, duration, song_id, artist_id FROM songs
    WHERE match_key = wanted.digest AND title = wanted.title AND artist_name = wanted.artist
    ORDER BY song_id COLLATE "C" LIMIT 1"#;

const IS_ITS_PLAY: &str = "match_key = wanted.digest AND song_title = wanted.title AND artist_name = wanted.artist";

fn parameters(key: MatchKey<'_>) -> [Value<'_>; 3] {
    [Value::BigInt(key.digest()), Value::Text(key.title), Value::Text(key.artist)]
}

fn distinct_digests<'a>(keys: impl Iterator<Item = MatchKey<'a>>) -> Vec<i64> {
    let mut digests: Vec<i64> = keys.map(|key| key.digest()).collect();
    digests.sort_unstable();
    digests.dedup();
    digests
}

/// All the songs that may match, in one cheap query. `None` if so many share a key that [`lowest`] is cheaper.
pub async fn candidates<'a>(
    transaction: &Transaction<'_>,
    keys: impl Iterator<Item = MatchKey<'a>>,
) -> Result<Option<Catalogue>> {
    let digests = distinct_digests(keys);
    let too_many = 2 * digests.len() + 20;
    let sql = format!(
        "SELECT title, artist_name, duration, song_id, artist_id FROM songs WHERE match_key = ANY($1) LIMIT {too_many}"
    );
    let songs = transaction.query_typed(&sql, &[(&digests, Type::INT8_ARRAY)]).await?;
    Ok((songs.len() < too_many).then(|| catalogue(&songs)))
}

/// Only the song that wins each key.
pub async fn lowest<'a>(transaction: &Transaction<'_>, keys: impl Iterator<Item = MatchKey<'a>>) -> Result<Catalogue> {
    let keys: hashbrown::HashSet<_> = keys.collect();
    let sql = format!("SELECT song.* FROM {KEYS}, LATERAL ({LOWEST_MATCH}) song");
    Ok(catalogue(&statements::with_arrays(transaction, &sql, &KEY_COLUMNS, keys.into_iter().map(parameters)).await?))
}

fn catalogue(songs: &[Row]) -> Catalogue {
    let mut catalogue = Catalogue::default();
    for song in songs {
        if let Some(key) = MatchKey::new(song.get("title"), song.get("artist_name"), song.get("duration")) {
            catalogue.offer(key, Link { song_id: song.get("song_id"), artist_id: song.get("artist_id") });
        }
    }
    catalogue
}

/// Gives the plays with these keys the ids that `songs` now calls for, and counts those that changed.
pub async fn relink(transaction: &Transaction<'_>, keys: &[MatchKey<'_>]) -> Result<u64> {
    let played = played(transaction, keys).await?;
    // The plays of one key share their ids, so a look at one tells whether the others need reading.
    let sql = format!(
        "UPDATE songplays SET song_id = wanted.song_id, artist_id = wanted.artist_id
         FROM (
             SELECT wanted.*, song.song_id, song.artist_id FROM {KEYS} LEFT JOIN LATERAL ({LOWEST_MATCH}) song ON true
             WHERE (SELECT (song_id, artist_id) IS DISTINCT FROM (song.song_id, song.artist_id)
                    FROM songplays WHERE {IS_ITS_PLAY} LIMIT 1)
             OFFSET 0
         ) wanted
         WHERE match_key = ANY($1) AND {IS_ITS_PLAY}"
    );
    let mut relinked = 0;
    for some in played.chunks(RELINKED_AT_ONCE) {
        relinked += statements::count(transaction, &sql, &KEY_COLUMNS, some.iter().copied().map(parameters)).await?;
    }
    Ok(relinked)
}

/// Those of the keys that some play has, each once. Most songs of a large catalogue have none.
async fn played<'a>(transaction: &Transaction<'_>, keys: &[MatchKey<'a>]) -> Result<Vec<MatchKey<'a>>> {
    let sql = "SELECT ARRAY(SELECT digest FROM unnest($1) digest
                            WHERE EXISTS (SELECT FROM songplays WHERE match_key = digest OFFSET 0) ORDER BY 1)";
    let digests = distinct_digests(keys.iter().copied());
    let played: Vec<i64> = transaction.query_typed_one(sql, &[(&digests, Type::INT8_ARRAY)]).await?.get(0);
    let keys: hashbrown::HashSet<_> = keys.iter().filter(|key| played.binary_search(&key.digest()).is_ok()).collect();
    Ok(keys.into_iter().copied().collect())
}
