//! Keys, references between the star tables, and the match rate.

use anyhow::Result;
use tokio_postgres::Transaction;

use crate::store::quality::{Quality, Rule};

/// Selects the rows that break the rule. One statement sees one moment, so writers cause no false alarm.
fn breaking(rule: Rule) -> &'static str {
    match rule {
        Rule::UniquePlayId => "SELECT FROM songplays GROUP BY songplay_id HAVING count(*) > 1",
        Rule::BothIdsOrNeither => "SELECT FROM songplays WHERE (song_id IS NULL) <> (artist_id IS NULL)",
        Rule::PlayHasUser => "SELECT FROM songplays p WHERE NOT EXISTS (SELECT FROM users WHERE user_id = p.user_id)",
        Rule::PlayHasTime => {
            "SELECT FROM songplays p WHERE NOT EXISTS (SELECT FROM time WHERE start_time = p.start_time)"
        }
        Rule::PlayHasSong => {
            "SELECT FROM songplays p
             WHERE song_id IS NOT NULL AND NOT EXISTS (SELECT FROM songs WHERE song_id = p.song_id)"
        }
        Rule::PlayHasArtist => {
            "SELECT FROM songplays p
             WHERE artist_id IS NOT NULL AND NOT EXISTS (SELECT FROM artists WHERE artist_id = p.artist_id)"
        }
        Rule::SongHasArtist => {
            "SELECT FROM songs s WHERE NOT EXISTS (SELECT FROM artists WHERE artist_id = s.artist_id)"
        }
    }
}

pub async fn check(transaction: &Transaction<'_>) -> Result<Quality> {
    let mut checks = Vec::new();
    for rule in Rule::ALL {
        let sql = format!("SELECT count(*) FROM ({}) breaking", breaking(rule));
        checks.push(rule.check(transaction.query_typed_one(&sql, &[]).await?.get::<_, i64>(0) as u64));
    }
    let sql = "SELECT count(*) AS plays, count(song_id) AS matched FROM songplays";
    let counts = transaction.query_typed_one(sql, &[]).await?;
    let count = |name| counts.get::<_, i64>(name) as u64;
    Ok(Quality { plays: count("plays"), matched_plays: count("matched"), checks })
}
