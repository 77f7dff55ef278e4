//! Judges one row from all that the store and the records say about it. No I/O.

use std::cmp::Reverse;

use super::entry::{Claim, Entry, Fate, Origin};

/// What the history cannot say about a table's rows.
#[derive(Clone, Copy, Default)]
pub struct Doubts {
    /// Records that give the table rows are gone.
    pub has_lost_records: bool,
    /// Songs are changing whose earlier versions may be gone, so it is not known which plays they leave behind.
    pub may_have_old_links: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict<'e, 'a> {
    /// These three carry the version that the store should have.
    Right(&'e Entry<'a>),
    Missing(&'e Entry<'a>),
    Different(&'e Entry<'a>),
    Extra,
    /// The stored row is as a record past the store's position makes it, or is expiring.
    InFlight,
    /// Only a record that is gone could call for this stored row.
    Unproved(&'e Entry<'a>),
    /// There is no row, and none is due yet.
    Absent,
}

pub fn judge<'e, 'a>(entries: &'e [Entry<'a>], doubts: Doubts) -> Verdict<'e, 'a> {
    let winners = winners(entries);
    let mut copies = entries.iter().filter(|entry| entry.claim() == Claim::Stored);
    let (stored, expected) = match (copies.next(), winners.first()) {
        (None, None) => return Verdict::Absent,
        (None, Some(expected)) => return Verdict::Missing(expected),
        (Some(_), Some(expected)) if copies.next().is_some() => return Verdict::Different(expected),
        (Some(stored), expected) => (stored, expected.copied()),
    };
    if let Some(right) = winners.iter().find(|version| version.content == stored.content && version.link == stored.link)
    {
        return Verdict::Right(right);
    }

    let could_win = |version: &&Entry| expected.is_none_or(|expected| version.rank >= expected.rank);
    let pending = entries.iter().filter(|entry| entry.claim() == Claim::Pending).filter(could_win);
    let mut alike = winners.iter().copied().chain(pending).filter(|version| version.content == stored.content);
    if alike.clone().any(|version| version.link == stored.link || version.witness.is_changing) {
        return Verdict::InFlight;
    }
    if doubts.may_have_old_links && alike.next().is_some() {
        return Verdict::Unproved(stored);
    }
    let has_lost_records = doubts.has_lost_records && !is_removed(entries);
    match expected {
        None if stored.witness.fate == Fate::Expiring => Verdict::InFlight,
        // What is gone came earlier than what remains, so it can have won only by its rank.
        Some(expected) if has_lost_records && stored.rank > expected.rank => Verdict::Unproved(stored),
        Some(expected) => Verdict::Different(expected),
        None if has_lost_records => Verdict::Unproved(stored),
        None => Verdict::Extra,
    }
}

/// Whether a removal covers the stored row, or every play that would call for it.
pub fn is_removed(entries: &[Entry]) -> bool {
    let fates = |claim| entries.iter().filter(move |entry| entry.claim() == claim).map(|entry| entry.witness.fate);
    fates(Claim::Stored).any(Fate::is_removed)
        || fates(Claim::Replaced).next().is_some() && fates(Claim::Replaced).all(Fate::is_removed)
}

/// Of the versions with the greatest rank in the latest topic, the latest in each partition. Partitions have no order.
pub fn winners<'e, 'a>(entries: &'e [Entry<'a>]) -> Vec<&'e Entry<'a>> {
    let origin = |entry: &Entry| match entry.claim() {
        Claim::Expected(origin) => Some(origin),
        Claim::Derived => Some(Origin { generation: 0, source: 0, offset: 0 }),
        Claim::Stored | Claim::Pending | Claim::Replaced => None,
    };
    let mut versions: Vec<_> = entries.iter().filter_map(|entry| Some((entry, origin(entry)?))).collect();
    let best = versions.iter().map(|(version, origin)| (version.rank, origin.generation)).max();
    versions.retain(|(version, origin)| Some((version.rank, origin.generation)) == best);
    versions.sort_unstable_by_key(|(_, origin)| (origin.source, Reverse(origin.offset)));
    versions.dedup_by_key(|(_, origin)| origin.source);
    versions.into_iter().map(|(version, _)| version).collect()
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;
    use sparkify_schemas::{PlayKey, Recency};

    use super::super::entry::Witness;
    use super::*;

    const LOSS: Doubts = Doubts { has_lost_records: true, may_have_old_links: false };

    fn claiming(claim: Claim, entry: Entry<'static>) -> Entry<'static> {
        Entry { witness: Witness { claim, ..entry.witness }, ..entry }
    }

    /// Random versions of one row, in an order in which a store might meet them.
    fn history(rng: &mut StdRng, partitions: usize) -> Vec<Entry<'static>> {
        let is_ranked = rng.random();
        let version = |number: u8| {
            let key = PlayKey { ts: rng.random_range(0..3), user_id: 0, session_id: 0, item_in_session: 0 };
            let claim = Claim::Expected(Origin {
                generation: 0,
                source: rng.random_range(0..partitions),
                offset: number.into(),
            });
            let witness = Witness { claim, is_in_period: true, is_changing: false, fate: Fate::Kept };
            let rank = Some(Recency::of(key, None)).filter(|_| is_ranked);
            Entry { table: 0, key: b"k", witness, rank, content: [number; 8], link: None, row: &[] }
        };
        (0..8).map(version).collect()
    }

    /// The row of a store that has met these versions.
    fn held(versions: &[Entry<'static>]) -> Entry<'static> {
        claiming(Claim::Stored, *versions.iter().max_by_key(|version| (version.rank, version.content)).unwrap())
    }

    /// The entries once the versions before `kept` are gone, and those from `passed` are past the store's position.
    fn seen(versions: &[Entry<'static>], kept: usize, passed: usize, stored: &[Entry<'static>]) -> Vec<Entry<'static>> {
        let pending = versions[passed..].iter().map(|&version| claiming(Claim::Pending, version));
        versions[kept..passed].iter().copied().chain(pending).chain(stored.iter().copied()).collect()
    }

    #[test]
    fn a_store_that_follows_the_rules_is_never_blamed_whatever_is_lost_or_in_flight() {
        let mut rng = StdRng::seed_from_u64(4);
        for _ in 0..5000 {
            let versions = history(&mut rng, 3);
            let passed = rng.random_range(1..=8);
            let (kept, written) = (rng.random_range(0..=passed), rng.random_range(passed..=8));
            let mut entries = seen(&versions, kept, passed, &[held(&versions[..written])]);
            entries.shuffle(&mut rng);
            match judge(&entries, Doubts { has_lost_records: kept > 0, ..LOSS }) {
                Verdict::Right(_) => {}
                Verdict::InFlight => assert!(written > passed),
                Verdict::Unproved(_) => assert!(kept > 0),
                verdict => panic!("{verdict:?} for {entries:?}"),
            }
        }
    }

    #[test]
    fn a_row_that_a_remaining_record_calls_for_is_judged_whatever_is_lost_or_in_flight() {
        let mut rng = StdRng::seed_from_u64(5);
        for _ in 0..2000 {
            let versions = history(&mut rng, 1);
            let passed = rng.random_range(1..=8);
            let kept = rng.random_range(0..passed);
            let right = held(&versions[kept..passed]);
            let is_different = |stored: &[Entry<'static>]| {
                matches!(judge(&seen(&versions, kept, passed, stored), LOSS), Verdict::Different(_))
            };
            assert!(matches!(judge(&seen(&versions, kept, passed, &[]), LOSS), Verdict::Missing(_)));
            assert!(is_different(&[Entry { content: [99; 8], ..right }]));
            assert!(is_different(&[Entry { link: Some([1; 8]), ..right }]));
            assert!(is_different(&[right, right]));
            for superseded in versions[kept..passed].iter().filter(|version| version.content != right.content) {
                assert!(is_different(&[claiming(Claim::Stored, *superseded)]));
            }
        }
    }
}
