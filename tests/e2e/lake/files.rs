//! How the tables lie in files, and the upkeep that keeps those few.

use std::collections::BTreeSet;
use std::fs::File;
use std::time::{Duration, SystemTime};

use serde_json::{Value, json};
use sparkify_tests::records::{START_MS, play, song, with};
use sparkify_tests::{Lake, Model, Pipeline, Store, wait_until};

use super::{catch_up, consumer, filled, on_disk, on_s3, send, table_names};

const DAY_MS: i64 = 86_400_000;

fn data_files(lake: &Lake, table: &str) -> Vec<String> {
    let mut files = lake.files(&format!("delta/{table}"));
    files.retain(|name| name.ends_with(".parquet") && !name.contains("/_delta_log/"));
    files
}

/// Counts the rows that meet a condition in some files of a lake on disk, whether or not they are live.
fn count_in(lake: &Lake, files: &[String], condition: &str) -> i64 {
    let paths: Vec<_> = files.iter().map(|name| format!("'{}/{name}'", lake.url)).collect();
    let sql = format!("SELECT count(*) FROM read_parquet([{}]) WHERE {condition}", paths.join(", "));
    lake.query(&sql)[0][0].as_i64().unwrap()
}

#[test]
fn ten_sparse_years_make_a_few_hundred_files_at_most() {
    let (pipeline, mut model) = (on_disk(), Model::default());
    // Each round has a play on every day, so it falls among the rows of the last.
    for round in 0..3 {
        let on_day = |day| with(play(day % 50, day, round), json!({"ts": START_MS - day * DAY_MS + round}));
        send(&pipeline, &mut model, &(0..3650).map(on_day).collect::<Vec<_>>(), &[]);
        catch_up(&pipeline);
    }
    pipeline.assert_store_matches(Store::Lake, &model);
    let files = pipeline.lake().files("").len();
    assert!(files <= 300, "there are {files} files, with the logs and the replaced ones");
}

#[test]
fn a_query_by_date_reads_few_of_the_files_and_misses_no_row() {
    let pipeline = on_disk();
    // Three busy days, in no order. They fit one commit, since a day that is split among several may be busy in none.
    let on_any_day = |user| with(play(user, 1, 0), json!({"ts": START_MS + user % 3 * DAY_MS + user * 3_000}));
    pipeline.send_events(&(0..12_600).map(on_any_day).collect::<Vec<_>>());
    consumer(&pipeline, &["--until-caught-up", "--lake-flush-every", "1m"]).succeed();
    let lake = pipeline.lake();
    for (table, time) in [("songplays", "start_time"), ("time", "start_time"), ("staging_events", "ts")] {
        let that_day = format!("{time} >= '2018-11-02T00:00:00Z' AND {time} < '2018-11-03T00:00:00Z'");
        let to_read = lake.files_to_read(table, &that_day);
        assert_eq!(count_in(lake, &to_read, &that_day), 4_200, "{table}");
        assert_eq!(count_in(lake, &to_read, "true"), 4_200, "{table}: {to_read:?}");
    }
}

#[test]
fn thirty_replaced_songs_rewrite_less_than_half_of_the_table() {
    const SONGS: i64 = 200_000;
    let pipeline = on_disk();
    pipeline.producer(&["generate", "--events", "10", "--songs", &SONGS.to_string()]).succeed();
    catch_up(&pipeline);
    let lake = pipeline.lake();
    let before: BTreeSet<_> = data_files(lake, "songs").into_iter().collect();

    let scattered = lake.query("SELECT song_id FROM {songs} ORDER BY hash(song_id) LIMIT 30");
    let replace = |id: &Value| with(song(0), json!({"song_id": id[0], "title": "Replaced"}));
    pipeline.send_songs(&scattered.iter().map(replace).collect::<Vec<_>>());
    catch_up(&pipeline);

    let counts = "SELECT count(*), count(DISTINCT song_id), count(*) FILTER (title = 'Replaced') FROM {songs}";
    assert_eq!(lake.query(counts), [json!([SONGS, SONGS, 30])]);
    let mut written = data_files(lake, "songs");
    written.retain(|name| !before.contains(name));
    let rewritten = count_in(lake, &written, "true");
    assert!(rewritten < SONGS / 2, "{rewritten} rows were written again");
}

#[test]
fn a_repeated_play_changes_no_file_of_the_star_tables() {
    let pipeline = on_disk();
    let mut model = filled(&pipeline);
    let live_files = || ["songplays", "time", "users"].map(|table| pipeline.lake().table(table).files);
    let before = live_files();
    send(&pipeline, &mut model, &[play(1, 30, 0)], &[]);
    catch_up(&pipeline);
    pipeline.assert_store_matches(Store::Lake, &model);
    assert_eq!(live_files(), before);
}

#[test]
fn a_running_consumer_compacts_checkpoints_cleans_the_log_and_vacuums() {
    const FLUSHES: i64 = 40;
    let (pipeline, mut model) = (on_disk(), Model::default());
    let lake = pipeline.lake();
    let mut running = consumer(&pipeline, &["--lake-flush-every", "1ms", "--lake-vacuum-after", "1s"]).spawn();
    running.wait_until_ready();
    for flush in 1..=FLUSHES {
        send(&pipeline, &mut model, &[play(flush, 1, 0)], &[]);
        wait_until("the play", || running.metric("sparkify_records_total", &[]) == Some(flush as f64));
    }

    let few = FLUSHES as usize / 2;
    for table in ["songplays", "time", "users", "staging_events", "archive"] {
        let in_log =
            |suffix| lake.files(&format!("delta/{table}/_delta_log")).iter().filter(|it| it.ends_with(suffix)).count();
        wait_until("a checkpoint", || in_log(".checkpoint.parquet") > 0);
        wait_until("a shorter log", || in_log(".json") < few);
        wait_until("few files, all of them live", || {
            let files = data_files(lake, table).len();
            files < few && running.metric("sparkify_lake_files", &[("table", table)]) == Some(files as f64)
        });
    }
    running.stop();
    pipeline.assert_store_matches(Store::Lake, &model);
    consumer(&pipeline, &["verify"]).succeed();
}

/// As for a job that runs every other day, with the default of `--lake-vacuum-after`.
#[test]
fn a_vacuum_spares_what_a_query_needed_a_moment_ago_however_old_it_is() {
    let pipeline = on_disk();
    let (mut model, lake) = (filled(&pipeline), pipeline.lake());
    // As after a kill, the commits have no checkpoint yet.
    lake.files("").iter().filter(|name| name.contains("checkpoint")).for_each(|name| lake.delete(name));
    let two_days_ago = SystemTime::now() - Duration::from_secs(48 * 3600);
    for name in lake.files("") {
        File::open(format!("{}/{name}", lake.url)).unwrap().set_modified(two_days_ago).unwrap();
    }
    let needed = [lake.files("delta/songplays/_delta_log"), lake.table("songplays").files].concat();

    catch_up(&pipeline);
    send(&pipeline, &mut model, &[with(play(1, 30, 0), json!({"level": "paid"}))], &[]);
    catch_up(&pipeline);
    let left = lake.files("delta/songplays");
    let deleted: Vec<_> = needed.iter().filter(|name| !left.contains(name)).collect();
    assert!(deleted.is_empty(), "{deleted:?}");
    pipeline.assert_store_matches(Store::Lake, &model);
}

fn the_live_files_are_printed(pipeline: &Pipeline) {
    let (mut model, lake) = (filled(pipeline), pipeline.lake());
    let printed = |arguments: &[&str]| pipeline.consumer(&["lake", "files"]).args(arguments).succeed().stdout;
    let lines = |files: &[String]| files.iter().map(|name| format!("{}/{name}\n", lake.url)).collect::<String>();
    let earlier = lake.table("songplays");
    send(pipeline, &mut model, &[with(play(1, 30, 0), json!({"level": "paid"}))], &[]);
    catch_up(pipeline);
    assert_ne!(data_files(lake, "songplays"), lake.table("songplays").files, "the correction replaces a file");

    for table in table_names() {
        assert_eq!(printed(&[table]), lines(&lake.table(table).files), "{table}");
    }
    assert_eq!(printed(&["songplays", "--at-version", &earlier.version.to_string()]), lines(&earlier.files));
    pipeline.consumer(&["lake", "files", "plays"]).finish().expect_status(2).expect_stderr("songplays");
    pipeline
        .consumer(&["lake", "files", "users", "--at-version", "999"])
        .finish()
        .expect_status(1)
        .expect_stderr("999");
}

#[test]
fn on_disk_the_live_files_are_printed() {
    the_live_files_are_printed(&on_disk());
}

#[test]
fn on_s3_the_live_files_are_printed() {
    the_live_files_are_printed(&on_s3());
}
