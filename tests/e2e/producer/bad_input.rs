//! A bad line costs that line; a file that is no data stops the run before it starts.

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde_json::json;
use sparkify_tests::records::{lines, play, with};

use super::{Folder, assert_printed, dry_run, parsed, plays, table, times, zip};

#[test]
fn a_bad_json_line_is_named_and_the_rest_goes_on() {
    let events = plays();
    let changed = |changes| with(play(1, 1, 1), changes).to_string().into_bytes();
    let deep = format!(r#"{{"ts":1541030400001,"a":{}"#, "[".repeat(200_000));
    for (line, cause) in [
        (br#"{"ts":1541030400001,"page":"Ho"#.to_vec(), "not valid JSON"),
        (br#"{"ts":1541030400001,"page":"#.to_vec(), "not valid JSON"),
        (br#"{"ts":1541030400001,"#.to_vec(), "not valid JSON"),
        (br#"{"ts":1541030400001} and more"#.to_vec(), "not valid JSON"),
        (b"[1, 2]".to_vec(), "not a JSON object"),
        (b"{\"ts\":1541030400001,\"page\":\"\xe9\"}".to_vec(), "not UTF-8"),
        (changed(json!({"userId": ""})), "`userId` is missing"),
        (changed(json!({"ts": 1_541_030_400})), "`ts` looks like epoch seconds"),
        (changed(json!({"song": "x".repeat(5_000_000)})), "the record is past the limit of 990,000 bytes"),
        (deep.into_bytes(), "nested past the limit of 128"),
    ] {
        for before in [0, 2, events.len()] {
            let content =
                [lines(&events[..before]).as_bytes(), &line, b"\n", lines(&events[before..]).as_bytes()].concat();
            let finished = dry_run(content).expect_status(3).expect_stderr(&format!("log:{}: {cause}", before + 1));
            assert_printed(&finished.expect_stderr("Rejected 1 line;"), &events);
        }
    }
}

#[test]
fn a_bad_row_is_named_and_the_rest_goes_on() {
    let good = |ts: u8| format!("154103040000{ts},Home,\"Tulsa\"\n");
    for (row, cause) in [
        (&b"1541030400009,Home"[..], "the row does not fit the header: 2 cells, not 3"),
        (b"1541030400009,Home,Tulsa, OK", "the row does not fit the header: 4 cells, not 3"),
        (b"1541030400009,Home,\"Tul", "a quote is never closed"),
        (b"1541030400009,Home,Montr\xe9al", "not UTF-8"),
        (b"soon,Home,Tulsa", "`ts` is neither"),
    ] {
        let content = [b"ts,page,location\n", good(1).as_bytes(), row, b"\n", good(2).as_bytes()].concat();
        let finished = dry_run(content).expect_status(3).expect_stderr(&format!("log:3: {cause}"));
        assert_eq!(times(&parsed(&finished.stdout)), [1_541_030_400_001, 1_541_030_400_002]);
    }
}

#[test]
fn an_array_that_is_cut_short_or_has_a_bad_element_gives_its_other_records() {
    let events = plays();
    let whole = json!(events).to_string();
    assert_printed(&dry_run(&whole[..whole.len() - 1]).expect_status(3).expect_stderr("cut short"), &events);
    let with_number = whole.replacen("},{", "},17,{", 1);
    assert_printed(&dry_run(with_number).expect_status(3).expect_stderr("Rejected 1 line;"), &events);
    let unquoted = serde_json::to_string_pretty(&events).unwrap().replacen("\"NA\"", "\"NA", 1);
    assert_printed(&dry_run(unquoted).expect_status(3).expect_stderr("Rejected 1 line;"), &events[1..]);
}

#[test]
fn lines_cut_at_random_places_never_take_a_neighbour_with_them() {
    let mut random = StdRng::seed_from_u64(4);
    let (mut content, mut whole) = (Vec::new(), Vec::new());
    for (item, event) in (0..2000).zip(plays().into_iter().cycle()) {
        let event = with(event, json!({"ts": 1_541_030_400_001_i64 + item, "tags": [{"a": {}}]}));
        let line = event.to_string().into_bytes();
        if random.random_bool(0.3) {
            content.extend(&line[..random.random_range(2..line.len())]);
        } else {
            content.extend(line);
            whole.push(event);
        }
        content.push(b'\n');
    }
    let finished = dry_run(content).expect_status(3).expect_stderr(&format!("Rejected {} lines", 2000 - whole.len()));
    assert_eq!(times(&parsed(&finished.stdout)), times(&whole));
}

/// In quadratic time each of these would outlast the deadline for a program to exit.
#[test]
fn damage_that_repeats_is_rejected_in_linear_time() {
    let visit = r#"{"ts":1541030400001,"page":"Home"}"#;
    let damaged = format!(r#"{{"a":"{}""#, "x".repeat(40));
    for content in [
        format!("ts,page\n1541030400001,Home\n{}", "a\",\"b\n".repeat(100_000)),
        format!("ts\tpage\n1541030400001\tHome\n{}", "a\\\n".repeat(100_000)),
        format!("{visit}\n{}", damaged.repeat(100_000)),
    ] {
        let finished = dry_run(content).expect_status(3).expect_stderr("Rejected 100,000 lines");
        assert_eq!(times(&parsed(&finished.stdout)), [1_541_030_400_001]);
    }
}

#[test]
fn a_file_with_no_records_is_refused_with_what_was_found() {
    let csv = table(&[play(1, 1, 1)]);
    for (content, found) in [
        (b"\n<!DOCTYPE html>\n<html>Sign in</html>".to_vec(), "a web page"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:1\nsize 9\n".to_vec(), "a Git LFS pointer"),
        (csv.split_once('\n').unwrap().1.into(), "no header row"),
        (csv.replace(",ts,", ",when,").into(), "replay the event_data folder"),
        (br#"{"name": "package"}"#.to_vec(), "neither `ts` nor `song_id`"),
        (br#"{"ts": {"0": 1541030400001}, "page": {"0": "Home"}}"#.to_vec(), "orient=\"records\""),
        (b"PAR1\x15\0".to_vec(), "Parquet"),
        (vec![0; 3_000_000], "binary data"),
        (zip(&[("[Content_Types].xml", b"<Types/>")]), "save it as CSV"),
        (zip(&[("notes.txt", b"\x1b[2Jhello")]), "odd/notes.txt: found text that is neither JSON nor a table"),
    ] {
        let folder = Folder::new();
        folder.write("logs/good.json", lines(&plays())).write("logs/odd", content);
        let finished =
            folder.dry_run(&["logs"]).finish().expect_status(1).expect_stderr("logs/odd").expect_stderr(found);
        assert_eq!(finished.stdout, "");
        assert!(!finished.stderr.contains('\x1b'));
    }
}

#[test]
fn wrong_usage_gives_status_2() {
    let folder = Folder::new();
    folder.write("log", lines(&plays()));
    for flags in [
        &["--speed", "0"][..],
        &["--rate", "NaN"],
        &["--speed", "2", "--rate", "2"],
        &["--from", "yesterday"],
        &["--from", "2018-11-02", "--to", "2018-11-01"],
        &["--loop", "--follow"],
    ] {
        folder.dry_run(&["log"]).args(flags).finish().expect_status(2);
    }
    folder.producer(&["--dry-run"]).finish().expect_status(2).expect_stderr("--replay");
    folder.producer(&["--dry-run", "generate"]).finish().expect_status(2);
}
