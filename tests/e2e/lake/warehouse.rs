//! The script that loads the lake into Redshift.

use serde_json::{Value, json};
use sparkify_tests::records::{play, with};
use sparkify_tests::{Pipeline, Program};

use super::{catch_up, consumer, filled, on_s3, table_names};

/// The files that a COPY's manifest lists, once their sizes are seen to be right: Redshift needs those for Parquet.
fn files_of_manifest(pipeline: &Pipeline, url: &str) -> Vec<String> {
    let lake = pipeline.lake();
    let name = |url: &str| url.strip_prefix(&format!("{}/", lake.url)).unwrap().to_owned();
    let manifest: Value = serde_json::from_slice(&lake.get(&name(url))).unwrap();
    let file = |entry: &Value| {
        let file = name(entry["url"].as_str().unwrap());
        assert_eq!(json!([entry["meta"]["content_length"], entry["mandatory"]]), json!([lake.get(&file).len(), true]));
        file
    };
    manifest["entries"].as_array().unwrap().iter().map(file).collect()
}

/// A statement as DuckDB takes it: with no distribution, and a COPY that goes by position over copies of the files.
fn for_duckdb(pipeline: &Pipeline, statement: &str) -> String {
    let Some(copy) = statement.trim().strip_prefix("COPY ") else {
        return statement.split_once(") DIST").map_or(format!("{statement};"), |(columns, _)| format!("{columns});"));
    };
    let (table, rest) = copy.split_once(" FROM '").unwrap();
    let mut files = files_of_manifest(pipeline, rest.split_once('\'').unwrap().0);
    files.sort();
    assert_eq!(files, pipeline.lake().table(table.rsplit('"').nth(1).unwrap()).files);
    // DuckDB would have to download an extension to read S3.
    let download = |name: &String| format!("'{}'", pipeline.write(name, pipeline.lake().get(name)).display());
    format!("INSERT INTO {table} FROM read_parquet([{}]);", files.iter().map(download).collect::<Vec<_>>().join(", "))
}

#[test]
fn redshift_gets_exactly_the_live_files_with_their_columns_in_order_and_a_second_load_adds_nothing() {
    let pipeline = on_s3();
    filled(&pipeline);
    // The files that this replaces stay beside the live ones.
    pipeline.send_events(&[with(play(1, 30, 0), json!({"level": "paid"}))]);
    catch_up(&pipeline);
    let role = "arn:aws:iam::123456789012:role/loader";
    let script = consumer(&pipeline, &["schema", "redshift", "--iam-role", role]).succeed().stdout;
    assert_eq!(script.matches(&format!("IAM_ROLE '{role}' FORMAT AS PARQUET MANIFEST;")).count(), 7);

    let load: String = script.split(';').map(|statement| for_duckdb(&pipeline, statement)).collect();
    let comparison = |table| {
        let [loaded, live] = [format!("{}.{table}", pipeline.namespace), format!("{{{table}}}")].map(|side| {
            let columns = "list(column_name || ' ' || replace(column_type, ' WITH TIME ZONE', ''))";
            format!("(SELECT {columns} FROM (DESCRIBE FROM {side})), (SELECT count(*) FROM {side})")
        });
        format!("SELECT {loaded}, {live}")
    };
    let comparisons: Vec<_> = table_names().filter(|&table| table != "archive").map(comparison).collect();
    let rows = pipeline.lake().query(&format!("{load} {load} {}", comparisons.join(" UNION ALL ")));
    assert_eq!(rows.len(), 7);
    for row in rows {
        assert_eq!((&row[0], &row[1]), (&row[2], &row[3]));
        assert_ne!(row[1], 0);
    }
}

#[test]
fn the_redshift_script_quotes_what_it_is_given() {
    let pipeline = on_s3();
    let run = |arguments: &[&str]| consumer(&pipeline, arguments).env("SPARKIFY_LAKE", "s3://sparkify/it's").succeed();
    pipeline.send_events(&[play(1, 1, 0)]);
    run(&["--until-caught-up"]);
    let load = run(&["schema", "redshift"]).stdout;
    let manifests = format!("FROM 's3://sparkify/it''s/{}/delta/time/_manifests/", pipeline.namespace);
    assert!(load.contains(&manifests) && load.contains("IAM_ROLE default"), "{load}");
    let load = run(&["schema", "redshift", "--iam-role", r"it's\"]).stdout;
    assert!(load.contains(r"IAM_ROLE 'it''s\\' FORMAT"), "{load}");
}

#[test]
fn redshifts_tables_alone_need_no_server() {
    let script = |arguments: &[&str]| Program::bare("consumer").args(["schema", "redshift"]).args(arguments).finish();
    let tables = script(&[]).expect_status(0).stdout;
    assert!(tables.matches("SORTKEY").count() == 7 && !tables.contains("COPY"), "{tables}");
    script(&["--lake", "folder", "--iam-role", "arn"]).expect_status(2).expect_stderr("needs the lake on S3");
}
