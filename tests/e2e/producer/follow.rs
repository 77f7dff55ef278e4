//! `--follow` sends each line once, as files grow, appear and rotate.

use std::fs::{self, File};
use std::io::Write;

use serde_json::Value;
use sparkify_tests::records::{lines, play};
use sparkify_tests::{Running, wait_until};

use super::{Folder, assert_printed, gzip, table};

fn events() -> Vec<Value> {
    (0..8).map(|item| play(1, 1, item)).collect()
}

fn append(folder: &Folder, name: &str, text: &str) {
    File::options().append(true).open(folder.path(name)).unwrap().write_all(text.as_bytes()).unwrap();
}

#[track_caller]
fn wait_for(running: &Running, count: usize) {
    wait_until(&format!("{count} events"), || running.stdout().lines().count() >= count);
}

#[test]
fn a_folder_is_followed_through_half_lines_new_files_and_rotation() {
    let (folder, events) = (Folder::new(), events());
    let second = lines(&events[1..2]);
    folder.write("logs/now.json", lines(&events[..1]) + &second[..40]);
    let running = folder.dry_run(&["logs", "--follow"]).spawn();
    wait_for(&running, 1);
    append(&folder, "logs/now.json", second[40..].trim_end());
    wait_for(&running, 2);

    fs::rename(folder.path("logs/now.json"), folder.path("logs/now.json.1")).unwrap();
    append(&folder, "logs/now.json.1", &lines(&events[2..3]));
    wait_for(&running, 3);
    folder.write("logs/now.json", lines(&events[3..4]));
    wait_for(&running, 4);

    // Emptied and written again, to more than its former size.
    folder.write("logs/now.json", lines(&events[4..6]));
    wait_for(&running, 6);
    folder.write("logs/.upload", gzip(lines(&events[6..])));
    fs::rename(folder.path("logs/.upload"), folder.path("logs/late.gz")).unwrap();
    wait_for(&running, 8);
    assert_printed(&running.stop(), &events);
}

#[test]
fn a_named_table_is_read_to_its_end_after_it_is_rotated_away() {
    let (folder, events) = (Folder::new(), events());
    let all = table(&events[..3]);
    let rows: Vec<_> = all.split_inclusive('\n').collect();
    folder.write("now.csv", rows[..2].concat() + &rows[2][..rows[2].len() - 2]);
    let running = folder.dry_run(&["now.csv", "--follow"]).spawn();
    wait_for(&running, 1);

    fs::rename(folder.path("now.csv"), folder.path("old.csv")).unwrap();
    append(&folder, "old.csv", &format!("1\n{}", rows[3]));
    folder.write("now.csv", table(&events[3..]));
    wait_for(&running, 8);
    assert_printed(&running.stop(), &events);
}

#[test]
fn a_pipe_is_followed_until_it_closes() {
    let (folder, events) = (Folder::new(), events());
    let (reader, mut writer) = std::io::pipe().unwrap();
    let running = folder.dry_run(&["-", "--follow"]).stdin(reader).spawn();
    writer.write_all(lines(&events[..1]).as_bytes()).unwrap();
    wait_for(&running, 1);
    writer.write_all(format!("oops\n{}", lines(&events[1..])).as_bytes()).unwrap();
    drop(writer);
    assert_printed(&running.finish().expect_status(3).expect_stderr("standard input:2: not a JSON object"), &events);
}

#[test]
fn a_stray_file_is_reported_and_following_goes_on() {
    let (folder, events) = (Folder::new(), events());
    folder.write("logs/a.json", lines(&events[..1]));
    let mut running = folder.dry_run(&["logs", "--follow"]).spawn();
    wait_for(&running, 1);
    folder.write("logs/b.json", "<!DOCTYPE html>\n");
    running.wait_for_log("refused logs/b.json: found a web page");
    append(&folder, "logs/a.json", &lines(&events[1..]));
    wait_for(&running, 8);
    running.signal(rustix::process::Signal::Term);
    assert_printed(&running.finish().expect_status(3), &events);
}

/// Permissions would not stop a test that runs as root, so the producer is left no room to open a file.
#[test]
#[cfg(target_os = "linux")]
fn a_file_that_cannot_be_opened_is_tried_again_and_counts_as_refused_if_it_never_can() {
    use rustix::process::{Resource, Rlimit, getrlimit, prlimit};

    let (folder, events) = (Folder::new(), events());
    let replace = |events: &[Value]| {
        folder.write("next.json", lines(events));
        fs::rename(folder.path("next.json"), folder.path("now.json")).unwrap();
    };
    for (recovers, status, sent) in [(true, 0, 8), (false, 3, 1)] {
        replace(&events[..1]);
        let mut running = folder.dry_run(&["now.json", "--follow"]).spawn();
        wait_for(&running, 1);
        let (pid, usual) = (running.pid(), || getrlimit(Resource::Nofile));
        prlimit(Some(pid), Resource::Nofile, Rlimit { current: Some(3), ..usual() }).unwrap();
        replace(&events[1..]);
        running.wait_for_log("waiting for now.json");
        if recovers {
            prlimit(Some(pid), Resource::Nofile, usual()).unwrap();
            wait_for(&running, 8);
        }
        running.signal(rustix::process::Signal::Term);
        assert_printed(&running.finish().expect_status(status), &events[..sent]);
    }
}
