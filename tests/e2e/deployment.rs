//! What `docs/deployment.md` promises: scaling out, and files in `deploy/` that fit the binary.

use std::fs;

use sparkify_tests::records::{self, play, song};
use sparkify_tests::{Model, Pipeline, Program, checkout, eventually};

#[test]
fn four_processes_share_the_partitions_and_store_the_same_rows_as_one() {
    let pipeline = Pipeline::new();
    let mut consumers = [(); 4].map(|()| pipeline.consumer(&[]).spawn());
    let mut each = |name: &str, labels: &[(&str, &str)]| {
        consumers.each_mut().map(|consumer| consumer.metric(name, labels).unwrap() as usize)
    };
    // Six partitions of events for both stores, and six of songs for Postgres.
    let sinks = [("postgres", 12), ("cassandra", 6)];
    for (sink, partitions) in sinks {
        eventually("a fair share each", || match each("sparkify_assigned_partitions", &[("sink", sink)]) {
            shares if shares.iter().sum::<usize>() == partitions && !shares.contains(&0) => Ok(()),
            shares => Err(format!("{sink} is shared as {shares:?}")),
        });
    }

    let songs: Vec<_> = (0..10).map(song).collect();
    let events = [records::jumble(4, 2_000, 20), (100..200).map(|user| play(user, 1, 0)).collect()].concat();
    pipeline.send_events(&events);
    pipeline.send_songs(&songs);
    pipeline.wait_for_stores(&Model::new(&events, &songs));
    for (sink, _) in sinks {
        eventually("each to have stored its part, once", || {
            match each("sparkify_records_total", &[("sink", sink), ("topic", "events")]) {
                counts if counts.iter().sum::<usize>() == events.len() && !counts.contains(&0) => Ok(()),
                counts => Err(format!("{sink} stored {counts:?}")),
            }
        });
    }
}

#[test]
fn the_deployment_files_name_only_settings_and_stores_that_exist() {
    let help = Program::bare("consumer").arg("--help").succeed().stdout;
    let read = |path: &str| fs::read_to_string(checkout(path)).unwrap();
    for path in [
        "docker-compose.yml",
        "deploy/kubernetes/settings.yaml",
        "deploy/kubernetes/secrets.yaml.example",
        "deploy/systemd/sparkify-consumer.service",
    ] {
        let text = read(path);
        let words = text.split(|c: char| !c.is_ascii_uppercase() && c != '_');
        let variables: Vec<_> = words.filter(|word| word.starts_with("SPARKIFY_") && *word != "SPARKIFY_").collect();
        assert!(!variables.is_empty(), "{path} sets nothing");
        for variable in variables {
            assert!(["=", "]"].iter().any(|end| help.contains(&format!("{variable}{end}"))), "{path}: {variable}");
        }
    }

    let settings = read("deploy/kubernetes/settings.yaml");
    for variable in ["SPARKIFY_REPLICATION_FACTOR", "SPARKIFY_CASSANDRA_REPLICATION"] {
        assert!(settings.contains(&format!("{variable}: \"3\"")), "{variable}");
    }

    let manifest = read("deploy/kubernetes/consumers.yaml");
    let deployed = manifest.lines().filter_map(|line| line.trim().strip_prefix("env: [{name: SPARKIFY_SINK, value: "));
    let deployed: Vec<_> = deployed.map(|rest| rest.trim_end_matches("}]")).collect();
    let stores = format!("[possible values: {}]", deployed.join(", "));
    Program::bare("consumer").args(["--sink", "none"]).finish().expect_status(2).expect_stderr(&stores);
}
