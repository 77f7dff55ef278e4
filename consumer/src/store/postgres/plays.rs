//! Writes plays to `time`, `users` and `songplays`, each by sorted keys.
//!
//! In one order, writers cannot deadlock. In this one, users may add foreign keys to `songplays`.

use anyhow::Result;
use futures::future::try_join;
use sparkify_schemas::Link;
use sparkify_schemas::tables::{self, SONGPLAYS, TIME, USERS};
use tokio_postgres::Transaction;

use super::statements::{self, Copy};
use super::{links, times, users};
use crate::store::batch::PackedPlay;
use crate::store::batch::texts::Texts;
use crate::store::contract::Written;

/// Bounds the plays that are unpacked at once.
const UNPACKED: usize = 2048;

#[derive(Clone, Copy)]
struct Linked<'a> {
    play: &'a PackedPlay,
    link: Option<Link<'a>>,
}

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
    let keys = || plays.iter().filter_map(|play| play.match_key(texts));
    // Both at once, so that the server works on one while we prepare the other. The look-up of songs is a single
    // query, so it is sent before the COPY into `time`, and cannot be caught in its rollback.
    let (new_times, candidates) =
        try_join(times::add(transaction, plays), links::candidates(transaction, keys())).await?;
    let catalogue = match candidates {
        Some(catalogue) => catalogue,
        None => links::lowest(transaction, keys()).await?,
    };
    let linked: Vec<_> =
        plays.iter().map(|play| Linked { play, link: catalogue.link(play.match_key(texts)) }).collect();
    written.matched = linked.iter().filter(|play| play.link.is_some()).count() as u64;
    written.unmatched = plays.len() as u64 - written.matched;

    let users = users::write(transaction, plays, texts).await?;
    let songplays = put_plays(transaction, &linked, &new_times, texts).await?;
    written.rows.extend([(TIME, new_times.len() as u64), (USERS, users), (SONGPLAYS, songplays)]);
    Ok(())
}

/// A play at an instant that `time` lacked must be new, and so can go by COPY.
async fn put_plays(
    transaction: &Transaction<'_>,
    plays: &[Linked<'_>],
    new_times: &[i64],
    texts: &Texts,
) -> Result<u64> {
    let (new, mut perhaps_known): (Vec<Linked>, Vec<Linked>) =
        plays.iter().partition(|linked| new_times.binary_search(&linked.play.key.ts).is_ok());
    let mut changed = 0;
    if !new.is_empty() {
        match statements::unless_a_key_exists(transaction, copy(transaction, &new, texts)).await? {
            Some(copied) => changed = copied,
            // Someone removed rows from `time`.
            None => perhaps_known = plays.into(),
        }
    }
    for part in perhaps_known.chunks(UNPACKED) {
        let part: Vec<_> = part.iter().map(|Linked { play, link }| (play.unpack(texts), *link)).collect();
        let rows = part.iter().map(|(play, link)| tables::songplay(play, *link));
        changed += statements::upsert(transaction, SONGPLAYS, rows).await?;
    }
    Ok(changed)
}

async fn copy(transaction: &Transaction<'_>, plays: &[Linked<'_>], texts: &Texts) -> Result<u64> {
    let mut copy = Copy::start(transaction, SONGPLAYS).await?;
    for Linked { play, link } in plays {
        copy.add(&tables::songplay(&play.unpack(texts), *link)).await?;
    }
    copy.finish().await
}
