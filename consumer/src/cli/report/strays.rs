//! Finds the few plays that are dated far from all the rest, as by a wrong clock. They would flatten a timeline.
//!
//! It starts from the plays in the middle, without a few at each end, and takes in their neighbours for as long as those
//! are near. What is near grows with the history, so years of sparse plays are all taken in.

use crate::store::postgres::analytics::Slot;

const DAY: i64 = 86_400;
/// Plays this near to the others are never strays.
const ALWAYS_NEAR: i64 = 7 * DAY;
/// A gap sets plays apart only if it is this many times as long as the history on each side of it.
const FAR_FACTOR: i64 = 2;
/// Plays that come once a year still make one history.
const LONGEST_PAUSE: i64 = 400 * DAY;

/// `slots`, which are in time order, less the strays at each end.
pub fn without_strays(slots: &[Slot]) -> &[Slot] {
    let few = most_strays(count_plays(slots));
    let mut start = slots_holding_at_most(few, slots.iter());
    let mut end = slots.len() - slots_holding_at_most(few, slots.iter().rev());
    loop {
        let kept = &slots[start..end];
        let (earlier, later) = (&slots[..start], &slots[end..]);
        if is_near(kept, earlier.iter().rev()) {
            start -= 1;
        } else if is_near(kept, later.iter()) {
            end += 1;
        } else {
            return kept;
        }
    }
}

pub fn count_plays(slots: &[Slot]) -> i64 {
    slots.iter().map(|slot| slot.plays).sum()
}

/// At each end: one play in a hundred. A small store may have 20, if that is no more than a quarter of it.
fn most_strays(plays: i64) -> i64 {
    (plays / 100).max((plays / 4).min(20))
}

fn slots_holding_at_most<'a>(most_plays: i64, slots: impl Iterator<Item = &'a Slot>) -> usize {
    let mut plays = 0;
    slots
        .take_while(|slot| {
            plays += slot.plays;
            plays <= most_plays
        })
        .count()
}

/// Whether the first of the slots that lead `outward` from `kept` belongs with it.
fn is_near<'a>(kept: &[Slot], mut outward: impl Iterator<Item = &'a Slot>) -> bool {
    let (Some(first), Some(last), Some(neighbour)) = (kept.first(), kept.last(), outward.next()) else { return false };
    let gap = gap_between(first, neighbour).min(gap_between(last, neighbour));
    if gap <= ALWAYS_NEAR || gap <= FAR_FACTOR * length_from(first, last) {
        return true;
    }
    // The neighbour may be the end of a long and sparse history of its own.
    let mut farthest = neighbour;
    for slot in outward {
        if gap_between(farthest, slot) > LONGEST_PAUSE {
            break;
        }
        farthest = slot;
    }
    gap <= FAR_FACTOR * length_from(neighbour, farthest)
}

/// The seconds with no plays between two slots, in either order.
fn gap_between(one: &Slot, other: &Slot) -> i64 {
    one.first.max(other.first) - one.last.min(other.last)
}

/// The seconds from the first play of two slots to the last, in either order.
fn length_from(one: &Slot, other: &Slot) -> i64 {
    one.last.max(other.last) - one.first.min(other.first)
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    const YEAR: i64 = 365 * DAY;

    fn slot(time: i64, plays: i64) -> Slot {
        Slot { first: time, last: time, plays }
    }

    /// From time 0, with any pauses up to the longest.
    fn history(random: &mut StdRng, slots: usize, longest_pause: i64, most_plays: i64) -> Vec<Slot> {
        let mut time = 0;
        let next = |_| {
            time += random.random_range(1..=longest_pause);
            slot(time, random.random_range(1..=most_plays))
        };
        (0..slots).map(next).collect()
    }

    #[test]
    fn a_few_plays_decades_away_are_left_out_and_no_others() {
        let mut random = StdRng::seed_from_u64(1);
        for _ in 0..500 {
            let slots = random.random_range(30..300);
            let real = history(&mut random, slots, 3 * DAY, 1_000);
            let mut all = real.clone();
            for _ in 0..random.random_range(1..=3) {
                let years = if random.random() { random.random_range(-18..-10) } else { random.random_range(10..80) };
                all.push(slot(years * YEAR + random.random_range(0..YEAR), random.random_range(1..=2)));
            }
            all.sort_by_key(|slot| slot.first);
            assert_eq!(without_strays(&all), real);
        }
    }

    #[test]
    fn sparse_years_are_kept_even_beside_a_busy_month() {
        let mut random = StdRng::seed_from_u64(2);
        for _ in 0..500 {
            let (pause, count) = (random.random_range(DAY..=YEAR), random.random_range(2..15));
            let mut all: Vec<_> = (-count..0).map(|place| slot(place * pause, 1)).collect();
            assert_eq!(without_strays(&all), all);
            all.extend(history(&mut random, 700, 7_200, 1_000));
            assert_eq!(without_strays(&all), all);
        }
    }

    #[test]
    fn whatever_is_left_out_is_few_and_far() {
        let mut random = StdRng::seed_from_u64(3);
        let mut cuts = 0;
        for _ in 0..2_000 {
            let mut time = 0;
            let all: Vec<_> = (0..random.random_range(1..12))
                .map(|_| {
                    time += 1 + ((10 * YEAR) >> random.random_range(0..20));
                    slot(time, 1 << random.random_range(0..12))
                })
                .collect();
            let kept = without_strays(&all);
            let (first, last) = (kept[0].first, kept[kept.len() - 1].last);
            let earlier: Vec<_> = all.iter().copied().filter(|slot| slot.last < first).collect();
            let later: Vec<_> = all.iter().copied().filter(|slot| slot.first > last).collect();
            for strays in [earlier, later] {
                let (plays, total) = (count_plays(&strays), count_plays(&all));
                assert!(plays * 100 <= total || (plays <= 20 && plays * 4 <= total), "{all:?}");
                for stray in strays {
                    let distance = (first - stray.last).max(stray.first - last);
                    assert!(distance > 7 * DAY && distance > 2 * (last - first), "{all:?}");
                    cuts += 1;
                }
            }
        }
        assert!(cuts > 100, "only {cuts} slots were left out");
    }

    #[test]
    fn with_too_few_plays_to_judge_by_all_are_kept() {
        let two = [slot(0, 1), slot(75 * YEAR, 1)];
        assert_eq!(without_strays(&two), two);
        assert_eq!(without_strays(&[]), []);
    }
}
