//! A Postgres whose role `loader` needs TLS and a password or a certificate, and owns nothing.

use std::process::Command;

use serde_json::json;
use sparkify_tests::records::{play, song, with};
use sparkify_tests::{Model, Pipeline, Postgres, Servers, Store};
use xtask::scratch::Scratch;
use xtask::servers::{Options, postgres};
use xtask::{ports, tools};

use super::certificates::Certificates;
use super::{PASSWORD, WRONG_PASSWORD, assert_refused, assert_runs_discreetly, finish, send_sample};

const ACCESS: &str = "
    host all sparkify,administrator,reader 127.0.0.1/32 trust
    hostssl sparkify loader 127.0.0.1/32 scram-sha-256
    hostssl postgres loader 127.0.0.1/32 cert";

/// As the manual has them.
const GRANTS: &str = "
    GRANT USAGE ON SCHEMA {ns} TO loader;
    GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA {ns} TO loader";

struct Secured {
    pipeline: Pipeline,
    keys: Certificates,
    port: u16,
    _scratch: Scratch,
}

fn start() -> Secured {
    let (keys, scratch, port) = (Certificates::new(), Scratch::new().unwrap(), ports::free().unwrap());
    let files = [keys.files(), vec![("pg_hba.conf".into(), ACCESS.into())]].concat();
    let bootstrap = vec![
        format!("CREATE ROLE loader LOGIN PASSWORD '{PASSWORD}'"),
        "CREATE ROLE administrator LOGIN IN ROLE sparkify".into(),
        "CREATE ROLE reader LOGIN".into(),
    ];
    let options = Options { files, bootstrap, ..Options::default() }
        .set("ssl", "on")
        .set("ssl_cert_file", "'../server.pem'")
        .set("ssl_key_file", "'../server.pem'")
        .set("ssl_ca_file", "'../ca.crt'");
    let server = postgres::server(scratch.path(), port, &options).unwrap();
    server.start().unwrap();
    let pipeline = Pipeline::on(Servers { postgres: postgres::url(server.address()), ..Servers::shared() });
    Secured { pipeline, keys, port, _scratch: scratch }
}

#[test]
fn a_role_that_cannot_create_works_once_an_administrator_has_made_the_tables() {
    let Secured { pipeline, keys, port, .. } = &start();
    let model = send_sample(pipeline);
    let consumer = |credentials: &str, authority: &str| {
        let url = format!("postgres://{credentials}@127.0.0.1:{port}/sparkify?sslmode=verify-full&{authority}");
        pipeline.consumer(&["--sink", "postgres"]).current_dir(keys.path("")).env("SPARKIFY_POSTGRES", url)
    };
    let (in_url, authority) = ("loader:p%40ss%2FZq7%20word", "sslrootcert=ca.crt");
    assert_refused(consumer(in_url, authority), "consumer schema postgres");

    pipeline.postgres().execute(&pipeline.consumer(&["schema", "postgres"]).succeed().stdout);
    pipeline.postgres().execute(GRANTS);
    finish(consumer(in_url, authority).arg("--until-caught-up")).expect_status(0);
    pipeline.assert_store_matches(Store::Postgres, &model);
    assert_runs_discreetly(|| consumer(in_url, authority));

    let file = pipeline.write("password", format!("{PASSWORD}\r\n"));
    finish(consumer("loader", authority).arg("--postgres-password-file").arg(file).arg("verify")).expect_status(0);
    let of_system = || consumer("loader", "sslrootcert=system").env("PGPASSWORD", PASSWORD);
    finish(of_system().env("SSL_CERT_FILE", "ca.crt").arg("status")).expect_status(0);

    assert_refused(of_system(), "certificate verify failed");
    assert_refused(consumer(in_url, "sslrootcert=stranger.crt"), "certificate verify failed");
    assert_refused(consumer(&format!("loader:{WRONG_PASSWORD}"), authority), "password authentication failed");
    assert_refused(consumer("loader", authority), "password missing");
    // Neither a URL that cannot be read, nor another form whose sslmode would be overlooked, is used or shown.
    finish(consumer(&format!("loader:{PASSWORD}"), authority)).expect_status(2);
    let pairs = format!("host=127.0.0.1 port={port} user=loader password={WRONG_PASSWORD} sslmode=require");
    finish(consumer("", "").env("SPARKIFY_POSTGRES", pairs)).expect_status(2);
}

#[test]
fn a_role_that_cannot_create_works_once_an_administrator_has_upgraded_the_tables() {
    let Secured { pipeline, port, .. } = &start();
    let url = |role: &str| format!("postgres://{role}@127.0.0.1:{port}/sparkify");
    let connect = |role| Postgres::connect(&url(role), &pipeline.namespace);
    let as_loader = |arguments: &[&str]| {
        let consumer = pipeline.consumer(arguments).args(["--sink", "postgres"]);
        consumer.env("SPARKIFY_POSTGRES", url("loader")).env("PGPASSWORD", PASSWORD)
    };
    send_sample(pipeline);
    pipeline.released_consumer(&["--until-caught-up", "--sink", "postgres"]).succeed();
    pipeline.postgres().execute(GRANTS);
    assert_refused(as_loader(&[]), "consumer schema postgres --upgrade");
    connect("administrator").execute(&pipeline.consumer(&["schema", "postgres", "--upgrade"]).succeed().stdout);

    // It makes partitions, writes the new tables, and drops what has expired.
    let now = jiff::Timestamp::now().as_millisecond();
    let plays = [(1, now), (2, 3_881_520_000_000)].map(|(user, ts)| with(play(user, 1, 1), json!({"ts": ts})));
    pipeline.send_events(&plays);
    as_loader(&["retain", "postgres=30days", "--yes"]).succeed();
    as_loader(&["--until-caught-up"]).succeed();
    pipeline.assert_store_matches(Store::Postgres, &Model::new(&plays, &(0..9).map(song).collect::<Vec<_>>()));
    let owner = pipeline.postgres();
    assert_eq!(owner.query("SELECT FROM {ns}.partitions()").len(), 4);
    let strays = "SELECT relowner FROM pg_class WHERE relnamespace = '{ns}'::regnamespace
                  UNION SELECT proowner FROM pg_proc WHERE pronamespace = '{ns}'::regnamespace
                  EXCEPT SELECT 'sparkify'::regrole::oid";
    assert!(owner.query(strays).is_empty(), "all belongs to the tables' owner, not to the administrator");

    owner.execute("GRANT USAGE ON SCHEMA {ns} TO reader; GRANT SELECT ON ALL TABLES IN SCHEMA {ns} TO reader");
    for call in ["make_room('2020-01-01')", "drop_partition(partition) FROM {ns}.partitions()"] {
        let refusal = connect("reader").try_query(&format!("SELECT {{ns}}.{call}")).unwrap_err();
        assert!(refusal.contains("permission denied: this needs"), "{refusal}");
    }
}

#[test]
fn a_url_connects_exactly_when_it_does_in_psql() {
    let Secured { pipeline, keys, port, .. } = &start();
    let psql = tools::POSTGRES.get().unwrap().with_file_name("psql");
    let home = pipeline.write("home/.postgresql/root.crt", std::fs::read(keys.path("ca.crt")).unwrap());
    let (home, bare_home) = (home.ancestors().nth(2).unwrap(), pipeline.folder());

    let mut cases = Vec::new();
    for mode in ["disable", "allow", "prefer", "require", "verify-ca", "verify-full"] {
        let authorities =
            [("", bare_home), ("", home), ("&sslrootcert=ca.crt", bare_home), ("&sslrootcert=stranger.crt", home)];
        for (host, (authority, home)) in
            ["127.0.0.1", "localhost"].into_iter().flat_map(|h| authorities.map(|a| (h, a)))
        {
            cases.push((format!("{host}:{port}/sparkify?sslmode={mode}{authority}"), home));
        }
    }
    for identity in ["", "&sslcert=loader.crt&sslkey=loader.key", "&sslcert=stranger.crt&sslkey=stranger.key"] {
        cases.push((format!("127.0.0.1:{port}/postgres?sslmode=verify-full{identity}"), home));
    }

    send_sample(pipeline);
    let mut connected = 0;
    for (rest, home) in &cases {
        let url = format!("postgres://loader@{rest}");
        let mut reference = Command::new(&psql);
        reference.env_clear().env("HOME", home).env("PGPASSWORD", PASSWORD).current_dir(keys.path(""));
        let expected = reference.args(["-Xw", "-c", "SELECT 1", &url]).output().unwrap().status.success();

        // A consumer that connects gets as far as looking for its tables.
        let consumer = pipeline.consumer(&["verify", "--sink", "postgres", "--postgres", &url]);
        let ours = finish(consumer.env("HOME", home).env("PGPASSWORD", PASSWORD).current_dir(keys.path("")));
        let said = ours.stdout + &ours.stderr;
        assert_eq!(said.contains("missing tables"), expected, "{url} with HOME={}:\n{said}", home.display());
        connected += usize::from(expected);
    }
    assert!(connected > 10 && connected < cases.len() - 10, "psql connected {connected} times");
}
