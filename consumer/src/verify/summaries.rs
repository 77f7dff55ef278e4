//! The tables in which many plays share a row, and only the version of a play that stands calls for it.
//!
//! Which version that is shows only when the play's own row is judged. So the entries of these tables are made then, and
//! judged in a pass of their own.

use anyhow::Result;
use sparkify_schemas::tables::{self, SUMMARIES, USER_SESSIONS};
use sparkify_schemas::{Play, Rows, Table};

use super::Audit;
use super::entry::{Claim, Entry, Fate, Witness, decode};
use super::verdict::{Verdict, winners};

/// Its rows have all that the summaries take from a play.
pub const PLAYS: &Table = tables::USER_SESSION_LIBRARY;

impl Audit<'_> {
    /// Takes all the entries of one row of [`PLAYS`].
    pub(super) fn expect_summaries(&mut self, entries: &[Entry], verdict: Verdict) -> Result<()> {
        for (version, witness) in witnesses(entries, verdict) {
            if let Some(play) = tables::stored_play(&decode(version.row)?) {
                self.enter_summaries(&play, witness)?;
            }
        }
        Ok(())
    }

    pub(super) fn enter_summaries(&mut self, play: &Play, witness: Witness) -> Result<()> {
        let is_old = self.stored.has_old_summaries;
        for (index, &table) in self.profile.tables.iter().enumerate().filter(|(_, it)| SUMMARIES.contains(it)) {
            // The earlier release kept no sessions, and a listener for every record.
            let is_optional = is_old && (table == USER_SESSIONS || witness.claim == Claim::Replaced);
            let witness = if is_optional { Witness { claim: Claim::Pending, ..witness } } else { witness };
            let mut outcome = Ok(());
            if let Rows::OfPlay { row, .. } = table.rows {
                row(play, None, &mut |row| outcome = self.ledger.add(index, row, witness));
            }
            outcome?;
        }
        Ok(())
    }
}

/// What each version of one play says about its summary rows.
fn witnesses<'e, 'a>(entries: &'e [Entry<'a>], verdict: Verdict<'e, 'a>) -> Vec<(&'e Entry<'a>, Witness)> {
    let is_changing = entries.iter().any(|entry| entry.claim() == Claim::Pending);
    let mut standing = winners(entries);
    // Of versions in several partitions, the store has chosen one.
    if let Verdict::Right(it) | Verdict::Missing(it) | Verdict::Different(it) = verdict
        && !is_changing
    {
        standing.retain(|version| version.content == it.content);
    }
    let witness = |entry: &'e Entry<'a>| {
        let claim = match entry.claim() {
            Claim::Stored if verdict == Verdict::InFlight && entry.witness.fate == Fate::Expiring => Claim::Pending,
            Claim::Stored if matches!(verdict, Verdict::Right(_) | Verdict::InFlight) => return None,
            Claim::Pending => Claim::Pending,
            claim if standing.iter().any(|it| std::ptr::eq(*it, entry)) => claim,
            _ => Claim::Replaced,
        };
        Some((entry, Witness { claim, is_changing: is_changing && claim != Claim::Pending, ..entry.witness }))
    };
    entries.iter().filter_map(witness).collect()
}

/// A record in flight may take a summary row from one of its plays, and leave it to another or to none.
pub fn allow_for_changes<'e, 'a>(entries: &'e [Entry<'a>], verdict: Verdict<'e, 'a>) -> Verdict<'e, 'a> {
    let mut standing = entries.iter().filter(|entry| matches!(entry.claim(), Claim::Expected(_)));
    let is_as_some_play =
        |stored: &Entry| entries.iter().any(|it| it.claim() != Claim::Stored && it.content == stored.content);
    let stored = entries.iter().find(|entry| entry.claim() == Claim::Stored);
    match verdict {
        Verdict::Missing(_) if standing.clone().all(|it| it.witness.is_changing) => Verdict::Absent,
        Verdict::Different(_) if standing.any(|it| it.witness.is_changing) && stored.is_some_and(is_as_some_play) => {
            Verdict::InFlight
        }
        verdict => verdict,
    }
}
