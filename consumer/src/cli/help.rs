//! Each subcommand's `--help`: its examples and those of the commands under it, and not the servers' many flags.

use clap::{Arg, Command, Id};

const EXAMPLES: &[&str] = &[
    "query session 338 4",
    "query user-session 10 182 --format csv",
    "query listeners \"All Hands Against His Own\" --format json",
    "query top-songs",
    "query top-songs --from 2018-11-02 --to 2018-11-03 --limit 3  # one day",
    "query top-artists --limit 20 --format csv",
    "query top-users --from 2018-11-02T18:00Z",
    "query by-hour",
    "query by-hour --limit 3  # the busiest",
    "query levels --format json",
    "query user-agents --hour 22 --limit 5",
    "report --output report.html",
    "report --from 2018-11-02 --to 2018-11-03 --output friday.html",
    "status",
    "status --sink postgres --format json",
    "verify",
    "verify --from 2018-11-02 --to 2018-11-03  # one day",
    "verify --sink cassandra --repair  # stop its consumers first",
    "dead-letters list --samples 10",
    "dead-letters export --reason missing_field > to-fix.json",
    "dead-letters redrive  # after an upgrade",
    "forget --user 10,15",
    "forget --users-from requests.csv --yes",
    "forget --user 10 --lift  # store their later plays again",
    "retract --from 2018-11-02 --to 2018-11-03  # then replay the right files",
    "retain postgres=13months cassandra=90days lake=forever",
    "retain kafka=7days",
    "removals",
    "removals --format json",
    "accept-gap --sink postgres",
    "rebuild --sink cassandra",
    "drop --namespace experiment",
    "drop --sink cassandra --yes  # one store, without asking",
    "lake files songplays --lake s3://bucket/lake",
    "schema postgres > tables.sql",
    "schema postgres --upgrade > upgrade.sql",
    "schema redshift --lake s3://bucket/lake > load.sql",
    "completions bash > ~/.local/share/bash-completion/completions/consumer",
    "completions fish > ~/.config/fish/completions/consumer.fish",
];

/// The flags of every command that choose what it acts on. The rest say how to reach a server.
const CHOICES: [&str; 3] = ["sink", "lake", "namespace"];

pub fn attach(mut program: Command) -> Command {
    let globals = program.get_arguments().filter(|flag| flag.is_global_set()).map(|flag| flag.get_id().clone());
    let hidden: Vec<_> = globals.filter(|id| !CHOICES.contains(&id.as_str())).collect();
    // Only this gives the subcommands their copies of those flags.
    program.build();
    attach_under(program, "", &hidden)
}

fn attach_under(parent: Command, path: &str, hidden: &[Id]) -> Command {
    parent.mut_subcommands(|command| {
        let path = format!("{path}{} ", command.get_name());
        let examples = EXAMPLES.iter().filter(|example| format!("{example} ").starts_with(&path));
        let lines: String = examples.map(|example| format!("\n  consumer {example}")).collect();
        let tidy = |flag: Arg| match hidden.contains(flag.get_id()) {
            true => flag.hide(true),
            false => flag.help_heading(None),
        };
        attach_under(command.mut_args(tidy), &path, hidden)
            .after_help(format!("Examples:{lines}\n\n`consumer --help` lists the flags for servers and logs."))
    })
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;
    use crate::cli::Cli;

    #[test]
    fn every_subcommand_has_an_example() {
        fn check(parent: &Command) {
            for command in parent.get_subcommands().filter(|command| command.get_name() != "help") {
                let help = command.get_after_help().unwrap().to_string();
                assert!(help.contains("\n  consumer "), "`{}` has no example", command.get_name());
                check(command);
            }
        }
        check(&attach(Cli::command()));
    }

    #[test]
    fn every_example_is_accepted() {
        for example in EXAMPLES {
            let words = shlex::split(example.split('>').next().unwrap()).unwrap();
            attach(Cli::command().no_binary_name(true)).try_get_matches_from(words).expect(example);
        }
    }
}
