//! Judges one row from all that the store and the records say about it. No I/O.

use std::cmp::Reverse;

use super::entry::{Claim, Entry};

/// What a topic no longer has.
#[derive(Clone, Default)]
pub struct Loss {
    /// The partitions, as sources, from which records have gone.
    pub sources: Vec<usize>,
    /// The store also holds records of a deleted topic of the same name.
    pub earlier_topic: bool,
}

impl Loss {
    pub fn any(&self) -> bool {
        self.earlier_topic || !self.sources.is_empty()
    }

    /// Whether a record that is gone could rightly have won over `expected`.
    fn could_override(&self, expected: &Entry) -> bool {
        match expected.claim {
            Claim::Expected { rank: Some(_), .. } => self.any(),
            // What is gone from its own partition came before it.
            Claim::Expected { origin, .. } => self.sources.iter().any(|&source| source != origin.source),
            _ => false,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict<'e, 'a> {
    Right(&'e Entry<'a>),
    /// This and the next carry the entry that the store should match.
    Missing(&'e Entry<'a>),
    Different(&'e Entry<'a>),
    Extra,
    /// This and the next carry the stored entry, about which nothing can be said.
    InFlight(Option<&'e Entry<'a>>),
    Unaccounted(&'e Entry<'a>),
}

impl<'e, 'a> Verdict<'e, 'a> {
    /// The version that other rows must agree with: the right one if that is known, else the store's.
    pub fn standing(self) -> Option<&'e Entry<'a>> {
        match self {
            Verdict::Right(entry) | Verdict::Missing(entry) | Verdict::Different(entry) => Some(entry),
            Verdict::Unaccounted(entry) => Some(entry),
            Verdict::InFlight(entry) => entry,
            Verdict::Extra => None,
        }
    }
}

pub fn judge<'e, 'a>(entries: &'e [Entry<'a>], loss: &Loss, checks_links: bool) -> Verdict<'e, 'a> {
    let mut copies = entries.iter().filter(|entry| entry.claim == Claim::Stored);
    let (stored, is_repeated) = (copies.next(), copies.next().is_some());
    let acceptable = acceptable(entries);
    let equals = |a: &Entry, b: &Entry| a.content == b.content && (a.link == b.link || !checks_links);
    let right = stored.and_then(|stored| acceptable.iter().find(|entry| equals(entry, stored)));
    match (stored, acceptable.first()) {
        _ if let Some(right) = right.filter(|_| !is_repeated) => Verdict::Right(right),
        _ if entries.iter().any(|entry| entry.claim == Claim::Pending) => Verdict::InFlight(stored),
        (None, None) => Verdict::InFlight(None),
        (None, Some(expected)) => Verdict::Missing(expected),
        (Some(stored), None) if loss.any() => Verdict::Unaccounted(stored),
        (Some(_), None) => Verdict::Extra,
        (Some(stored), Some(expected)) if !is_repeated && loss.could_override(expected) => Verdict::Unaccounted(stored),
        (Some(_), Some(expected)) => Verdict::Different(expected),
    }
}

/// Of the versions with the greatest rank, the latest in each partition. Partitions have no order among them.
fn acceptable<'e, 'a>(entries: &'e [Entry<'a>]) -> Vec<&'e Entry<'a>> {
    let order = |entry: &Entry| match entry.claim {
        Claim::Expected { origin, rank } => Some((Reverse(rank), origin.source, Reverse(origin.offset))),
        Claim::Derived => Some((Reverse(None), 0, Reverse(0))),
        Claim::Stored | Claim::Pending => None,
    };
    let Some((best, ..)) = entries.iter().filter_map(order).min() else { return Vec::new() };
    let mut versions: Vec<_> =
        entries.iter().filter(|entry| order(entry).is_some_and(|(rank, ..)| rank == best)).collect();
    versions.sort_unstable_by_key(|entry| order(entry));
    versions.dedup_by_key(|entry| order(entry).map(|(_, source, _)| source));
    versions
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::super::entry::Origin;
    use super::*;

    fn entry(claim: Claim, content: u8) -> Entry<'static> {
        Entry { table: 0, key: b"k", claim, content: [content; 8], link: None, row: &[] }
    }

    /// Random versions of one row, in an order in which a store might meet them, and the version that it then holds.
    fn history(rng: &mut StdRng) -> (Vec<Entry<'static>>, u8) {
        let is_ranked = rng.random();
        let (mut versions, mut held) = (Vec::new(), (None, 0));
        for content in 0..rng.random_range(1..8) {
            let rank = Some(sparkify_schemas::Recency::of(
                sparkify_schemas::PlayKey { ts: rng.random_range(0..3), user_id: 0, session_id: 0, item_in_session: 0 },
                None,
            ))
            .filter(|_| is_ranked);
            let origin = Origin { source: rng.random_range(0..3), offset: content.into() };
            versions.push(entry(Claim::Expected { origin, rank }, content));
            held = held.max((rank, content));
        }
        (versions, held.1)
    }

    #[test]
    fn a_store_that_follows_the_rules_is_never_called_different_whatever_is_lost() {
        let mut rng = StdRng::seed_from_u64(4);
        for _ in 0..5000 {
            let (mut entries, held) = history(&mut rng);
            let kept_from: [i64; 3] = std::array::from_fn(|_| rng.random_range(-6..6).max(0));
            let loss = Loss { sources: (0..3).filter(|&source| kept_from[source] > 0).collect(), earlier_topic: false };
            entries.retain(
                |it| matches!(it.claim, Claim::Expected { origin, .. } if origin.offset >= kept_from[origin.source]),
            );
            entries.push(entry(Claim::Stored, held));
            entries.shuffle(&mut rng);
            match judge(&entries, &loss, true) {
                Verdict::Right(_) => {}
                Verdict::Unaccounted(_) => assert!(loss.any()),
                verdict => panic!("{verdict:?} for {entries:?}"),
            }
        }
    }

    #[test]
    fn a_superseded_changed_repeated_or_absent_row_is_caught() {
        let mut rng = StdRng::seed_from_u64(5);
        for _ in 0..2000 {
            let (versions, held) = history(&mut rng);
            let verdict_with = |contents: &[u8]| {
                let stored = contents.iter().map(|&content| entry(Claim::Stored, content));
                format!(
                    "{:?}",
                    judge(&versions.iter().copied().chain(stored).collect::<Vec<_>>(), &Loss::default(), true)
                )
            };
            assert!(verdict_with(&[]).starts_with("Missing"));
            assert!(verdict_with(&[99]).starts_with("Different"));
            assert!(verdict_with(&[held, held]).starts_with("Different"));
            let source = |content: u8| match versions[usize::from(content)].claim {
                Claim::Expected { origin, .. } => origin.source,
                _ => unreachable!(),
            };
            for earlier in (0..held).filter(|&earlier| source(earlier) == source(held)) {
                assert!(verdict_with(&[earlier]).starts_with("Different"));
            }
        }
    }
}
