//! `consumer query`'s analytics, and `consumer report`.

use std::fs;

use jiff::Timestamp;
use serde_json::{Value, json};
use sparkify_tests::records::{self, START_MS, play, song, with};
use sparkify_tests::{Model, Pipeline, Record, public_data};
use xtask::ports;

use crate::answers::{self, HOUR_MS, ranked};

/// 2001-01-01 and 2093-01-01, as wrong clocks give them.
const LONG_AGO_MS: i64 = 978_307_200_000;
const FAR_AHEAD_MS: i64 = 3_881_606_400_000;

fn store(pipeline: &Pipeline, events: &[Value]) {
    pipeline.send_events(events);
    pipeline.consumer(&["--until-caught-up", "--sink", "postgres"]).finish().expect_caught_up();
}

/// The named columns of an answer, which must not depend on the session's time zone.
fn ask(pipeline: &Pipeline, question: &str, columns: &[&str]) -> Value {
    let url = format!("{}?options=-c%20timezone%3DAsia/Kathmandu", pipeline.servers.postgres);
    let query = pipeline.consumer(&["query", "--format", "json", "--postgres", &url]).args(question.split_whitespace());
    let rows: Vec<Value> = serde_json::from_str(&query.succeed().stdout).unwrap();
    rows.iter().map(|row| columns.iter().map(|&column| row[column].clone()).collect::<Value>()).collect()
}

#[test]
fn each_analysis_agrees_with_a_count_of_the_plays() {
    let pipeline = Pipeline::new();
    let agent = |(place, event)| with(event, json!({"userAgent": (["b", "B", "a", "c", "a"][place % 5])}));
    let events: Vec<_> = records::jumble(7, 1_500, 40).into_iter().enumerate().map(agent).collect();
    store(&pipeline, &events);
    let all = answers::plays_of(&Model::new(&events, &[]));
    // Both bounds are times of plays, so that it matters which one is included.
    let (from, to) = (all[all.len() / 4].ts, all[all.len() / 2].ts);

    for (filter, period, only_hour) in [
        (String::new(), 0..i64::MAX, None),
        (format!("--from {from} --to {to}"), from..to, None),
        ("--from 2018-11-01T06:00+02:00 --hour 4".into(), START_MS + 4 * HOUR_MS..i64::MAX, Some(4)),
        ("--to 2018-11-01".into(), 0..START_MS, None),
    ] {
        let mut plays = all.clone();
        plays.retain(|play| period.contains(&play.ts) && only_hour.is_none_or(|hour| hour == play.hour()));
        let check = |question: &str, columns: &[&str], expected: Value| {
            assert_eq!(ask(&pipeline, &format!("{question} {filter}"), columns), expected, "{question} {filter}");
        };

        let songs = ranked(&plays, 10, |play| (&play.song, &play.artist));
        let songs = songs.iter().map(|((song, artist), plays)| json!([song, artist, plays]));
        check("top-songs", &["song", "artist", "plays"], songs.collect());
        check("top-artists --limit 99", &["artist", "plays"], json!(ranked(&plays, 99, |play| &play.artist)));
        check("top-users --limit 7", &["user_id", "plays"], json!(ranked(&plays, 7, |play| play.user)));
        check("user-agents --limit 3", &["user_agent", "plays"], json!(ranked(&plays, 3, |play| &play.user_agent)));
        check("levels", &["level", "plays", "users"], json!(answers::levels(&plays)));
        if only_hour.is_none() {
            check("by-hour", &["hour", "plays"], json!(answers::by_hour(&plays)));
        }
    }
    assert_eq!(ask(&pipeline, "by-hour --limit 2", &["hour", "plays"]), json!(ranked(&all, 2, |play| play.hour())));
}

#[test]
fn a_play_from_a_wrong_clock_decides_its_users_level_only_as_it_does_in_users() {
    let pipeline = Pipeline::new();
    let at = |ts: i64, user, session, level| with(play(user, session, 0), json!({"ts": ts, "level": level}));
    let levels = |filter: &str| ask(&pipeline, &format!("levels {filter}"), &["level", "plays", "users"]);
    let stored_levels = || pipeline.postgres().query("SELECT level FROM {ns}.users ORDER BY user_id");

    store(&pipeline, &[at(START_MS, 1, 1, "paid"), at(FAR_AHEAD_MS, 1, 2, "free"), at(FAR_AHEAD_MS, 2, 9, "free")]);
    assert_eq!(stored_levels(), [json!(["free"]), json!(["free"])]);
    assert_eq!(levels(""), json!([["free", 2, 2], ["paid", 1, 0]]));

    // The first user's clock is mended. The second's is stuck, so only Kafka's times order their plays.
    let soon = Timestamp::now().as_millisecond() + HOUR_MS;
    store(&pipeline, &[at(soon, 1, 3, "paid"), at(FAR_AHEAD_MS, 2, 8, "paid")]);
    assert_eq!(stored_levels(), [json!(["paid"]), json!(["paid"])]);
    assert_eq!(levels(""), json!([["free", 2, 0], ["paid", 3, 2]]));
    assert_eq!(levels("--from 2093-01-01"), json!([["free", 2, 1], ["paid", 1, 1]]));
}

#[test]
fn questions_need_no_column_of_format_2_and_ignore_those_that_users_add() {
    let pipeline = Pipeline::new();
    store(&pipeline, &[play(1, 1, 0), with(play(1, 2, 0), json!({"level": "paid"}))]);
    let answer_all = || {
        ["top-songs", "top-artists", "top-users", "by-hour", "levels", "user-agents"]
            .map(|question| pipeline.consumer(&["query", question]).succeed().stdout)
    };
    let before = answer_all();
    pipeline.postgres().execute(
        "ALTER TABLE {ns}.users DROP last_received_time, ADD plays int, ADD start_time date;
         ALTER TABLE {ns}.songplays ADD hour int, ADD plays int",
    );
    assert_eq!(answer_all(), before);
    assert!(visible(&pipeline.consumer(&["report"]).succeed().stdout).contains("Plays 2 Listeners 1"));
}

#[test]
fn awkward_plays_are_answered_in_each_format() {
    let pipeline = Pipeline::new();
    let at_once = |item, level| with(play(1, 1, item), json!({"ts": START_MS, "level": level, "song": "=A1"}));
    let bare = json!({"ts": START_MS, "userId": 2, "sessionId": 2, "itemInSession": 0, "song": "Bare"});
    store(&pipeline, &[at_once(1, "paid"), at_once(0, "free"), bare]);
    let print = |arguments: &[&str]| pipeline.consumer(&["query"]).args(arguments).succeed().stdout;

    assert_eq!(print(&["top-songs", "--format", "csv"]), "song,artist,plays\n'=A1,Artist 0,2\nBare,,1\n");
    assert_eq!(print(&["levels", "--format", "csv"]), "level,plays,users\nfree,1,0\npaid,1,1\n,1,1\n");
    assert_eq!(print(&["top-artists"]), "| artist   | plays |\n|----------|-------|\n| Artist 0 | 2     |\n");
    assert_eq!(
        ask(&pipeline, "top-users", &["user_id", "first_name", "last_name", "level", "plays"]),
        json!([[1, "First1", "Last1", "paid", 2], [2, null, null, null, 1]])
    );
}

#[test]
fn a_wrong_question_says_what_to_do() {
    let pipeline = Pipeline::new();
    for (line, status, advice) in [
        ("query top-songs --from 2018", 2, "such as 2018-11-15"),
        ("query top-songs --from 2018-11-02 --to 2018-11-02", 2, "give the next day"),
        ("report --from 2018-11-03 --to 2018-11-02", 2, "later than --from"),
        ("query user-agents --hour 24", 2, "--hour"),
        ("query top-users --limit 0", 2, "--limit"),
        ("query levels", 1, "run `consumer`"),
        ("report --output report.html", 1, "run `consumer`"),
    ] {
        pipeline.consumer(&[]).args(line.split(' ')).finish().expect_status(status).expect_stderr(advice);
    }
    assert!(!pipeline.folder().join("report.html").exists());
}

/// What a reader sees: the page's text, without tags, on one line.
fn visible(page: &str) -> String {
    let body = page.split_once("<body>").unwrap().1;
    let texts = body.split('<').map(|piece| piece.split_once('>').map_or(piece, |(_, text)| text));
    texts.flat_map(str::split_whitespace).collect::<Vec<_>>().join(" ")
}

#[test]
fn the_report_shows_the_answers_and_the_faults_and_keeps_text_as_text() {
    let pipeline = Pipeline::new();
    let report = |arguments: &[&str]| pipeline.consumer(&["report"]).args(arguments).succeed();
    store(&pipeline, &[]);
    assert!(visible(&report(&[]).stdout).contains("No plays yet"));

    let markup = "<script>alert(1)</script>";
    let fields = ["song", "artist", "firstName", "userAgent", "level"].map(|field| (field, markup));
    pipeline.send_songs(&[song(0)]);
    pipeline.send("events", [Record::unkeyed("not JSON")]);
    let marked_up = with(play(3, 5, 1), fields.into_iter().collect());
    store(&pipeline, &[play(1, 1, 0), play(2, 1, 0), play(1, 3, 0), marked_up]);
    pipeline.postgres().execute("DELETE FROM {ns}.users WHERE user_id = 2");

    assert!(report(&["--output", "out.html"]).stdout.ends_with("/out.html\n"));
    let page = fs::read_to_string(pipeline.folder().join("out.html")).unwrap();
    for outside in ["<script", "src=", "href=", "url(", "@import"] {
        assert!(!page.contains(outside), "the page has {outside}");
    }
    assert!(page.contains("<svg"));
    let text = visible(&page);
    for expected in [
        "1 Nov 2018 01:00 to 1 Nov 2018 05:03",
        "Plays 4 Listeners 3",
        "Found in the catalogue 75.0%",
        "01:00: 2 02:00: 0 03:00: 1",
        "Song 0 Artist 0 3 &#60;script&#62;alert(1)",
        "First1 Last1 #1 free 2",
        "songplays.user_id is in users broken by 1",
        "malformed 1",
    ] {
        assert!(text.contains(expected), "{expected:?} is not in {text}");
    }
    assert!(visible(&report(&["--from", "2018-11-01T03:00"]).stdout).contains("Plays 2 Listeners 2"));
    assert!(visible(&report(&["--to", "2018-01-01"]).stdout).contains("No plays before 1 Jan 2018"));
    pipeline.consumer(&["report", "--output", "no/out.html"]).finish().expect_status(1).expect_stderr("no/out.html");

    let without_kafka = report(&["--kafka", &format!("127.0.0.1:{}", ports::free().unwrap())]);
    let text = visible(&without_kafka.expect_stderr("leaves out the dead letters").stdout);
    assert!(text.contains("Plays 4") && text.contains("Unknown: Kafka could not be read"), "{text}");
}

#[test]
fn plays_from_wrong_clocks_are_counted_but_do_not_stretch_the_timeline() {
    let pipeline = Pipeline::new();
    let check_report = |expected: &[&str]| {
        let text = visible(&pipeline.consumer(&["report"]).succeed().stdout);
        for expected in expected {
            assert!(text.contains(expected), "{expected:?} is not in {text}");
        }
    };
    let at = |ts: i64| with(play(9, 9, 0), json!({"ts": ts}));

    store(&pipeline, &(0..8).map(|item| play(1, 1, item)).chain([at(FAR_AHEAD_MS)]).collect::<Vec<_>>());
    check_report(&[
        "1 Nov 2018 01:00 to 1 Nov 2018 01:23,",
        "per minute",
        "01:23: 1",
        "Plays 9",
        "1 play is dated far",
    ]);

    store(&pipeline, &[play(1, 48, 0), at(LONG_AGO_MS)]);
    check_report(&["1 Nov 2018 01:00 to 3 Nov 2018 00:00,", "1 Nov 01:00: 8", "Plays 11", "2 plays are dated far"]);
}

#[test]
#[ignore = "needs --public-data"]
fn the_public_logs_give_the_known_answers() {
    let pipeline = Pipeline::new();
    store(&pipeline, &records::read_all(&public_data("log_data")));
    for (question, columns, expected) in [
        ("top-songs --limit 3", &["song", "plays"][..], json!([["You're The One", 37], ["Undo", 28], ["Revelry", 27]])),
        ("by-hour --limit 3", &["hour", "plays"], json!([[16, 542], [18, 498], [17, 494]])),
        ("levels", &["level", "users"], json!([["free", 74], ["paid", 22]])),
        ("user-agents --hour 22 --limit 5", &["plays"], json!([[38], [27], [24], [23], [20]])),
    ] {
        assert_eq!(ask(&pipeline, question, columns), expected, "{question}");
    }
}
