//! Records whose fields are wrapped, renamed, left out or moved into folders' names never pass as something else.

use serde_json::{Value, json};
use sparkify_tests::records::{lines, play, song, with};
use sparkify_tests::{Model, Pipeline, Record, Store};

use super::{Folder, assert_printed, dry_run, parsed, table, zip};

fn without(mut record: Value, fields: &[&str]) -> Value {
    record.as_object_mut().unwrap().retain(|name, _| !fields.contains(&name.as_str()));
    record
}

#[test]
fn a_file_that_would_lose_its_plays_or_undo_matches_is_refused_with_the_cause() {
    let event = play(1, 1, 1);
    let renamed = with(without(event.clone(), &["page", "song"]), json!({"title": "Song 1"}));
    let from_kcat = json!({"topic": "plays", "offset": 0, "ts": event["ts"], "key": "1", "payload": event.to_string()});
    for (content, cause) in [
        (lines(&[from_kcat]), "inside `payload`"),
        (lines(&[json!({"op": "c", "after": event})]), "wraps its record in `after`"),
        (table(std::slice::from_ref(&renamed)), "`song` is missing"),
        (lines(&[renamed]), "`song` is missing"),
        (table(&[without(song(1), &["artist_name"])]), "`artist_name` is missing"),
        (lines(&[without(song(1), &["duration"])]), "`duration` is missing"),
    ] {
        dry_run(content).expect_status(1).expect_stderr("nothing was sent: log: ").expect_stderr(cause);
    }
}

#[test]
fn a_topic_rejects_and_accepts_what_a_file_does() {
    let pipeline = Pipeline::new();
    let wrapper = json!({"ts": "2018-11-01T09:46:40.123Z", "level": "info", "event": play(1, 1, 3)});
    let plays = [play(1, 1, 0), play(1, 1, 1), with(play(1, 1, 2), json!({"length": null}))];
    let events = [
        plays[0].to_string(),
        format!("\u{feff}{}", plays[1]),
        plays[2].to_string().replace("null", "NaN"),
        wrapper.to_string(),
    ];
    pipeline.send("events", events.map(Record::unkeyed));
    pipeline.send_songs(&[song(0), without(song(0), &["artist_name"])]);
    pipeline.consumer(&["--until-caught-up", "--sink", "postgres"]).finish().expect_status(3);

    pipeline.assert_store_matches(Store::Postgres, &Model::new(&plays, &[song(0)]));
    let letters = pipeline.kafka().read(&pipeline.name("dead-letters"));
    let letter_about = |cause| letters.iter().find(|letter| letter.headers["detail"].contains(cause)).expect(cause);
    assert_eq!(letter_about("inside `event`").json(), wrapper);
    assert_eq!(letter_about("`artist_name` is missing").headers["reason"], "missing_field");
    assert_eq!(letters.len(), 2);
}

#[test]
fn a_partition_folder_gives_its_field_to_the_records_that_lack_it() {
    let events: Vec<_> = (0..4).map(|item| with(play(1, 1, item), json!({"level": "paid"}))).collect();
    let bare = |item: usize, fields| [without(events[item].clone(), fields)];
    let folder = Folder::new();
    folder.write("logs/year=2018/level=paid/part-0", lines(&bare(0, &["level"])));
    folder.write("logs/level=paid/location=Tulsa%2C OK/part-0", table(&bare(1, &["level", "location"])));
    folder.write("logs/level=free/part-0", lines(&events[2..3]));
    folder.write("logs/more.zip", zip(&[("userId=1/part-0", lines(&bare(3, &["userId"])).as_bytes())]));
    assert_printed(&folder.dry_run(&["logs"]).succeed(), &events);

    let nameless = without(song(0), &["artist_name", "artist_id"]);
    folder.write("songs/artist_id=AR000000/artist_name=__HIVE_DEFAULT_PARTITION__/part-0", lines(&[nameless]));
    let printed = folder.producer(&["--replay", "songs", "--dry-run=songs"]).succeed().stdout;
    assert_eq!(parsed(&printed), [with(song(0), json!({"artist_name": null}))]);
}
