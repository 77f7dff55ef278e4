//! The Listening dashboard: it holds the questions' own statements, and each panel gives the model's answer.
//!
//! Grafana cannot include a file, so a panel has a copy of one from `schemas/questions`, between `/* NAME.sql */` and
//! `/* end */`. The copies are generated; the SQL around them is the panel's own.

use std::fs;

use jiff::Timestamp;
use serde_json::{Value, json};
use sparkify_tests::records::{self, song, with};
use sparkify_tests::{Model, Pipeline, checkout};

use crate::answers::{self, HOUR_MS, Play, count_by, count_users, ranked};

const DASHBOARD: &str = "deploy/grafana/dashboards/listening.json";
const REGENERATE: &str = "UPDATE_DASHBOARD=1 cargo test --release --workspace --test e2e dashboard::copies";
const END_OF_COPY: &str = "/* end */";
/// What Grafana's `$__interval` is taken to be.
const STEP_MS: i64 = 2 * HOUR_MS;

struct Panel {
    title: String,
    sql: String,
}

fn panels() -> Vec<Panel> {
    let dashboard: Value = serde_json::from_str(&fs::read_to_string(checkout(DASHBOARD)).unwrap()).unwrap();
    let mut panels = Vec::new();
    for panel in dashboard["panels"].as_array().unwrap() {
        for target in panel["targets"].as_array().unwrap() {
            let [title, sql] = [&panel["title"], &target["rawSql"]].map(|text| text.as_str().unwrap().to_owned());
            panels.push(Panel { title, sql });
        }
    }
    panels
}

/// A statement on one line, with Grafana's variables and macros for the names in braces.
fn for_grafana(file: &str) -> String {
    let text = fs::read_to_string(checkout("schemas/questions").join(file)).unwrap();
    let code = text.lines().filter(|line| !line.trim_start().starts_with("--"));
    let mut sql = code.flat_map(str::split_whitespace).collect::<Vec<_>>().join(" ");
    if sql.contains("{plays}") {
        sql = sql.replace("{plays}", &for_grafana("plays.sql"));
    }
    sql.replace("{ns}", "\"$namespace\"")
        .replace("{from}", "$__timeFrom()")
        .replace("{to}", "$__timeTo()")
        .replace("{hour}", "NULL")
        .replace("{limit}", "10")
}

impl Panel {
    /// Its SQL with a fresh copy of the statement that it names.
    fn regenerated(&self) -> String {
        let parts = self.sql.split_once("/* ").and_then(|(before, rest)| {
            let (file, rest) = rest.split_once(" */")?;
            Some((before, file, rest.split_once(END_OF_COPY)?.1))
        });
        let Some((before, file, after)) = parts else {
            panic!("{} must read the plays from `/* NAME.sql */ {END_OF_COPY}`", self.title);
        };
        format!("{before}/* {file} */ ({}) {END_OF_COPY}{after}", for_grafana(file))
    }
}

/// Each panel's title and SQL, with the variables and macros filled in as Grafana documents them.
pub fn listening_queries(namespace: &str, from: Timestamp, to: Timestamp) -> Vec<(String, String)> {
    let step = STEP_MS / 1000;
    let fill = |sql: String| {
        sql.replace("$namespace", namespace)
            .replace("$__timeFrom()", &format!("'{from}'"))
            .replace("$__timeTo()", &format!("'{to}'"))
            .replace(
                "$__timeGroupAlias(start_time, $__interval, 0)",
                &format!(r#"floor(extract(epoch from start_time)/{step})*{step} AS "time""#),
            )
    };
    panels().into_iter().map(|panel| (panel.title, fill(panel.sql))).collect()
}

#[test]
fn copies_of_the_questions_are_up_to_date() {
    let stale: Vec<_> = panels().into_iter().filter(|panel| panel.sql != panel.regenerated()).collect();
    if std::env::var_os("UPDATE_DASHBOARD").is_some() {
        // As text, so that the file keeps its layout.
        let mut text = fs::read_to_string(checkout(DASHBOARD)).unwrap();
        for panel in &stale {
            let old = json!(panel.sql).to_string();
            assert!(text.contains(&old), "the SQL of {} has needless JSON escapes", panel.title);
            text = text.replace(&old, &json!(panel.regenerated()).to_string());
        }
        fs::write(checkout(DASHBOARD), text).unwrap();
    } else {
        let titles: Vec<_> = stale.iter().map(|panel| &panel.title).collect();
        assert!(titles.is_empty(), "{titles:?} in {DASHBOARD} differ from schemas/questions; run\n  {REGENERATE}");
    }
}

/// User agents, and the devices that they name.
const DEVICES: [(&str, &str); 7] = [
    ("Mozilla/5.0 (iPhone; CPU iPhone OS 7_1_2 like Mac OS X)", "iPhone"),
    ("Mozilla/5.0 (iPad; CPU OS 7_1_2 like Mac OS X)", "iPad"),
    ("Mozilla/5.0 (Linux; Android 4.4)", "Android"),
    ("Mozilla/5.0 (Windows NT 6.1; WOW64)", "Windows"),
    ("Mozilla/5.0 (Macintosh; Intel Mac OS X 10_9_4)", "Mac"),
    ("Mozilla/5.0 (X11; Linux x86_64)", "Linux"),
    ("curl/7.61", "Other"),
];

/// The rows that the panel must show, with the columns named as the panel's options expect them.
fn expected(title: &str, plays: &[Play]) -> Vec<Value> {
    let step = |play: &Play| play.ts / STEP_MS * STEP_MS / 1000;
    let device = |play: &Play| DEVICES.iter().find(|(agent, _)| *agent == play.user_agent).unwrap().1;
    match title {
        "Plays" => vec![json!({"plays": plays.len()})],
        "Listeners" => vec![json!({"listeners": count_users(plays)})],
        "Hours of music" => {
            vec![json!({"hours": (plays.iter().map(|play| play.length).sum::<f64>() / 3600.0).round() as i64})]
        }
        "Found in the catalogue" => {
            vec![json!({"matched": plays.iter().filter(|play| play.is_matched).count() as f64 / plays.len() as f64})]
        }
        "Plays over time" => count_by(plays, |play| (step(play), &play.level))
            .iter()
            .map(|((time, level), plays)| json!({"time": time, "metric": level, "plays": plays}))
            .collect(),
        "Active users" => count_by(plays, step)
            .keys()
            .map(|&time| json!({"time": time, "users": count_users(plays.iter().filter(|play| step(play) == time))}))
            .collect(),
        "Top songs" => ranked(plays, 10, |play| (&play.song, &play.artist))
            .iter()
            .map(|((song, artist), plays)| json!({"song": format!("{song} · {artist}"), "plays": plays}))
            .collect(),
        "Top artists" => named_counts("artist", ranked(plays, 10, |play| &play.artist)),
        "Hours of the day" => {
            named_counts("hour", answers::by_hour(plays).iter().map(|&(hour, plays)| (format!("{hour:02}"), plays)))
        }
        "Free against paid" => named_counts("level", count_by(plays, |play| &play.level)),
        "Places" => named_counts("location", ranked(plays, 10, |play| &play.location)),
        "Devices" => named_counts("device", ranked(plays, DEVICES.len(), device)),
        _ => panic!("say here what the panel {title} must show"),
    }
}

fn named_counts(column: &str, counts: impl IntoIterator<Item = (impl AsRef<str>, usize)>) -> Vec<Value> {
    counts.into_iter().map(|(name, plays)| json!({column: name.as_ref(), "plays": plays})).collect()
}

#[test]
fn each_panel_agrees_with_a_count_of_the_plays() {
    let vary = |(place, event): (usize, Value)| {
        let location = format!("{} {}", ["town", "Town"][place % 2], place % 9);
        with(event, json!({"userAgent": DEVICES[place % DEVICES.len()].0, "location": location}))
    };
    let events: Vec<_> = records::jumble(11, 1_000, 60).into_iter().enumerate().map(vary).collect();
    let songs: Vec<_> = (0..20).map(song).collect();
    let pipeline = Pipeline::new();
    pipeline.send_songs(&songs);
    pipeline.send_events(&events);
    pipeline.consumer(&["--until-caught-up", "--sink", "postgres"]).succeed();

    // Both bounds are times of plays, so that it matters which one is included.
    let mut plays = answers::plays_of(&Model::new(&events, &songs));
    let (from, to) = (plays[plays.len() / 4].ts, plays[plays.len() * 3 / 4].ts);
    plays.retain(|play| (from..to).contains(&play.ts));
    let [from, to] = [from, to].map(|ts| Timestamp::from_millisecond(ts).unwrap());

    let postgres = pipeline.postgres();
    postgres.execute("SET timezone = 'Asia/Kathmandu'");
    for (title, sql) in listening_queries(&pipeline.namespace, from, to) {
        let rows = postgres.query(&format!("SELECT row_to_json(panel)::text FROM ({sql}) panel"));
        let rows: Vec<Value> = rows.iter().map(|row| serde_json::from_str(row[0].as_str().unwrap()).unwrap()).collect();
        assert_eq!(rows, expected(&title, &plays), "{title}");
    }
}
