//! Writes plays to `time`, `songplays` and `users`: in that order and by sorted keys, so writers cannot deadlock.

use anyhow::Result;
use futures::future::try_join;
use hashbrown::HashMap;
use sparkify_schemas::tables::{self, SONGPLAYS, TIME, USERS};
use sparkify_schemas::{Link, MatchKey};
use tokio_postgres::types::Type;
use tokio_postgres::{Row, Transaction};

use super::statements::{self, Copy};
use super::times;
use crate::store::batch::texts::Texts;
use crate::store::batch::{PackedPlay, newest_of_each_user};
use crate::store::contract::Written;

/// Bounds the plays that are unpacked at once.
const UNPACKED: usize = 2048;

type Links<'a> = HashMap<MatchKey<'a>, Link<'a>>;
type Linked<'a> = (&'a PackedPlay, Option<Link<'a>>);

/// `plays` are sorted by their keys, which differ.
pub async fn write(
    transaction: &Transaction<'_>,
    plays: &[PackedPlay],
    texts: &Texts,
    written: &mut Written,
) -> Result<()> {
    if plays.is_empty() {
        return Ok(());
    }
    // Both at once, so that the server works on one while we prepare the other. The look-up of songs is a single
    // query, so it is sent before the COPY into `time`, and cannot be caught in its rollback.
    let (new_times, songs) =
        try_join(times::add(transaction, plays), candidate_songs(transaction, plays, texts)).await?;
    let links = links(&songs);
    let link = |play: &PackedPlay| links.get(&play.match_key(texts)?).copied();
    let linked: Vec<Linked> = plays.iter().map(|play| (play, link(play))).collect();
    written.matched = linked.iter().filter(|(_, link)| link.is_some()).count() as u64;
    written.unmatched = plays.len() as u64 - written.matched;

    // A play at an instant that `time` lacked must be new, and so can go by COPY.
    let (new, mut perhaps_known): (Vec<_>, Vec<_>) =
        linked.iter().partition(|(play, _)| new_times.binary_search(&play.key.ts).is_ok());
    let mut changed = 0;
    if !new.is_empty() {
        match statements::unless_a_key_exists(transaction, copy(transaction, &new, texts)).await? {
            Some(copied) => changed = copied,
            // Someone removed rows from `time`.
            None => perhaps_known = linked.iter().collect(),
        }
    }
    for part in perhaps_known.chunks(UNPACKED) {
        let part: Vec<_> = part.iter().map(|(play, link)| (play.unpack(texts), *link)).collect();
        let rows = part.iter().map(|(play, link)| tables::songplay(play, *link));
        changed += statements::upsert(transaction, SONGPLAYS, rows).await?;
    }

    let users = update_users(transaction, plays, texts).await?;
    written.rows.extend([(TIME, new_times.len() as u64), (SONGPLAYS, changed), (USERS, users)]);
    Ok(())
}

async fn candidate_songs(transaction: &Transaction<'_>, plays: &[PackedPlay], texts: &Texts) -> Result<Vec<Row>> {
    let mut digests: Vec<i64> = plays.iter().filter_map(|play| Some(play.match_key(texts)?.digest())).collect();
    digests.sort_unstable();
    digests.dedup();
    let sql = "SELECT title, artist_name, duration, song_id, artist_id FROM songs WHERE match_key = ANY($1)";
    Ok(transaction.query_typed(sql, &[(&digests, Type::INT8_ARRAY)]).await?)
}

fn links(songs: &[Row]) -> Links<'_> {
    let mut links = Links::with_capacity(songs.len());
    for song in songs {
        let Some(key) = MatchKey::new(song.get(0), song.get(1), song.get(2)) else { continue };
        let link = Link { song_id: song.get(3), artist_id: song.get(4) };
        links
            .entry(key)
            .and_modify(|lowest| *lowest = std::cmp::min_by_key(link, *lowest, |it| it.song_id))
            .or_insert(link);
    }
    links
}

async fn copy(transaction: &Transaction<'_>, plays: &[&Linked<'_>], texts: &Texts) -> Result<u64> {
    let mut copy = Copy::start(transaction, SONGPLAYS).await?;
    for (play, link) in plays {
        copy.add(&tables::songplay(&play.unpack(texts), *link)).await?;
    }
    copy.finish().await
}

async fn update_users(transaction: &Transaction<'_>, plays: &[PackedPlay], texts: &Texts) -> Result<u64> {
    let newest: Vec<_> = newest_of_each_user(plays).iter().map(|play| play.unpack(texts)).collect();
    // An equal play is a correction. A row added by hand names no play, and gives way.
    let sql = format!(
        "{} {} WHERE ({} >= {}) IS NOT FALSE",
        statements::insert(USERS),
        statements::on_conflict_replace(USERS),
        recency("excluded"),
        recency("old"),
    );
    statements::count(transaction, &sql, USERS, newest.iter().map(tables::user)).await
}

/// [`sparkify_schemas::Recency`] in SQL, for a row of `users`.
fn recency(row: &str) -> String {
    format!(
        "(coalesce({row}.last_received_time, {row}.last_start_time),
          {row}.last_start_time, {row}.last_session_id, {row}.last_item_in_session)"
    )
}
