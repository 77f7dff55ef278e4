//! What readers get: while the lake is written and kept up, in Spark, and from the manual's example.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{fs, thread};

use serde_json::{Value, json};
use sparkify_tests::records::{jumble, play, playing, song, with};
use sparkify_tests::{Lake, Model, Pipeline, Row, Store, Table, checkout, difference, public_data, python, wait_until};
use xtask::command::capture;
use xtask::peers::{Built, SPARK_READER};

use super::{BRIEF_SESSION, catch_up, consumer, filled, json_of, on_disk, on_s3, send, table_names};

const FIRST_COMMIT: &str = "delta/songplays/_delta_log/00000000000000000000.json";
const USERS: i64 = 6;
const VACUUM_AFTER: Duration = Duration::from_secs(2);

/// A user's plays are sent in the order of their items, so a missing or doubled one shows in `count = max + 1`.
const JOIN: &str = "
    SELECT coalesce(sum(plays), 0), coalesce(sum(corrected), 0), coalesce(sum(linked), 0),
           count(*) FILTER (plays <> last_item + 1), coalesce(sum(orphans), 0)
    FROM (
        SELECT count(*) AS plays, max(item_in_session) AS last_item, count(*) FILTER (p.level = 'paid') AS corrected,
               count(p.song_id) AS linked,
               count(*) FILTER (u.user_id IS NULL OR t.start_time IS NULL OR p.song_id IS DISTINCT FROM s.song_id
                                OR p.artist_id IS DISTINCT FROM a.artist_id) AS orphans
        FROM {songplays} p
        LEFT JOIN {users} u ON u.user_id = p.user_id
        LEFT JOIN {time} t ON t.start_time = p.start_time
        LEFT JOIN {songs} s ON s.song_id = p.song_id
        LEFT JOIN {artists} a ON a.artist_id = p.artist_id
        GROUP BY p.user_id, p.session_id
    )";

/// Each column is the difference between what two tables know, so all are 0 if neither is ahead.
const DIFFERENCES: &str = "
    SELECT (SELECT count(*) FROM {archive}) - (SELECT count(*) FROM {staging_events}) - (SELECT count(*) FROM {staging_songs}),
           (SELECT count(DISTINCT (ts, userId)) FROM {staging_events}) - (SELECT count(*) FROM {songplays}),
           (SELECT count(DISTINCT song_id) FROM {staging_songs}) - (SELECT count(*) FROM {songs}),
           (SELECT count(DISTINCT start_time) FROM {songplays}) - (SELECT count(*) FROM {time}),
           (SELECT count(DISTINCT user_id) FROM {songplays}) - (SELECT count(*) FROM {users})";

/// New plays, some by new users; corrections of earlier plays; and the song that the last round played.
fn send_round(pipeline: &Pipeline, model: &mut Model, round: i64) {
    let played = |user, item| playing(play(user, 1, item), &song(3 * item));
    let mut events: Vec<_> = (1..=USERS).map(|user| played(user, round)).collect();
    events.push(played(USERS + 1 + round, 0));
    events.push(with(played(1 + round % USERS, round / 2), json!({"level": "paid"})));
    send(pipeline, model, &events, &[song(3 * (round - 1).max(0))]);
}

/// Sends a round, and returns once the archive has a commit. It is a flush's first table, so the others are behind.
fn begin_flush(pipeline: &Pipeline, model: &mut Model, round: i64) {
    let last_commit =
        || pipeline.lake().files("delta/archive/_delta_log").into_iter().rfind(|it| it.ends_with(".json"));
    let before = last_commit();
    send_round(pipeline, model, round);
    wait_until("a flush to begin", || last_commit() > before);
}

/// Checks an answer to `JOIN`, and returns the counts that may only grow.
#[track_caller]
fn counts_of(answer: &[Row]) -> [i64; 3] {
    let [plays, corrected, linked, broken_sessions, orphans]: [i64; 5] =
        serde_json::from_value(answer[0].clone()).unwrap();
    assert_eq!(
        (broken_sessions, orphans),
        (0, 0),
        "sessions with a play missing or doubled, and plays with no dimension"
    );
    [plays, corrected, linked]
}

/// A failure is excused, as `None`, only if the query outlasted `--lake-vacuum-after`, as it may on a busy machine.
#[track_caller]
fn read(lake: &Lake, sql: &str, began: Instant) -> Option<Vec<Row>> {
    let answer = lake.try_query(sql);
    (answer.is_ok() || began.elapsed() < VACUUM_AFTER).then(|| answer.unwrap())
}

/// Returns how many different answers it got.
fn join_latest_until(lake: &Lake, is_over: &AtomicBool) -> usize {
    let mut answers = vec![[0; 3]];
    while !is_over.load(Ordering::Relaxed) {
        let Some(answer) = read(lake, JOIN, Instant::now()) else { continue };
        let (counts, before) = (counts_of(&answer), answers[answers.len() - 1]);
        assert!(counts.iter().zip(before).all(|(now, before)| *now >= before), "{before:?} went back to {counts:?}");
        answers.push(counts);
    }
    answers.dedup();
    answers.len()
}

fn assert_the_versions_of_status_belong_together(pipeline: &Pipeline) {
    let began = Instant::now();
    let versions = &json_of(pipeline, "status", 0)["versions"];
    let pin = |sql: String, table| sql.replace(&format!("{{{table}}}"), &format!("{{{table}@{}}}", versions[table]));
    if let Some(answer) = read(pipeline.lake(), &table_names().fold(JOIN.into(), pin), began) {
        counts_of(&answer);
    }
    if let Some(answer) = read(pipeline.lake(), &table_names().fold(DIFFERENCES.into(), pin), began) {
        assert_eq!(answer, [json!([0, 0, 0, 0, 0])], "at {versions}");
    }
}

/// Ends the reader's loop even if the writing side panics.
struct SetOnDrop<'a>(&'a AtomicBool);

impl Drop for SetOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

fn a_join_is_right_throughout(pipeline: &Pipeline) {
    let (mut model, lake) = (Model::default(), pipeline.lake());
    send_round(pipeline, &mut model, 0);
    catch_up(pipeline);
    let first_file = lake.table("songplays").files.remove(0);
    let start = || {
        let flags = ["--lake-flush-every", "1ms", "--lake-vacuum-after", &format!("{}s", VACUUM_AFTER.as_secs())];
        consumer(pipeline, &BRIEF_SESSION).args(flags).spawn()
    };

    let is_over = AtomicBool::new(false);
    let different_answers = thread::scope(|scope| {
        let reader = scope.spawn(|| join_latest_until(lake, &is_over));
        let writing = SetOnDrop(&is_over);
        let mut rounds = 1..;
        for _ in 0..3 {
            let running = start();
            rounds.by_ref().take(5).for_each(|round| begin_flush(pipeline, &mut model, round));
            drop(running);
            assert_the_versions_of_status_belong_together(pipeline);
        }
        let running = start();
        wait_until("a vacuum of the first file and commit", || {
            begin_flush(pipeline, &mut model, rounds.next().unwrap());
            assert_the_versions_of_status_belong_together(pipeline);
            let files = lake.files("delta/songplays");
            !files.contains(&first_file) && !files.contains(&FIRST_COMMIT.into())
        });
        pipeline.wait_for_store(Store::Lake, &model);
        running.stop();
        drop(writing);
        reader.join().unwrap()
    });
    assert!(different_answers > 3, "the reader saw only {different_answers} states");
}

#[test]
fn on_disk_a_join_is_right_during_writes_corrections_late_songs_kills_and_upkeep() {
    a_join_is_right_throughout(&on_disk());
}

#[test]
fn on_s3_a_join_is_right_during_writes_corrections_late_songs_kills_and_upkeep() {
    a_join_is_right_throughout(&on_s3());
}

/// The rows of each query. Spark may leave a folder where it runs.
fn in_spark(pipeline: &Pipeline, queries: impl IntoIterator<Item = String>) -> Vec<Vec<Row>> {
    static SPARK: LazyLock<Built> = LazyLock::new(|| SPARK_READER.build(&checkout("")).unwrap());
    let output = SPARK.command("SparkReader").args(queries).current_dir(pipeline.folder()).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::Deserializer::from_slice(&output.stdout).into_iter().map(Result::unwrap).collect()
}

#[test]
fn spark_and_polars_read_tables_that_have_a_checkpoint_and_later_corrections() {
    let pipeline = on_disk();
    let (mut model, lake) = (filled(&pipeline), pipeline.lake());
    wait_until("the first commit to be cleaned up", || {
        consumer(&pipeline, &["--until-caught-up", "--lake-vacuum-after", "1s"]).succeed();
        !lake.files("delta/songplays").contains(&FIRST_COMMIT.into())
    });
    send(&pipeline, &mut model, &jumble(8, 200, 10), &[song(9), with(song(1), json!({"title": "Another"}))]);
    catch_up(&pipeline);

    let tables = Store::Lake.tables();
    let select = |table: &Table| format!("SELECT {} FROM delta.`{}/delta/{}`", table.columns(), lake.url, table.name());
    let answers = in_spark(&pipeline, tables.iter().map(select));
    assert_eq!(answers.len(), tables.len());
    for (&table, rows) in tables.iter().zip(answers) {
        let rows: Vec<_> = rows.into_iter().map(|row| table.in_the_models_form(row)).collect();
        difference(table, &model.rows(table), &rows).unwrap();
    }

    let mut polars = python();
    polars.arg(checkout("tests/readers/count_with_polars.py"));
    let counts = capture(polars.args(table_names().map(|table| format!("{}/delta/{table}", lake.url)))).unwrap();
    assert_eq!(counts, tables.iter().map(|&table| format!("{}\n", model.rows(table).len())).collect::<String>());
}

#[test]
#[ignore = "needs --public-data"]
fn the_manuals_analysis_gives_the_known_answer_on_the_public_logs() {
    let pipeline = on_disk();
    let inputs = [public_data("log_data"), public_data("song_data")];
    pipeline.replay(&inputs);
    catch_up(&pipeline);
    pipeline.assert_store_matches(Store::Lake, &Model::of_files(&inputs));
    assert_eq!(pipeline.lake().query("SELECT count(*) FROM {staging_events}"), [json!([8056])]);

    let manual = fs::read_to_string(checkout("docs/lake.md")).unwrap();
    let sql = manual.split("```sql").nth(1).and_then(|rest| rest.split("```").next()).unwrap();
    let answers = in_spark(&pipeline, [sql.replace("/data/lake/sparkify", &pipeline.lake().url)]);
    let counts: Value = answers[0].iter().map(|row| row[1].clone()).collect();
    assert_eq!(counts, json!([38, 27, 24, 23, 20]));
}
