//! Rounded and exact times for the same days never meet in one namespace.

use serde_json::{Value, json};
use sparkify_tests::Pipeline;
use sparkify_tests::records::{START_MS, lines, play, with};

use super::{Folder, dry_run, table};

/// A play every twenty minutes of one day of November 2018.
fn exact(day: i64) -> Vec<Value> {
    let ts = |item| START_MS + (day - 1) * 86_400_000 + item * 1_200_000 + 796;
    (0..72).map(|item| with(play(1, day, item), json!({"ts": ts(item)}))).collect()
}

/// The same after a spreadsheet, with each time written by `write`.
fn rounded_as(day: i64, write: impl Fn(f64) -> String) -> String {
    let round = |event: Value| {
        let six_digits = format!("{:.5e}", event["ts"].as_f64().unwrap());
        with(event, json!({"ts": write(six_digits.parse().unwrap())}))
    };
    table(&exact(day).into_iter().map(round).collect::<Vec<_>>())
}

fn rounded(day: i64) -> String {
    rounded_as(day, |ts| format!("{ts:.5E}").replace('E', "E+"))
}

#[test]
fn one_run_takes_either_kind_for_a_day_but_not_both() {
    dry_run(rounded(2)).expect_status(0).expect_stderr("rounded the times of 72 plays");
    let folder = Folder::new();
    folder.write("rounded", rounded(2)).write("saved again", rounded_as(2, |ts| format!("{ts:.1}")));
    folder.write("before", lines(&exact(1))).write("same", lines(&exact(2))).write("after", lines(&exact(3)));
    folder.write("both", table(&exact(2)) + &rounded(2));
    folder.dry_run(&["before", "rounded", "after"]).succeed();
    for paths in [&["rounded", "same"][..], &["same", "saved again"], &["both"]] {
        let finished = folder.dry_run(paths).finish().expect_status(1);
        assert_eq!(finished.expect_stderr("2018-11-02").expect_stderr("--namespace").stdout, "");
    }
}

#[test]
fn an_exact_time_that_happens_to_be_round_is_not_taken_for_rounded() {
    let mut events = exact(2);
    events.push(with(play(2, 9, 0), json!({"ts": "1.54115e+12"})));
    assert!(!dry_run(table(&events)).expect_status(0).stderr.contains("rounded"));
}

#[test]
fn kafka_remembers_each_days_kind_until_the_events_topic_is_deleted_or_the_day_retracted() {
    let pipeline = Pipeline::new();
    for day in [2, 5] {
        pipeline.write(&format!("exact{day}"), lines(&exact(day)));
        pipeline.write(&format!("rounded{day}"), rounded(day));
    }
    let replay = |name| pipeline.producer(&["--replay", name]).finish();
    replay("exact2").expect_status(0);
    replay("rounded5").expect_status(0);
    for name in ["rounded2", "exact5"] {
        replay(name).expect_status(1).expect_stderr("an earlier replay").expect_stderr("another --namespace");
    }
    // A refused run leaves no claim of its own.
    replay("exact2").expect_status(0);
    assert_eq!(pipeline.kafka().ends(&pipeline.name("events")).iter().sum::<i64>(), 3 * 72);

    pipeline.kafka().delete_topics(&[pipeline.name("events")]);
    replay("rounded2").expect_status(0);

    // A retraction frees a day once, and only if it takes all of it.
    let retract =
        |to| pipeline.consumer(&["retract", "--sink", "postgres", "--yes", "--from", "2018-11-01", "--to", to]);
    retract("2018-11-02T12:00Z").succeed();
    replay("exact2").expect_status(1);
    retract("2018-11-04").succeed();
    replay("exact2").expect_status(0);
    replay("rounded2").expect_status(1);
}

#[test]
fn of_two_runs_that_start_together_one_goes_on() {
    let pipeline = Pipeline::new();
    pipeline.write("exact", lines(&exact(2)));
    pipeline.write("rounded", rounded(2));
    let running = ["exact", "rounded"].map(|name| pipeline.producer(&["--replay", name]).spawn());
    let mut statuses = running.map(|running| running.finish().status);
    statuses.sort();
    assert_eq!(statuses, [Some(0), Some(1)]);
    assert_eq!(pipeline.kafka().ends(&pipeline.name("events")).iter().sum::<i64>(), 72);
}
