//! The sample in `data/` stays in a namespace of its own, since its ids would collide with those of real logs.

use std::fs;

use sparkify_tests::{Pipeline, checkout};

fn read(path: &str) -> String {
    fs::read_to_string(checkout(path)).unwrap()
}

#[test]
fn no_instruction_sends_the_sample_to_the_default_namespace() {
    let mut replays_of_the_sample = 0;
    for path in ["README.md", "docker-compose.yml", "docs/local-stack.md", "docs/deployment.md"] {
        for line in read(path).lines() {
            let words: Vec<_> = line.split([' ', ',', '[', ']']).filter(|word| !word.is_empty()).collect();
            let is_sample = |word: &&str| word.trim_start_matches('/').split('/').next() == Some("data");
            if words.contains(&"--replay") && words.iter().any(is_sample) {
                assert!(words.windows(2).any(|pair| pair == ["--namespace", "sample"]), "{path}: {line}");
                replays_of_the_sample += 1;
            }
        }
    }
    assert!(replays_of_the_sample > 0);
}

#[test]
fn the_readmes_questions_on_the_sample_return_rows() {
    let pipeline = Pipeline::new();
    pipeline.replay(&[checkout("data")]);
    pipeline.consumer(&["--until-caught-up", "--sink", "cassandra"]).succeed();
    let readme = read("README.md");
    let questions: Vec<_> =
        readme.lines().filter_map(|line| line.strip_prefix("consumer --namespace sample ")).collect();
    assert!(!questions.is_empty());
    for question in questions {
        let answer = pipeline.consumer(&[]).args(shlex::split(question).unwrap()).succeed().stdout;
        let rows_under_header = answer.lines().filter(|line| !line.starts_with("|-")).skip(1).count();
        assert!(rows_under_header > 0, "{question} returns nothing:\n{answer}");
    }
}
