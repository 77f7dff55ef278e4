//! A reader that goes away, as `| head` does, hides no failure and keeps nothing from being sent.

use sparkify_tests::Pipeline;
use sparkify_tests::records::lines;

use super::{Folder, plays};

#[test]
fn a_command_that_only_prints_ends_with_the_status_of_its_input() {
    let folder = Folder::new();
    folder.write("good", lines(&plays())).write("bad", lines(&plays()) + "oops\n").write("page", "<html>");
    for (arguments, status) in [
        (&["--dry-run", "--replay", "good"][..], 0),
        (&["--dry-run", "--replay", "bad"], 3),
        (&["--dry-run", "--replay", "bad", "--loop"], 3),
        (&["--dry-run", "--replay", "bad", "--follow"], 3),
        (&["generate", "--dry-run", "--events", "50000"], 0),
        (&["inspect", "bad"], 3),
        (&["inspect", "good", "page"], 1),
        (&["completions", "bash"], 0),
    ] {
        assert_eq!(folder.producer(arguments).status_with_closed_output(), Some(status), "{arguments:?}");
    }
}

#[test]
fn a_replay_sends_everything() {
    let pipeline = Pipeline::new();
    let path = pipeline.write("log", lines(&plays()) + "oops\n");
    assert_eq!(pipeline.producer(&["--replay"]).arg(path).status_with_closed_output(), Some(3));
    assert_eq!(pipeline.kafka().read(&pipeline.name("events")).len(), plays().len());
}
