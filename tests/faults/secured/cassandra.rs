//! A Cassandra node that demands TLS, a client certificate and a password.

use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use openssl::ssl::{SslConnector, SslFiletype, SslMethod};
use scylla::client::execution_profile::ExecutionProfile;
use scylla::client::session::OpenSsl010Config;
use scylla::client::session_builder::SessionBuilder;
use serde_json::json;
use sparkify_tests::records::{play, with};
use sparkify_tests::{Cassandra, Model, Pipeline, Program, Store, block_on, eventually};
use xtask::ports;
use xtask::scratch::Scratch;
use xtask::servers::{Options, cassandra};

use super::certificates::Certificates;
use super::{PASSWORD, WRONG_PASSWORD, assert_refused, assert_runs_discreetly, finish, send_sample};
use crate::proxy::Proxy;

const ENCRYPTION: &str = "{enabled: true, optional: false, require_client_auth: true, keystore: server.pem, \
    truststore: ca.crt, ssl_context_factory: {class_name: org.apache.cassandra.security.PEMBasedSslContextFactory}}";

/// The superuser that a new node makes for itself, shortly after it starts.
fn administrator(node: SocketAddr, keys: &Certificates, namespace: &str) -> Cassandra {
    let mut tls = SslConnector::builder(SslMethod::tls_client()).unwrap();
    tls.set_ca_file(keys.path("ca.crt")).unwrap();
    tls.set_certificate_chain_file(keys.path("loader.crt")).unwrap();
    tls.set_private_key_file(keys.path("loader.key"), SslFiletype::PEM).unwrap();
    let builder = SessionBuilder::new().known_node_addr(node).user("cassandra", "cassandra");
    let builder = builder.tls_context(Some(OpenSsl010Config::new(tls))).fetch_schema_metadata(false);
    // A DROP waits for every table to be flushed.
    let patient = ExecutionProfile::builder().request_timeout(Some(Duration::from_secs(90))).build();
    let builder = builder.default_execution_profile_handle(patient.into_handle());
    Cassandra::on(eventually("the superuser", || block_on(builder.build()).map_err(Box::new)), namespace)
}

#[test]
fn a_role_that_cannot_create_signs_in_over_tls_and_is_told_why_not() {
    let (keys, scratch) = (Certificates::new(), Scratch::new().unwrap());
    let flags = ["auth_bcrypt_gensalt_log2_rounds=4", "unsafesystem=true"].map(|it| format!("-Dcassandra.{it}"));
    let options = Options { files: keys.files(), flags: flags.to_vec(), ..Options::default() }
        .set("client_encryption_options", ENCRYPTION)
        .set("authenticator", "PasswordAuthenticator")
        .set("authorizer", "CassandraAuthorizer")
        .set("permissions_validity", "0ms");
    let node = cassandra::cluster(scratch.path(), 1, ports::free().unwrap(), &options).unwrap().remove(0);
    node.start().unwrap();
    let pipeline = Pipeline::new();
    let mut model = send_sample(&pipeline);
    let administrator = administrator(node.address(), &keys, &pipeline.namespace);
    administrator.execute(&format!("CREATE ROLE loader WITH LOGIN = true AND PASSWORD = '{PASSWORD}'"));

    let sign_in = |consumer: Program| -> Program {
        let settings = [
            ("SPARKIFY_CASSANDRA", &*node.address().to_string()),
            ("SPARKIFY_CASSANDRA_USER", "loader"),
            ("SPARKIFY_CASSANDRA_PASSWORD", PASSWORD),
            ("SPARKIFY_CASSANDRA_CA", "ca.crt"),
            ("SPARKIFY_CASSANDRA_CERT", "loader.pem"),
        ];
        let consumer = consumer.current_dir(keys.path(""));
        settings.into_iter().fold(consumer, |consumer, (name, value)| consumer.env(name, value))
    };
    let consumer = || sign_in(pipeline.consumer(&["--sink", "cassandra"]));
    assert_refused(consumer(), "consumer schema cassandra");

    let run_script = |flags: &[&str]| {
        let script = pipeline.consumer(&["schema", "cassandra"]).args(flags).succeed().stdout;
        script.split(";\n").filter(|cql| !cql.trim().is_empty()).for_each(|cql| administrator.execute(cql));
    };
    let grant = || {
        administrator.execute("GRANT SELECT ON KEYSPACE {ns} TO loader");
        administrator.execute("GRANT MODIFY ON KEYSPACE {ns} TO loader");
    };
    let assert_catches_up = |model: &Model| {
        finish(consumer().arg("--until-caught-up")).expect_status(0);
        for &table in Store::Cassandra.tables() {
            let found = administrator.query(&format!("SELECT {} FROM {{ns}}.{}", table.columns(), table.name()));
            let rows = model.rows(table);
            assert!(found.len() == rows.len() && rows.iter().all(|row| found.contains(row)), "{table:?} differs");
        }
    };
    run_script(&["--cassandra-replication", "1"]);
    grant();
    assert_catches_up(&model);

    // The same role takes over tables of the last release, and fills those that the script adds.
    administrator.execute("DROP KEYSPACE {ns}");
    let corrected = [with(play(77, 1, 0), json!({"song": "Replaced"})), play(77, 1, 0)];
    pipeline.send_events(&corrected);
    model.add_events(&corrected);
    let released = sign_in(pipeline.released_consumer(&["--until-caught-up", "--sink", "cassandra"]));
    finish(released.env("SPARKIFY_CASSANDRA_USER", "cassandra").env("SPARKIFY_CASSANDRA_PASSWORD", "cassandra"))
        .expect_status(0);
    grant();
    assert_refused(consumer(), "consumer schema cassandra --upgrade");
    run_script(&["--upgrade"]);
    assert_catches_up(&model);
    assert_runs_discreetly(consumer);

    let from_files = consumer().env_remove("SPARKIFY_CASSANDRA_PASSWORD").env("SSL_CERT_FILE", "ca.crt");
    let from_files =
        from_files.arg("--cassandra-password-file").arg(pipeline.write("password", format!("{PASSWORD}\n")));
    let identity = ["--cassandra-ca", "system", "--cassandra-cert", "loader.crt", "--cassandra-key", "loader.key"];
    finish(from_files.args(identity).arg("verify")).expect_status(0);

    assert_refused(consumer().env("SPARKIFY_CASSANDRA_PASSWORD", WRONG_PASSWORD), "password are incorrect");
    assert_refused(consumer().env_remove("SPARKIFY_CASSANDRA_USER"), "Authentication is required");
    assert_refused(consumer().args(["--cassandra-ca", "stranger.crt"]), "certificate verify failed");
    assert_refused(consumer().args(["--cassandra-ca", "system"]), "certificate verify failed");
    assert_refused(consumer().args(["--cassandra-cert", "stranger.pem"]), "certificate");
    assert_refused(consumer().env_remove("SPARKIFY_CASSANDRA_CERT"), "certificate");
    let other_address = Proxy::on(Ipv4Addr::new(127, 0, 0, 2), node.address());
    assert_refused(consumer().args(["--cassandra", &other_address.address.to_string()]), "certificate verify failed");
}
