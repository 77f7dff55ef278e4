//! Keeps each row of `users` that of the user's newest play, as plays come and go.

use anyhow::Result;
use sparkify_schemas::tables::{self, USERS};
use sparkify_schemas::{Period, Play, Table};
use tokio_postgres::Transaction;
use tokio_postgres::types::Type;

use super::statements;
use super::values::Sql;
use crate::store::batch::texts::Texts;
use crate::store::batch::{PackedPlay, newest_of_each_user};

/// Bounds one step of a removal.
const DELETED_AT_ONCE: usize = 5000;

/// The columns of `users` and `misdated_plays` that are the key of a play.
const PLAY_KEY: &str = "user_id, last_start_time, last_session_id, last_item_in_session";

/// [`sparkify_schemas::Recency`] in SQL, for a row of `users`.
fn recency(row: &str) -> String {
    format!(
        "(coalesce({row}.last_received_time, {row}.last_start_time),
          {row}.last_start_time, {row}.last_session_id, {row}.last_item_in_session)"
    )
}

/// `plays` are sorted by their keys, which differ.
pub async fn write(transaction: &Transaction<'_>, plays: &[PackedPlay], texts: &Texts) -> Result<u64> {
    // An equal play is a correction.
    let changed = put_newest(transaction, plays, texts, ">=").await?;
    let misdated: Vec<Play> = plays.iter().filter(|play| play.is_misdated()).map(|play| play.unpack(texts)).collect();
    let sql = format!(
        "{} ON CONFLICT ({PLAY_KEY}) DO UPDATE SET ({}) = ROW(excluded.*)",
        statements::insert(&Table { name: "misdated_plays", ..*USERS }),
        USERS.names().join(", ")
    );
    statements::count(transaction, &sql, &USERS.types(), misdated.iter().map(tables::user)).await?;
    Ok(changed)
}

/// Replaces the rows to which the new play has this `relation`. One that names no play compares as null, and gives way.
async fn put_newest(transaction: &Transaction<'_>, plays: &[PackedPlay], texts: &Texts, relation: &str) -> Result<u64> {
    let newest: Vec<_> = newest_of_each_user(plays).iter().map(|play| play.unpack(texts)).collect();
    let sql = format!(
        "{} {} WHERE ({} {relation} {}) IS NOT FALSE",
        statements::insert(USERS),
        statements::on_conflict_replace(USERS),
        recency("excluded"),
        recency("old"),
    );
    statements::count(transaction, &sql, &USERS.types(), newest.iter().map(tables::user)).await
}

/// Deletes some of these users, whose plays are gone. Returns whether that was all.
pub async fn forget(transaction: &Transaction<'_>, users: &[i64]) -> Result<bool> {
    let users = [(&users as _, Type::INT8_ARRAY)];
    transaction.execute_typed("DELETE FROM misdated_plays WHERE user_id = ANY($1)", &users).await?;
    let sql = format!(
        "DELETE FROM users
         WHERE user_id = ANY(ARRAY(SELECT user_id FROM users WHERE user_id = ANY($1) LIMIT {DELETED_AT_ONCE}))"
    );
    Ok(transaction.execute_typed(&sql, &users).await? < DELETED_AT_ONCE as u64)
}

/// Deletes some of the users whose plays, all being before `cutoff`, are gone. Returns whether that was all.
pub async fn expire(transaction: &Transaction<'_>, cutoff: i64) -> Result<bool> {
    let cutoff = [(&Sql::bound(Some(cutoff)) as _, Type::TIMESTAMPTZ)];
    transaction.execute_typed("DELETE FROM misdated_plays WHERE last_start_time < $1", &cutoff).await?;
    // Only a play from a wrong clock can outlive its user's newest.
    let columns = USERS.names().join(", ");
    let hand_over = format!(
        "UPDATE users SET ({columns}) = (
             SELECT {columns} FROM misdated_plays play WHERE user_id = users.user_id ORDER BY {} DESC LIMIT 1
         )
         WHERE last_start_time < $1 AND user_id IN (SELECT user_id FROM misdated_plays)",
        recency("play")
    );
    transaction.execute_typed(&hand_over, &cutoff).await?;
    let delete = format!(
        "DELETE FROM users
         WHERE user_id = ANY(ARRAY(SELECT user_id FROM users WHERE last_start_time < $1 LIMIT {DELETED_AT_ONCE}))"
    );
    Ok(transaction.execute_typed(&delete, &cutoff).await? < DELETED_AT_ONCE as u64)
}

/// Makes the rows that come from the period's plays give way to any other, and lists their users with the removal.
pub async fn retract(transaction: &Transaction<'_>, removal: &str, period: Period) -> Result<()> {
    let in_period = statements::in_period("last_start_time");
    let sql = format!(
        "WITH misdated AS (DELETE FROM misdated_plays WHERE {in_period}),
              stale AS (UPDATE users SET last_start_time = NULL, last_received_time = NULL
                        WHERE {in_period} RETURNING user_id)
         UPDATE removals SET stale_users = ARRAY(SELECT unnest(stale_users) UNION TABLE stale ORDER BY 1) WHERE id = $3"
    );
    let [from, to] = [period.from, period.to].map(Sql::bound);
    let parameters = [(&from as _, Type::TIMESTAMPTZ), (&to as _, Type::TIMESTAMPTZ), (&removal as _, Type::TEXT)];
    transaction.execute_typed(&sql, &parameters).await?;
    Ok(())
}

/// Gives the `stale` users the rows of their `newest` plays, and deletes those who have no play left.
pub async fn restore(transaction: &Transaction<'_>, stale: &[i64], newest: &[PackedPlay], texts: &Texts) -> Result<()> {
    put_newest(transaction, newest, texts, ">").await?;
    let sql = "SELECT ARRAY(SELECT user_id FROM users WHERE user_id = ANY($1) AND last_start_time IS NULL)";
    let unanswered: Vec<i64> = transaction.query_typed_one(sql, &[(&stale, Type::INT8_ARRAY)]).await?.get(0);
    if unanswered.is_empty() {
        return Ok(());
    }
    // A stored play that the history no longer gives still needs its user. It has no name, so the row keeps its own.
    let keep = format!(
        "UPDATE users SET (level, last_start_time, last_session_id, last_item_in_session, last_received_time)
             = (play.level, play.start_time, play.session_id, play.item_in_session, play.last_received_time)
         FROM ({}) play WHERE users.user_id = play.user_id",
        newest_stored("play.user_id IN (SELECT unnest($1))", true)
    );
    let unanswered = [(&unanswered as _, Type::INT8_ARRAY)];
    transaction.batch_execute("SET LOCAL enable_seqscan = on").await?;
    transaction.execute_typed(&keep, &unanswered).await?;
    transaction
        .execute_typed("DELETE FROM users WHERE user_id = ANY($1) AND last_start_time IS NULL", &unanswered)
        .await?;
    Ok(())
}

/// A query for each user's newest of the plays that meet the condition. It reads all of `songplays`.
pub fn newest_stored(condition: &str, knows_misdated: bool) -> String {
    let received_time = match knows_misdated {
        true => format!(
            "LEFT JOIN (SELECT {PLAY_KEY}, last_received_time FROM misdated_plays)
                 misdated (user_id, start_time, session_id, item_in_session)
             USING (user_id, start_time, session_id, item_in_session)"
        ),
        false => "CROSS JOIN (SELECT NULL::timestamptz AS last_received_time) misdated".into(),
    };
    format!(
        "SELECT DISTINCT ON (user_id) user_id, start_time, session_id, item_in_session, level,
                misdated.last_received_time
         FROM songplays play {received_time} WHERE {condition}
         ORDER BY user_id, coalesce(misdated.last_received_time, start_time) DESC,
                  start_time DESC, session_id DESC, item_in_session DESC"
    )
}
