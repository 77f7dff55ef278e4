//! A broker with one listener for SCRAM over TLS and one for client certificates.

use sparkify_tests::records::{lines, play};
use sparkify_tests::{Model, Pipeline, Program, Servers, Store, wait_until};
use xtask::command::capture;
use xtask::ports;
use xtask::scratch::Scratch;
use xtask::servers::{Options, kafka};

use super::certificates::Certificates;
use super::{PASSWORD, WRONG_PASSWORD, assert_refused, assert_runs_discreetly, finish};

fn broker_options(keys: &Certificates, certificate_port: u16) -> Options {
    let user = |mechanism| ["--add-scram".into(), format!("{mechanism}=[name=loader,password={PASSWORD}]")];
    let listener = format!("{{standard}},CERTIFIED://127.0.0.1:{certificate_port}");
    let login = "org.apache.kafka.common.security.scram.ScramLoginModule required;";
    Options {
        files: keys.files(),
        bootstrap: ["SCRAM-SHA-256", "SCRAM-SHA-512"].map(user).concat(),
        ..Options::default()
    }
    .set("listeners", &listener)
    .set("advertised.listeners", &listener)
    .set("listener.security.protocol.map", "CLIENT:SASL_SSL,CERTIFIED:SSL,INTERNAL:PLAINTEXT,CONTROLLER:PLAINTEXT")
    .set("listener.name.client.sasl.enabled.mechanisms", "SCRAM-SHA-256,SCRAM-SHA-512")
    .set("listener.name.client.scram-sha-256.sasl.jaas.config", login)
    .set("listener.name.client.scram-sha-512.sasl.jaas.config", login)
    .set("listener.name.certified.ssl.client.auth", "required")
    .set("authorizer.class.name", "org.apache.kafka.metadata.authorizer.StandardAuthorizer")
    .set("allow.everyone.if.no.acl.found", "true")
    .set("ssl.keystore.type", "PEM")
    .set("ssl.keystore.location", "server.pem")
    .set("ssl.truststore.type", "PEM")
    .set("ssl.truststore.location", "ca.crt")
}

fn set(program: Program, settings: &[impl AsRef<str>]) -> Program {
    program.args(settings.iter().flat_map(|setting| ["-X", setting.as_ref()]))
}

#[test]
fn both_binaries_sign_in_by_password_or_certificate_and_are_told_why_not() {
    let (keys, scratch) = (Certificates::new(), Scratch::new().unwrap());
    let [password_port, certificate_port] = [(); 2].map(|()| ports::free().unwrap());
    let broker = kafka::cluster(scratch.path(), &[password_port], &broker_options(&keys, certificate_port)).unwrap();
    broker[0].start().unwrap();
    let pipeline = Pipeline::on(Servers { kafka: broker[0].address().to_string(), ..Servers::shared() });
    let plays = [play(1, 1, 0), play(2, 2, 0)];
    let producer =
        |index: usize| pipeline.producer(&["--replay"]).arg(pipeline.write("log.json", lines(&plays[index..=index])));
    let consumer = || pipeline.consumer(&["--sink", "postgres"]);
    let file = |setting: &str, name: &str| format!("{setting}={}", keys.path(name).display());
    let authority = file("ssl.ca.location", "ca.crt");

    // The password comes from the environment, and joins the settings on the command line.
    let by_password = |program: Program, password: &str| {
        set(program, &["security.protocol=SASL_SSL", "sasl.mechanism=SCRAM-SHA-512", "sasl.username=loader"])
            .env("SPARKIFY_KAFKA_SETTINGS", format!("sasl.password={password}"))
    };
    let trusting = |program| set(by_password(program, PASSWORD), &[&authority]);
    finish(trusting(producer(0))).expect_status(0);
    finish(producer(0).env("SPARKIFY_KAFKA_SETTINGS", format!("sasl.password={PASSWORD}")).arg("--help"));
    assert_runs_discreetly(|| set(trusting(consumer()), &["debug=security,conf"]));

    let by_certificate = |program: Program, name: Option<&str>| {
        let program = program.args(["--kafka", &format!("127.0.0.1:{certificate_port}")]);
        let identity = name.into_iter().flat_map(|name| {
            [file("ssl.certificate.location", &format!("{name}.crt")), file("ssl.key.location", &format!("{name}.key"))]
        });
        set(set(program, &["security.protocol=SSL", &authority]), &identity.collect::<Vec<_>>())
    };
    finish(by_certificate(producer(1), Some("loader"))).expect_status(0);
    finish(by_certificate(consumer(), Some("loader")).arg("--until-caught-up")).expect_status(0);
    pipeline.assert_store_matches(Store::Postgres, &Model::new(&plays, &[]));

    // The settings come from a file, and the authority from the system, where SSL_CERT_FILE moves it.
    let settings = format!(
        "security.protocol=SASL_SSL\nsasl.mechanism=SCRAM-SHA-256\nsasl.username=loader\nsasl.password={PASSWORD}\n"
    );
    let from_file = || consumer().arg("--kafka-config").arg(pipeline.write("kafka.conf", &settings));
    finish(from_file().env("SSL_CERT_FILE", keys.path("ca.crt")).arg("verify")).expect_status(0);
    let untrusted = finish(set(from_file(), &["debug=security"])).expect_status(1);
    untrusted.expect_stderr("certificate verify failed").expect_stderr("Setting default CA certificate location");

    for program in [&consumer as &dyn Fn() -> Program, &|| producer(0)] {
        assert_refused(set(by_password(program(), WRONG_PASSWORD), &[&authority]), "invalid credentials");
        let stranger = file("ssl.ca.location", "stranger.crt");
        assert_refused(set(by_password(program(), PASSWORD), &[stranger]), "certificate verify failed");
        let other_name = format!("localhost:{password_port}");
        assert_refused(trusting(program()).args(["--kafka", &other_name]), "certificate verify failed");
        assert_refused(by_certificate(program(), None), "certificate");
        assert_refused(by_certificate(program(), Some("stranger")), "certificate");
    }

    // A producer needs no right to the removals. A consumer without one could keep a forgotten user, so it stops.
    let (internal, removals) = (broker[0].addresses[1].to_string(), pipeline.name("removals"));
    let only_for_others = ["--add", "--allow-principal", "User:other", "--topic", &removals];
    capture(kafka::tool("AclCommand").unwrap().args(["--bootstrap-server", &internal]).args(only_for_others)).unwrap();
    wait_until("the producer's warning", || finish(trusting(producer(0))).expect_status(0).stderr.contains(&removals));
    finish(trusting(consumer())).expect_status(1).expect_stderr(&removals);
}
