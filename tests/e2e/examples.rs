//! Every question in the README and in `--help` returns rows on the sample.

use std::fs;

use sparkify_tests::{Pipeline, Program, checkout};

/// The words that follow `program` on each line of `text` where it is run, outside prose and tables.
fn invocations(text: &str, program: &str) -> Vec<Vec<String>> {
    let joined = text.split("\\\n").map(str::trim).collect::<Vec<_>>().join(" ");
    // In `--help`, two spaces part a command from its description.
    let lines =
        joined.lines().filter_map(|line| shlex::split(line.trim().trim_start_matches("$ ").split("  ").next()?));
    let runs = lines.filter(|words| words.first().is_some_and(|first| first.rsplit('/').next() == Some(program)));
    runs.map(|words| words[1..].to_vec()).collect()
}

/// The statements in `sql` blocks and after `psql -c`.
fn statements(readme: &str) -> Vec<String> {
    let blocks = readme.split("```sql\n").skip(1).flat_map(|rest| rest.split("```").next().unwrap().split(';'));
    let commands = invocations(readme, "psql").into_iter();
    let commands = commands.filter_map(|words| words.into_iter().skip_while(|word| word != "-c").nth(1));
    blocks.map(str::to_owned).chain(commands).filter(|sql| sql.to_uppercase().contains("SELECT")).collect()
}

#[test]
fn every_example_question_returns_rows_on_the_sample() {
    let pipeline = Pipeline::new();
    pipeline.replay(&[checkout("data")]);
    pipeline.catch_up();
    let readme = fs::read_to_string(checkout("README.md")).unwrap();
    let help = Program::bare("consumer").arg("--help").succeed().stdout;
    let query_help = Program::bare("consumer").args(["query", "--help"]).succeed().stdout;
    let manual = fs::read_to_string(checkout("docs/queries.md")).unwrap();

    for (source, text) in
        [("the README", &readme), ("--help", &help), ("query --help", &query_help), ("the manual", &manual)]
    {
        let mut questions = invocations(text, "consumer");
        questions.retain(|words| words.first().is_some_and(|word| word == "query"));
        assert!(!questions.is_empty(), "{source} has no example of a query");
        for question in questions {
            let answer = pipeline.consumer(&[]).args(&question).succeed().stdout;
            // An empty answer is a header and its rule, a CSV header, or `[]`.
            let rows = answer.lines().filter(|line| !line.starts_with("|-")).skip(1).count();
            assert!(rows > 0, "{question:?}, in {source}, returns nothing:\n{answer}");
        }
    }

    let statements = statements(&readme);
    assert!(!statements.is_empty(), "the README has no example of SQL");
    let postgres = pipeline.postgres();
    for sql in statements {
        let sql = format!("SELECT FROM ({}\n) example", sql.trim_end_matches(';').replace("sparkify.", "{ns}."));
        assert!(!postgres.query(&sql).is_empty(), "{sql} returns nothing");
    }
}

#[test]
fn the_producers_examples_that_need_no_server_print_something() {
    let mut examples = invocations(&Program::bare("producer").arg("--help").succeed().stdout, "producer");
    examples.retain(|words| words.iter().any(|word| word == "--dry-run" || word == "inspect"));
    assert!(!examples.is_empty());
    for example in examples {
        let printed = Program::bare("producer").args(&example).current_dir(checkout("")).succeed().stdout;
        assert!(printed.lines().count() > 1, "{example:?} printed {printed:?}");
    }
}
