//! The metrics, alerts and dashboards in `deploy/`, against a real Prometheus and Postgres.

use std::collections::BTreeSet;
use std::fs::{self, File};

use serde_json::{Value, json};
use sparkify_tests::{Pipeline, Postgres, Prometheus, Record, Servers, checkout, promtool, wait_until};
use xtask::ports;
use xtask::scratch::Scratch;
use xtask::servers::{Options, postgres};

const SINKS: [&str; 3] = ["cassandra", "lake", "postgres"];

fn read(path: &str) -> String {
    fs::read_to_string(checkout(path)).unwrap()
}

fn dashboard(name: &str) -> Value {
    serde_json::from_str(&read(&format!("deploy/grafana/dashboards/{name}.json"))).unwrap()
}

fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}

fn panels(dashboard: &Value) -> impl Iterator<Item = &Value> {
    list(&dashboard["panels"]).iter().filter(|panel| panel["type"] != "row")
}

/// Each query of a dashboard with its panel's title, and with the variables and macros filled in as Grafana does.
fn queries(dashboard: &Value, field: &str, values: &[(&str, &str)]) -> Vec<(String, String)> {
    let fill = |query: &str| values.iter().fold(query.to_owned(), |query, (name, value)| query.replace(name, value));
    let mut queries = Vec::new();
    for panel in panels(dashboard) {
        for target in list(&panel["targets"]) {
            let query = fill(target[field].as_str().unwrap());
            assert!(!query.contains('$'), "nothing fills in part of {query}");
            queries.push((panel["title"].as_str().unwrap().to_owned(), query));
        }
    }
    queries
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric() && !"_:".contains(c))
}

#[test]
fn every_alert_has_passing_cases_and_a_place_in_the_runbook() {
    promtool(&["check", "config", "prometheus.yml"]).succeed();
    promtool(&["test", "rules", "alerts.test.yml"]).succeed();

    let (rules, cases) = (read("deploy/prometheus/alerts.yml"), read("deploy/prometheus/alerts.test.yml"));
    let runbook = read("docs/runbook.md");
    let alerts: Vec<_> = rules.lines().filter_map(|line| line.trim().strip_prefix("- alert: ")).collect();
    assert!(!alerts.is_empty());
    for alert in alerts {
        // A case that expects no alert fits on one line.
        assert!(cases.contains(&format!("- alertname: {alert}\n")), "no case fires {alert}");
        assert!(cases.contains(&format!("- {{alertname: {alert},")), "no case leaves {alert} quiet");
        assert!(runbook.contains(&format!("## {alert}\n")), "the runbook lacks {alert}");
    }
}

#[test]
fn panels_have_their_own_place_and_a_provisioned_data_source() {
    let sources = read("deploy/grafana/provisioning/datasources/sparkify.yml");
    for dashboard in ["pipeline", "listening"].map(dashboard) {
        let (mut ids, mut cells) = (BTreeSet::new(), BTreeSet::new());
        for panel in list(&dashboard["panels"]) {
            let [x, y, w, h] = ["x", "y", "w", "h"].map(|key| panel["gridPos"][key].as_u64().unwrap());
            let mut covered = (x..x + w).flat_map(|x| (y..y + h).map(move |y| (x, y)));
            assert!(x + w <= 24 && covered.all(|cell| cells.insert(cell)), "{} overlaps", panel["title"]);
            assert!(ids.insert(panel["id"].as_u64().unwrap()), "{} repeats an id", panel["title"]);
        }
        for panel in panels(&dashboard) {
            let [uid, kind] = ["uid", "type"].map(|key| panel["datasource"][key].as_str().unwrap());
            assert!(sources.contains(&format!("uid: {uid}\n    type: {kind}\n")), "{}", panel["title"]);
        }
    }
}

#[test]
fn a_real_run_fills_every_panel_and_a_stopped_store_raises_its_alert() {
    let scratch = Scratch::new().unwrap();
    let options = Options { bootstrap: vec!["ALTER ROLE sparkify CREATEROLE".into()], ..Options::default() };
    let server = postgres::server(scratch.path(), ports::free().unwrap(), &options).unwrap();
    server.start().unwrap();
    let pipeline = Pipeline::on(Servers { postgres: postgres::url(server.address()), ..Servers::shared() });
    pipeline.postgres().execute(&read("deploy/grafana/reader.sql"));

    let mut consumer = pipeline.consumer(&["--lake", "lake", "--lake-flush-every", "1s"]).spawn();
    let bad_line = pipeline.write("bad.json", json!({"page": "NextSong", "ts": 1_541_030_400_000_i64}).to_string());
    let producer = pipeline.producer(&["--rate", "200", "--loop", "--listen", "127.0.0.1:0", "--replay"]);
    let mut producer = producer.args([checkout("data"), bad_line]).spawn();
    // The one change to the rules: the test does not wait a minute.
    let rules = read("deploy/prometheus/alerts.yml");
    let targets = [consumer.address(), producer.address()];
    let prometheus = Prometheus::start(&pipeline, &targets, &rules.replace("for: 1m\n", "for: 1s\n"));
    consumer.wait_until_ready();
    pipeline.send("events", [Record::unkeyed("not JSON")]);

    for program in [&mut consumer, &mut producer] {
        let metrics = pipeline.write("metrics.txt", program.get("/metrics").1);
        promtool(&["check", "metrics"]).stdin(File::open(metrics).unwrap()).succeed();
    }
    let variables =
        [("$job", "sparkify"), ("$sink", ".*"), ("$instance", ".*"), ("$window", "2m"), ("$__rate_interval", "20s")];
    let queries = queries(&dashboard("pipeline"), "expr", &variables);
    queries.iter().for_each(|(_, query)| prometheus.wait_for(query));
    // A wrong name on one side of `or` or `unless` would not empty the result.
    for text in queries.iter().map(|(_, query)| query).chain([&rules]) {
        let names = words(text).filter(|word| word.contains("sparkify_") || word.starts_with("process_"));
        names.for_each(|name| prometheus.wait_for(name));
    }
    let (_, state) = queries.iter().find(|(title, _)| title == "State").unwrap();
    let states_are = |codes: [f64; 3]| {
        let states = prometheus.query(state);
        SINKS.iter().zip(codes).all(|(sink, code)| states.contains(&(json!({"sink": sink}), code)))
    };
    wait_until("each store to show as up", || states_are([0.0; 3]));
    check_listening_dashboard(&pipeline);

    let alert = r#"ALERTS{alertname="SparkifyStoreDown", alertstate="firing", sink="postgres"}"#;
    wait_until("no alert", || prometheus.query(alert).is_empty());
    server.process().stop().unwrap();
    prometheus.wait_for(alert);
    wait_until("only Postgres to show as down", || states_are([0.0, 0.0, 1.0]));
    assert_eq!((consumer.get("/healthz").0, consumer.get("/readyz").0), (200, 503));
    let lag = r#"sink:sparkify_lag_records:sum{sink="postgres"}"#;
    prometheus.wait_for(&format!("{lag} > {} + 100", prometheus.query(lag)[0].1));

    server.start().unwrap();
    wait_until("the alert to end", || prometheus.query(alert).is_empty());
    drop(consumer);
    wait_until("each store to show no consumer", || states_are([2.0; 3]));
}

fn check_listening_dashboard(pipeline: &Pipeline) {
    let dashboard = dashboard("listening");
    let reader = Postgres::connect(&pipeline.servers.postgres.replace("sparkify@", "grafana@"), &pipeline.namespace);
    let namespaces = dashboard["templating"]["list"][0]["query"].as_str().unwrap();
    assert_eq!(reader.query(namespaces), [json!([pipeline.namespace])]);

    // `dashboard.rs` checks the answers. Here the role must be able to read them, in the range that opens first.
    let [from, to] = ["from", "to"].map(|bound| dashboard["time"][bound].as_str().unwrap().parse().unwrap());
    for (title, sql) in crate::dashboard::listening_queries(&pipeline.namespace, from, to) {
        assert!(!reader.query(&format!("SELECT FROM ({sql}) panel")).is_empty(), "{title} shows nothing");
    }

    reader.execute("SET default_transaction_read_only = off");
    let refusal = reader.try_query("DELETE FROM {ns}.songplays").unwrap_err();
    assert!(refusal.contains("permission denied"), "{refusal}");
}
