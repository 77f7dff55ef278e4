//! Keys, references between the star tables, and the match rate.

use anyhow::Result;
use tokio_postgres::Transaction;

use crate::store::contract::Quality;

/// The rows that break each of [`Quality::RULES`]. One statement sees one moment, so writers cause no false alarm.
const BREAKING: [&str; Quality::RULES.len()] = [
    "SELECT FROM songplays GROUP BY songplay_id HAVING count(*) > 1",
    "SELECT FROM songplays WHERE (song_id IS NULL) <> (artist_id IS NULL)",
    "SELECT FROM songplays p WHERE NOT EXISTS (SELECT FROM users WHERE user_id = p.user_id)",
    "SELECT FROM songplays p WHERE NOT EXISTS (SELECT FROM time WHERE start_time = p.start_time)",
    "SELECT FROM songplays p WHERE song_id IS NOT NULL AND NOT EXISTS (SELECT FROM songs WHERE song_id = p.song_id)",
    "SELECT FROM songplays p
     WHERE artist_id IS NOT NULL AND NOT EXISTS (SELECT FROM artists WHERE artist_id = p.artist_id)",
    "SELECT FROM songs s WHERE NOT EXISTS (SELECT FROM artists WHERE artist_id = s.artist_id)",
];

pub async fn check(transaction: &Transaction<'_>) -> Result<Quality> {
    let mut violations = [0; BREAKING.len()];
    for (count, breaking) in violations.iter_mut().zip(BREAKING) {
        let row = transaction.query_typed_one(&format!("SELECT count(*) FROM ({breaking}) breaking"), &[]).await?;
        *count = row.get::<_, i64>(0) as u64;
    }
    let row = transaction.query_typed_one("SELECT count(*), count(song_id) FROM songplays", &[]).await?;
    Ok(Quality::new(row.get::<_, i64>(0) as u64, row.get::<_, i64>(1) as u64, violations))
}
