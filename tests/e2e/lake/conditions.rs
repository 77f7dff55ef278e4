//! S3 servers whose conditional puts cannot be trusted.

use sparkify_tests::{Finished, Pipeline, Relay};

use super::{consumer, on_s3};

/// Runs a consumer whose server gives the answer `new` in place of `old`.
fn through_relay(pipeline: &Pipeline, old: &'static str, new: &'static str) -> Finished {
    let (_, url) = pipeline.lake().environment.iter().find(|(name, _)| *name == "AWS_ENDPOINT_URL").unwrap();
    let relay = Relay::http(url.replace("http://", "").parse().unwrap(), old, new);
    consumer(pipeline, &["--until-caught-up"]).env("AWS_ENDPOINT_URL", format!("http://{}", relay.address)).finish()
}

#[test]
fn a_server_that_ignores_the_condition_is_refused_and_keeps_no_file() {
    let pipeline = on_s3();
    through_relay(&pipeline, "HTTP/1.1 412 Precondition Failed", "HTTP/1.1 200 OK\r\nETag: \"1\"")
        .expect_status(1)
        .expect_stderr("ignores If-None-Match");
    assert!(pipeline.lake().files("").is_empty());
}
