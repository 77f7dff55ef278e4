//! Every way of writing the same records gives the same records.

use csv::{QuoteStyle, Terminator, WriterBuilder};
use serde_json::{Value, json};
use sparkify_tests::records::{lines, play, song, with};

use super::{Folder, assert_printed, dry_run, parsed, plays, table, table_as};

fn forms(records: &[Value]) -> Vec<(&'static str, Vec<u8>)> {
    let (json, csv) = (lines(records), table(records));
    let pretty = |value| serde_json::to_string_pretty(value).unwrap();
    let (array, (early, late)) = (json!(records), records.split_at(2));
    let written = |format: &mut WriterBuilder| table_as(records, format);
    let (header, rows) = csv.split_once('\n').unwrap();
    let texts = [
        ("JSON lines", json.clone()),
        ("BOM and CRLF", format!("\u{feff}{}", json.replace('\n', "\r\n"))),
        ("CR", json.replace('\n', "\r")),
        ("blank lines, no last line end", format!("\n \n{}", json.replace('\n', "\n\n").trim_end())),
        ("objects run together", json.replace('\n', "")),
        ("a comma after each line", json.replace('\n', ",\n")),
        ("joined files with BOMs", format!("\u{feff}{}\u{feff}{}", lines(early).trim_end(), lines(late))),
        ("an array", array.to_string()),
        ("an indented array", pretty(&array)),
        ("two arrays", format!("{}\n{}", json!(early), json!(late))),
        ("indented objects", records.iter().map(pretty).collect()),
        ("CSV", csv.clone()),
        ("Excel's CSV", format!("\u{feff}{}", written(WriterBuilder::new().terminator(Terminator::CRLF)))),
        ("TSV", written(WriterBuilder::new().delimiter(b'\t'))),
        ("semicolons", format!("sep=;\n{}", written(WriterBuilder::new().delimiter(b';')))),
        ("all quoted", written(WriterBuilder::new().quote_style(QuoteStyle::Always))),
        ("title rows", format!("Export, November\n,,\n\n{csv},,,\n")),
        ("other spellings", format!("{}\n{rows}", header.replace("Id", "_id").to_uppercase())),
        ("joined tables", format!("{}{}", table(early), table(late))),
    ];
    let utf16 = format!("\u{feff}{csv}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    texts.into_iter().map(|(name, text)| (name, text.into_bytes())).chain([("UTF-16", utf16)]).collect()
}

#[test]
fn events_and_songs_are_the_same_in_every_form() {
    let songs: Vec<_> =
        (0..).zip(plays()).map(|(number, play)| with(song(number), json!({"title": play["song"]}))).collect();
    for (records, flag) in [(plays(), "--dry-run=events"), (songs, "--dry-run=songs")] {
        for (name, content) in forms(&records) {
            println!("{name}, {flag}");
            assert_printed(
                &Folder::new().write("file", content).producer(&["--replay", "file", flag]).succeed(),
                &records,
            );
        }
    }
}

#[test]
fn a_json_line_goes_through_byte_for_byte() {
    let line = r#"{ "TS": 1541030400007.0, "page":"Home", "extra": {"a": [1, "\u00e9\/"]}, "user_id": "7" }"#;
    assert_eq!(dry_run(format!("{line}\r\n")).expect_status(0).stdout, format!("{line}\n"));
}

#[test]
fn records_that_straddle_the_readers_buffers_are_whole() {
    let events: Vec<_> =
        (0..12_000).map(|item| with(play(1, 1, item), json!({"song": format!("a,\n\"{item}}}")}))).collect();
    for content in [serde_json::to_string_pretty(&events).unwrap(), json!(events).to_string(), table(&events)] {
        let printed = parsed(&dry_run(content).expect_status(0).stdout);
        assert!(printed.iter().map(|event| &event["song"]).eq(events.iter().map(|event| &event["song"])));
    }
}

#[test]
fn the_habits_of_particular_writers_are_understood() {
    let expected = |song: &str, length: Value| json!({"ts": 1_541_030_400_123_i64, "userId": 1, "sessionId": 2, "itemInSession": 3, "song": song, "length": length});
    let header = "ts,userId,sessionId,itemInSession,song,length";
    let row = "1541030400123,1,2,3";
    let python =
        r#"{"ts": 1541030400123, "userId": 1.0, "sessionId": 2, "itemInSession": 3, "song": "NaN", "length": NaN}"#;
    for (content, song, length) in [
        (python.into(), "NaN", Value::Null),
        (format!("{header}\n{row},NA,NA"), "NA", Value::Null),
        (format!(",{header},note\n0,{row},x,\\N,ignored"), "x", Value::Null),
        (format!("{header}\n{row},\"\\\"Hi, there\\\"\",1.5"), "\"Hi, there\"", json!(1.5)),
        (format!("{header}\n{row},\"Heroes\" (Live),1.5").replace(',', "\t"), "\"Heroes\" (Live)", json!(1.5)),
        (format!("{}\n1541030400123, 1, 2, 3, \"a,b\", 1.5", header.replace(',', ", ")), "a,b", json!(1.5)),
        (format!("{header}\n{row},x,").replace(',', ";") + "201,5", "x", json!(201.5)),
    ] {
        assert_printed(&dry_run(content).expect_status(0), &[expected(song, length)]);
    }
}

#[test]
fn joined_tables_may_order_their_columns_differently() {
    let content = "ts,page,level\n1541030400001,Home,free\nlevel,ts,page\npaid,1541030400002,Help\n";
    let event = |ts: i64, page, level| json!({"ts": ts, "page": page, "level": level});
    let expected = [event(1_541_030_400_001, "Home", "free"), event(1_541_030_400_002, "Help", "paid")];
    assert_printed(&dry_run(content).expect_status(0), &expected);
}

#[test]
fn iso_times_are_ordered_among_epoch_times() {
    let times = ["2018-11-01T03:00:00+02:00", "1541030400500", "2018-11-01 00:30:00.250"];
    let content = format!("ts,page\n{},c\n{},a\n{},b\n", times[0], times[1], times[2]);
    let printed = parsed(&dry_run(content).expect_status(0).stdout);
    assert_eq!(printed.iter().map(|event| event["page"].as_str().unwrap()).collect::<String>(), "abc");
}

#[test]
fn dates_without_milliseconds_clash_with_exact_times() {
    let exact: Vec<_> = (0..30).map(|item| play(1, 1, item)).collect();
    let to_seconds = |event: &Value| {
        let time = jiff::Timestamp::from_second(event["ts"].as_i64().unwrap() / 1000).unwrap();
        with(event.clone(), json!({"ts": time.to_string()}))
    };
    let folder = Folder::new();
    folder.write("logs/a.json", lines(&exact));
    folder.write("logs/b.csv", table(&exact.iter().map(to_seconds).collect::<Vec<_>>()));
    folder.producer(&["--replay", "logs", "--dry-run"]).finish().expect_status(1).expect_stderr("count twice");
}
