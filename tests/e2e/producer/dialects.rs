//! A table is read in one dialect from first row to last, or else the message names `--dialect`.

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use sparkify_tests::Finished;
use sparkify_tests::records::START_MS;

use super::{Folder, dry_run, parsed};

/// A table of plays whose `song` cells are written exactly as given.
fn with_cells(separator: char, cells: &[impl AsRef<str>]) -> String {
    let line = |cells: [&str; 6]| cells.join(&separator.to_string()) + "\n";
    let mut table = line(["ts", "userId", "sessionId", "itemInSession", "song", "length"]);
    for (item, cell) in cells.iter().enumerate() {
        table += &line([&(START_MS + 1).to_string(), "1", "2", &item.to_string(), cell.as_ref(), "1.5"]);
    }
    table
}

fn titles(finished: &Finished) -> Vec<String> {
    parsed(&finished.stdout).iter().map(|event| event["song"].as_str().unwrap().into()).collect()
}

fn read_as(dialect: &str, table: &str) -> Vec<String> {
    titles(&Folder::new().write("log", table).dry_run(&["log", "--dialect", dialect]).succeed())
}

/// `text` as a writer of `dialect` puts it in a cell.
fn written(text: &str, separator: char, dialect: &str) -> String {
    let needs_quotes = text.contains([separator, '"', '\n']);
    match dialect {
        "standard" if needs_quotes => format!("\"{}\"", text.replace('"', "\"\"")),
        "backslash" if needs_quotes => format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\"")),
        "escaped" => text.replace('\\', "\\\\").replace('\n', "\\n").replace(separator, &format!("\\{separator}")),
        _ => text.into(),
    }
}

#[test]
fn random_tables_are_read_exactly_or_the_flag_that_does_so_is_named() {
    let (mut random, mut unaided) = (StdRng::seed_from_u64(1), 0);
    let pieces = ["a", "n", "é", " b", "\"", "\"Q\"", "\\", ",", "|", "\n"];
    for round in 0..120 {
        let dialect = ["standard", "backslash", "unquoted", "escaped"][round % 4];
        let separator = *[',', '\t', '|'].choose(&mut random).unwrap();
        let title = |_| {
            let text: String = (0..random.random_range(1..4)).map(|_| *pieces.choose(&mut random).unwrap()).collect();
            if dialect == "unquoted" { text.replace([separator, '\n'], "x") } else { text }
        };
        let expected: Vec<String> = (0..12).map(title).collect();
        let cells: Vec<_> = expected.iter().map(|title| written(title, separator, dialect)).collect();
        let table = with_cells(separator, &cells);
        assert_eq!(read_as(dialect, &table), expected, "{dialect}:\n{table}");

        let guessed = dry_run(&table);
        if guessed.status == Some(0) {
            assert_eq!(titles(&guessed), expected, "{dialect}:\n{table}");
            unaided += 1;
        } else {
            assert!(dialect != "standard" || separator != ',', "{table}{}", guessed.stderr);
            guessed.expect_stderr("--dialect");
        }
    }
    assert!(unaided > 60, "only {unaided} tables were read without the flag");
}

#[test]
fn one_odd_cell_changes_no_other_row_wherever_it_stands() {
    for filler in [0, 40_000] {
        let around = |cell| [vec![cell], vec!["Undo"; filler], vec![r#""12\" Mix""#, cell]].concat();
        let read = titles(&dry_run(with_cells(',', &around(r#""North\South""#))).expect_status(0));
        assert_eq!([&read[0], &read[filler + 1], &read[filler + 2]], [r"North\South", r#"12" Mix"#, r"North\South"]);
        let ambiguous = dry_run(with_cells(',', &around(r#""\\host""#))).expect_status(1);
        assert_eq!(ambiguous.expect_stderr("log: line 2: the table's quotes or backslashes are ambiguous").stdout, "");
    }
    dry_run(with_cells(',', &[r#""12\" Mix""#, r#""\\host""#])).expect_status(1).expect_stderr("--dialect backslash");
    assert_eq!(titles(&dry_run(with_cells(',', &[r#""\\host""#])).expect_status(0)), [r"\\host"]);
}

#[test]
fn quotes_in_a_tsv_are_dropped_only_where_the_table_shows_that_its_writer_quotes() {
    let unquoted = [r#""Slow" Ferry"#, r#""Half open"#, r#""Lanterns""#, r#"Blue 12""#];
    assert_eq!(titles(&dry_run(with_cells('\t', &unquoted)).expect_status(0)), unquoted);

    let ambiguous = with_cells('\t', &[r#""Tea, Then""#, "Undo"]);
    dry_run(&ambiguous).expect_status(1).expect_stderr("line 2: ").expect_stderr("--dialect unquoted");
    assert_eq!(read_as("unquoted", &ambiguous), [r#""Tea, Then""#, "Undo"]);

    let from_excel = with_cells('\t', &[r#""Tea, Then""#, r#""12"" Mix""#]);
    assert_eq!(titles(&dry_run(from_excel).expect_status(0)), ["Tea, Then", r#"12" Mix"#]);
}

#[test]
fn an_ambiguous_row_of_a_followed_table_is_not_sent() {
    let folder = Folder::new();
    folder.write("logs/a.tsv", with_cells('\t', &["Undo"]));
    let mut running = folder.dry_run(&["logs", "--follow"]).spawn();
    sparkify_tests::wait_until("the first play", || !running.stdout().is_empty());
    folder.write("logs/b.tsv", with_cells('\t', &[r#""Lanterns""#]));
    running.wait_for_log("refused logs/b.tsv: line 2");
    running.signal(rustix::process::Signal::Term);
    assert_eq!(titles(&running.finish().expect_status(3)), ["Undo"]);
}
