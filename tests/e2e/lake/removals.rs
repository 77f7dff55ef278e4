//! What forgetting, retraction and expiry leave in the lake's tables, and in its files.

use jiff::Timestamp;
use serde_json::{Value, json};
use sparkify_tests::records::{START_MS, jumble, play, song, with};
use sparkify_tests::{Model, Pipeline, Store, wait_until};

use super::{catch_up, consumer, on_disk, on_s3, send};

const HOUR_MS: i64 = 3_600_000;
/// No other number in the lake has these digits, and as the greatest id it is in the files' statistics.
const USER: i64 = 918_273_645_546;
const NAME: &str = "Zebedee";

fn songs() -> Vec<Value> {
    (0..8).map(song).collect()
}

/// Stores [`USER`]'s events among others', with a correction that replaces files. Gives the model of the others.
fn with_the_user(pipeline: &Pipeline) -> Model {
    let (mut model, shared) = (Model::default(), play(1, 30, 0));
    let theirs = |ts: i64, page, level| {
        with(shared.clone(), json!({"userId": USER, "firstName": NAME, "ts": ts, "page": page, "level": level}))
    };
    let ts = shared["ts"].as_i64().unwrap();
    send(pipeline, &mut model, &[jumble(3, 200, 10), vec![shared.clone()]].concat(), &songs());
    for level in ["free", "paid"] {
        let events = [(ts, "NextSong"), (ts + 1, "NextSong"), (ts + 2, "Home")];
        pipeline.send_events(&events.map(|(ts, page)| theirs(ts, page, level)));
        catch_up(pipeline);
    }
    model
}

/// The files that have the user's name or id: in their bytes, or once DuckDB has decoded their rows and statistics.
fn traces(pipeline: &Pipeline) -> Vec<String> {
    let (lake, marks) = (pipeline.lake(), [USER.to_string().into_bytes(), USER.to_le_bytes().into(), NAME.into()]);
    let mut files = lake.files("");
    files.retain(|name| {
        let mut content = lake.get(name);
        if name.ends_with(".parquet") {
            let copy = pipeline.write("copy.parquet", &content);
            let text_of = |reader| format!("SELECT it::VARCHAR FROM {reader}('{}') it", copy.display());
            let rows = lake.query(&["read_parquet", "parquet_metadata"].map(text_of).join(" UNION ALL "));
            content.extend(json!(rows).to_string().into_bytes());
        }
        marks.iter().any(|mark| content.windows(mark.len()).any(|bytes| bytes == mark))
    });
    files
}

fn order(pipeline: &Pipeline, command: &[&str]) {
    consumer(pipeline, command).arg("--yes").succeed();
}

#[track_caller]
fn assert_is_right(pipeline: &Pipeline, model: &Model) {
    pipeline.assert_store_matches(Store::Lake, model);
    consumer(pipeline, &["verify"]).succeed();
}

#[track_caller]
fn assert_only_the_removal_names_the_user(pipeline: &Pipeline) {
    assert_eq!(traces(pipeline), ["_removals/0000000000.json"]);
}

#[test]
fn on_s3_a_consumer_that_catches_up_leaves_no_file_with_a_forgotten_user() {
    let pipeline = on_s3();
    let model = with_the_user(&pipeline);
    consumer(&pipeline, &["schema", "redshift"]).succeed();
    order(&pipeline, &["forget", "--user", &USER.to_string()]);
    catch_up(&pipeline);
    assert_is_right(&pipeline, &model);
    let replaced = traces(&pipeline);
    for table in ["songplays", "users", "staging_events", "archive"] {
        assert!(replaced.iter().any(|name| name.contains(table)), "running queries still need {table}'s files");
    }

    consumer(&pipeline, &["--until-caught-up", "--lake-vacuum-after", "1ms"]).succeed();
    assert_only_the_removal_names_the_user(&pipeline);
    assert_is_right(&pipeline, &model);
    order(&pipeline, &["drop"]);
    assert_eq!(pipeline.lake().files(""), [""; 0]);
}

#[test]
fn an_idle_consumer_leaves_no_file_with_a_forgotten_user_though_another_program_put_them_in_the_log() {
    let pipeline = on_disk();
    let (model, lake) = (with_the_user(&pipeline), pipeline.lake());
    lake.overwrite("users", "SELECT * FROM {users}");
    let before = traces(&pipeline);
    assert!(before.iter().any(|name| name.contains("users/_delta_log")), "its statistics name the user");

    let mut running = consumer(&pipeline, &["--lake-vacuum-after", "1s"]).spawn();
    running.wait_until_ready();
    order(&pipeline, &["forget", "--user", &USER.to_string()]);
    pipeline.wait_for_store(Store::Lake, &model);
    wait_until("the vacuum", || lake.files("").iter().all(|name| !before.contains(name)));
    running.stop();
    assert_only_the_removal_names_the_user(&pipeline);
    assert_is_right(&pipeline, &model);
}

#[test]
fn a_repair_gets_a_removal_past_a_missing_file() {
    let pipeline = on_disk();
    let (model, lake) = (with_the_user(&pipeline), pipeline.lake());
    order(&pipeline, &["forget", "--user", &USER.to_string()]);
    lake.delete(&lake.table("staging_events").files[0]);
    consumer(&pipeline, &["verify", "--repair"]).succeed();
    assert_is_right(&pipeline, &model);
}

#[test]
fn a_day_that_is_retracted_and_sent_again_equals_a_clean_load_also_after_a_rebuild() {
    let pipeline = on_disk();
    let mut model = Model::default();
    send(&pipeline, &mut model, &jumble(4, 200, 10), &songs());
    let late = |user| with(play(user, 26, 0), json!({"level": "wrong"}));
    pipeline.send_events(&[1, 2, 99].map(late));
    catch_up(&pipeline);
    order(&pipeline, &["retract", "--from", "2018-11-02", "--to", "2018-11-03"]);
    send(&pipeline, &mut model, &[play(1, 25, 0)], &[]);
    catch_up(&pipeline);
    assert_is_right(&pipeline, &model);

    order(&pipeline, &["rebuild"]);
    assert_is_right(&pipeline, &model);
}

#[test]
fn a_shorter_retention_reaches_every_table_and_a_rebuild_after_a_longer_one_fills_the_archive_again() {
    let pipeline = on_disk();
    let yesterday = Timestamp::now().as_millisecond() - 24 * HOUR_MS;
    let at = |user, ts: i64| with(play(user, 1, 0), json!({ "ts": ts }));
    let (mut all, recent) = (Model::default(), [at(1, yesterday), at(2, yesterday)]);
    send(&pipeline, &mut all, &[at(1, START_MS), at(3, START_MS)], &songs());
    send(&pipeline, &mut all, &recent, &[]);
    catch_up(&pipeline);
    order(&pipeline, &["retain", "lake=30days"]);
    send(&pipeline, &mut all, &[at(1, START_MS + 1)], &[]);
    catch_up(&pipeline);
    assert_is_right(&pipeline, &Model::new(&recent, &songs()));

    order(&pipeline, &["retain", "lake=forever"]);
    order(&pipeline, &["rebuild"]);
    pipeline.kafka().expire(&pipeline.name("events"));
    assert_is_right(&pipeline, &all);
}
