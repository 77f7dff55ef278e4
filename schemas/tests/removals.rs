//! Seeded checks of which events the removals cover, and of when events expire.

use std::collections::BTreeSet;

use rand::prelude::*;
use sparkify_schemas::{Event, Message, Order, Period, Removal, Removals, Retention, parse_time_flag, user_named_in};

const HOUR_MS: i64 = 3_600_000;

fn message(topic_id: &str, offset: i64, kafka_time: i64) -> Message<'_> {
    Message { topic: "events", topic_id, partition: 0, offset, kafka_time: Some(kafka_time), key: None, value: b"" }
}

#[test]
fn the_removals_leave_what_carrying_out_each_in_its_turn_would_in_whatever_order_they_are_met() {
    let mut random = StdRng::seed_from_u64(1);
    for _ in 0..500 {
        let (mut sent, mut list, mut stored, mut forgotten) = (Vec::new(), Vec::new(), Vec::new(), BTreeSet::new());
        for time in 0..40 {
            let (user, ts) = (random.random_range(0..4), random.random_range(0..10));
            let order = match random.random_range(0..12) {
                0 => Order::Forget { users: vec![user] },
                1 | 2 => Order::Lift { users: vec![user] },
                3 => Order::Retract { period: Period { from: Some(ts), to: Some(ts + 3) } },
                _ => {
                    stored.extend((!forgotten.contains(&user)).then_some((time, user, ts)));
                    sent.push((time, user, ts));
                    continue;
                }
            };
            match &order {
                Order::Forget { .. } => _ = forgotten.insert(user),
                Order::Lift { .. } => _ = forgotten.remove(&user),
                _ => stored.retain(|event| !(ts..ts + 3).contains(&event.2)),
            }
            stored.retain(|event| !forgotten.contains(&event.1));
            let cut = [("known".into(), vec![sent.len() as i64])].into();
            list.push(Removal { id: format!("{:x}", random.random::<u64>()), issued_ms: time, order, cut });
        }
        list.extend_from_within(..list.len() / 2);
        list.shuffle(&mut random);
        let removals = Removals::new(list);
        // A topic that no cut knows goes by its clock, and any other by its offsets alone.
        for (topic_id, clock_error) in [("known", 1000), ("unknown", 0)] {
            let remaining = (0..).zip(&sent).filter(|&(offset, &(time, user, ts))| {
                let event = Event { ts, user_id: Some(user), play: None };
                !removals.covers(&event, &message(topic_id, offset, time + clock_error))
            });
            assert_eq!(remaining.map(|(_, event)| *event).collect::<Vec<_>>(), stored);
        }
        assert!((0..4).all(|user| removals.is_forgotten(user) == forgotten.contains(&user)));
    }
}

#[test]
fn the_horizon_never_goes_back_and_passes_each_event_at_its_expiry() {
    let start = parse_time_flag("2027-01-01").unwrap();
    for keep in ["1month", "13months", "1year", "90days", "1month 2weeks 12h"] {
        let retention: Retention = keep.parse().unwrap();
        let horizon = |now| retention.horizon(now).unwrap();
        for now in (start..start + 800 * 24 * HOUR_MS).step_by(5 * HOUR_MS as usize + 1).skip(1) {
            assert!(horizon(now - HOUR_MS) <= horizon(now), "{keep} at {now}");
            let expiry = retention.expiry(now).unwrap();
            assert!(horizon(expiry - 1) <= now && now <= horizon(expiry), "{keep} of {now}");
        }
    }
    let [now, then] = ["2028-02-15T06:00Z", "2027-01-15T06:00Z"].map(|time| parse_time_flag(time).unwrap());
    assert_eq!("13months".parse::<Retention>().unwrap().horizon(now), Some(then));
    for mistake in ["13m", "13M", "90", "0days", "-1day", "3 days ago", ""] {
        assert!(mistake.parse::<Retention>().is_err(), "{mistake}");
    }
}

#[test]
fn a_record_that_is_cut_short_anywhere_names_its_own_user_or_none() {
    for record in [r#"{"ts": 1, "userId": "152", "song": "x"}"#, "{'user_id': 152, 'song': None}"] {
        let id_ends = record.find("152").unwrap() + 3;
        for length in 0..=record.len() {
            assert_eq!(user_named_in(&record.as_bytes()[..length]), (length > id_ends).then_some(152), "{length}");
        }
    }
}

#[test]
fn a_stored_removal_keeps_its_form() {
    let json = r#"{"id":"a","issued_ms":5,"order":{"retract":{"period":{"from":1,"to":2}}},"cut":{"t":[3,4]}}"#;
    let removal: Removal = serde_json::from_str(json).unwrap();
    assert_eq!((removal.end_of("t", 1), removal.end_of("t", 2), removal.end_of("u", 0)), (Some(4), Some(0), None));
    assert_eq!(serde_json::to_string(&removal).unwrap(), json);
}
