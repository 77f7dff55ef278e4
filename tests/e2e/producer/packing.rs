//! Archives, folders, globs and pipes.

use std::fs::File;
use std::os::unix::fs::symlink;

use sparkify_tests::records::{lines, play};

use super::{Folder, assert_printed, dry_run, gzip, plays, table, zip, zstd};

fn tar(name: &str, content: &[u8]) -> Vec<u8> {
    let (mut builder, mut header) = (tar::Builder::new(Vec::new()), tar::Header::new_gnu());
    header.set_size(content.len() as u64);
    builder.append_data(&mut header, name, content).unwrap();
    builder.into_inner().unwrap()
}

#[test]
fn archives_are_opened_by_content_from_files_and_standard_input() {
    let events = plays();
    let (all, early, late) = (lines(&events), lines(&events[..2]), lines(&events[2..]));
    for content in [
        gzip(&all),
        [gzip(&early), gzip(&late)].concat(),
        [zstd(&early), zstd(&late)].concat(),
        zstd(table(&events)),
        gzip(tar("./logs/a.json", all.as_bytes())),
        zip(&[("b.json", early.as_bytes()), ("__MACOSX/._b.json", b"\0\x05"), ("a.json.gz", &gzip(&late))]),
        zip(&[("inner.zip", &zip(&[("a.csv", table(&events).as_bytes())]))]),
    ] {
        let folder = Folder::new();
        assert_printed(&folder.write("log.json", content).dry_run(&["log.json"]).succeed(), &events);
        assert_printed(&folder.dry_run(&["-"]).stdin(File::open(folder.path("log.json")).unwrap()).succeed(), &events);
    }
}

#[test]
fn a_damaged_archive_is_refused() {
    let text = lines(&plays());
    for whole in [gzip(&text), zstd(&text), zip(&[("a", text.as_bytes())]), gzip(tar("a", text.as_bytes()))] {
        let finished = dry_run(&whole[..whole.len() - 6]).expect_status(1).expect_stderr("nothing was sent: log: ");
        assert_eq!(finished.stdout, "");
    }
}

#[test]
fn archives_past_the_limits_are_refused() {
    let nested = |layers| (0..layers).fold(lines(&plays()).into_bytes(), |inner, _| gzip(inner));
    assert_printed(&dry_run(nested(5)).expect_status(0), &plays());
    dry_run(nested(6)).expect_status(1).expect_stderr("nested more than 5 deep");

    let terabyte = zstd(zstd(vec![b' '; 16 << 20]).repeat(1 << 16));
    dry_run(terabyte).expect_status(1).expect_stderr("expands more than 500 times");
}

#[test]
fn litter_is_skipped_and_named() {
    let (folder, events) = (Folder::new(), plays());
    folder.write("logs/a.json", lines(&events)).write("logs/.ipynb_checkpoints/a-checkpoint.json", lines(&events));
    folder.write("logs/.DS_Store", b"\0\0\0\x01Bud1").write("logs/README.txt", "Our logs").write("logs/_SUCCESS", "");
    folder.write("logs/empty.json", "\n").write("logs/quiet-day.csv", "ts,page\n").write("logs/none.json", "[]");
    let sample = lines(&[play(9, 9, 9)]);
    folder.write("logs/NOTES.md", format!("# Logs\n\nA line looks like this:\n{sample}")).write("logs/a.json~", sample);
    let finished = folder.dry_run(&["logs"]).succeed().expect_stderr("Skipped 9 files");
    for name in [".ipynb_checkpoints", "README.txt", "NOTES.md", "a.json~", "quiet-day.csv"] {
        assert!(finished.stderr.contains(&format!("\n  logs/{name}\n")), "{name}: {}", finished.stderr);
    }
    assert_printed(&finished, &events);
    folder.dry_run(&["logs/empty.json"]).finish().expect_status(1).expect_stderr("found no events or songs");
}

#[test]
fn nothing_that_holds_records_is_litter_for_its_name() {
    let events = plays();
    for name in ["license-plays.json", "license-eu/part-0", "readme-events.log", "README", "plays.md", "only.json~"] {
        let (folder, path) = (Folder::new(), format!("logs/{name}"));
        folder.write(&path, lines(&events));
        for given in ["logs", "logs/*", &path] {
            assert_printed(&folder.dry_run(&[given]).succeed(), &events);
        }
    }
    assert_printed(&dry_run(zip(&[("license-eu/plays", table(&events).as_bytes())])).expect_status(0), &events);

    let folder = Folder::new();
    folder.write("logs/a.json", lines(&events)).write("logs/license-plays.parquet", "PAR1");
    folder.dry_run(&["logs"]).finish().expect_status(1).expect_stderr("license-plays.parquet: found Parquet");
}

#[test]
fn a_file_is_read_once_however_it_is_reached() {
    let (folder, events) = (Folder::new(), plays());
    folder.write("logs [old]/2018/a.json", lines(&events[..3])).write("elsewhere/b.json", lines(&events[3..]));
    symlink("../elsewhere", folder.path("logs [old]/linked")).unwrap();
    symlink("..", folder.path("logs [old]/2018/loop")).unwrap();
    assert_printed(&folder.dry_run(&["logs [old]"]).succeed(), &events);
    assert_printed(&folder.dry_run(&["logs [old]", "./logs [old]/2018/a.json", "else*"]).succeed(), &events);
    assert_printed(&folder.dry_run(&["*/201?/*.json"]).succeed(), &events[..3]);
}

#[test]
fn a_path_that_matches_nothing_is_refused_by_name() {
    let folder = Folder::new();
    folder.write("a.json", lines(&plays()));
    std::fs::create_dir(folder.path("bare")).unwrap();
    for path in ["missing.json", "*.csv", "bare"] {
        let finished = folder.dry_run(&["a.json", path]).finish().expect_status(1);
        assert_eq!(finished.expect_stderr(&format!("{path}: matches no file")).stdout, "");
    }
}
