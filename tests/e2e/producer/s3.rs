//! Input from the local S3 server.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::Receiver;

use object_store::ObjectStoreExt;
use object_store::aws::AmazonS3Builder;
use sparkify_tests::records::lines;
use sparkify_tests::{Pipeline, Program, Servers, block_on, wait_until};
use xtask::servers::s3::BUCKET;

use super::{Folder, assert_printed, gzip, plays, table, zip};

fn put(key: &str, content: impl Into<Vec<u8>>) {
    let configure = |builder: AmazonS3Builder, (name, value): (&str, String)| {
        builder.with_config(name.to_lowercase().parse().unwrap(), value)
    };
    let store = Servers::shared_s3().into_iter().fold(AmazonS3Builder::new(), configure).with_bucket_name(BUCKET);
    block_on(store.build().unwrap().put(&key.into(), content.into().into())).unwrap();
}

fn dry_run(url: &str) -> Program {
    let program = Program::bare("producer").args(["--dry-run", "--replay", url]);
    Servers::shared_s3().into_iter().fold(program, |program, (name, value)| program.env(name, value))
}

#[test]
fn objects_folders_prefixes_and_globs_are_read() {
    let (pipeline, events) = (Pipeline::new(), plays());
    let top = &pipeline.namespace;
    // Large enough to come in two parts.
    put(&format!("{top}/logs/11/day 1.json"), lines(&events[..1]) + &" ".repeat(9 << 20) + &lines(&events[1..2]));
    put(&format!("{top}/logs/11/day 2.csv.gz"), gzip(table(&events[2..4])));
    put(&format!("{top}/logs/12/all.zip"), zip(&[("a.json", lines(&events[4..]).as_bytes())]));
    put(&format!("{top}/logs/_SUCCESS"), "");
    put(&format!("{top}/logs_json_path.json"), r#"{"jsonpaths": []}"#);
    for (key, expected) in [
        ("logs", &events[..]),
        ("logs/11/", &events[..4]),
        ("logs/11/day 1.json", &events[..2]),
        ("logs/11/day", &events[..4]),
        ("logs/*/*.gz", &events[2..4]),
        ("log?/1[2]", &events[4..]),
    ] {
        assert_printed(&dry_run(&format!("s3://{BUCKET}/{top}/{key}")).succeed(), expected);
    }
    let url = format!("s3a://{BUCKET}/{top}/logs");
    dry_run(&format!("{url}/13")).finish().expect_status(1).expect_stderr("logs/13: matches no file");
    let refused = dry_run(&url).env("AWS_SECRET_ACCESS_KEY", "hunter2").finish().expect_status(1);
    assert!(!refused.expect_stderr("check AWS_ACCESS_KEY_ID").stderr.contains("hunter2"));

    let following = dry_run(&format!("{url}/13/")).arg("--follow").spawn();
    put(&format!("{top}/logs/13/new.json"), lines(&events));
    wait_until("the new object", || following.stdout().lines().count() == events.len());
    assert_printed(&following.stop(), &events);
}

/// A loopback server that stands in for the bucket `public`, whose one object is `log.json`.
struct PublicBucket {
    endpoint: String,
    /// The head of each request, in lower case.
    requests: Receiver<String>,
    /// While this is set, downloads are answered with 503.
    is_overloaded: Arc<AtomicBool>,
}

impl PublicBucket {
    fn start() -> PublicBucket {
        let server = TcpListener::bind("127.0.0.1:0").unwrap();
        let (log, requests) = std::sync::mpsc::channel();
        let is_overloaded = Arc::new(AtomicBool::new(false));
        let endpoint = format!("http://{}", server.local_addr().unwrap());
        let bucket = PublicBucket { endpoint, requests, is_overloaded: is_overloaded.clone() };
        std::thread::spawn(move || {
            for mut connection in server.incoming().flatten() {
                let head =
                    BufReader::new(&connection).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
                let head = head.collect::<Vec<_>>().join("\n").to_lowercase();
                let reply = reply(&head, is_overloaded.load(Relaxed));
                if log.send(head).is_err() || connection.write_all(reply.as_bytes()).is_err() {
                    break;
                }
            }
        });
        bucket
    }
}

fn reply(request: &str, is_overloaded: bool) -> String {
    let (log, is_head) = (lines(&plays()), request.starts_with("head"));
    let range = format!("206 OK\r\nContent-Range: bytes 0-{}/{}", log.len() - 1, log.len());
    let (status, body) = if !request.contains(" /public/log.json ") {
        ("404 No", "")
    } else if is_head {
        ("200 OK", &*log)
    } else if is_overloaded {
        ("503 Busy", "<Error><Code>SlowDown</Code></Error>")
    } else {
        (&*range, &*log)
    };
    let headers = "Last-Modified: Thu, 01 Nov 2018 00:00:00 GMT\r\nETag: \"1\"\r\nConnection: close";
    let sent = if is_head { "" } else { body };
    format!("HTTP/1.1 {status}\r\n{headers}\r\nContent-Length: {}\r\n\r\n{sent}", body.len())
}

#[test]
fn a_followed_object_is_tried_again_after_a_503() {
    let (bucket, folder) = (PublicBucket::start(), Folder::new());
    bucket.is_overloaded.store(true, Relaxed);
    let follow = folder.dry_run(&["s3://public/log.json", "--follow"]);
    let mut running = follow.env("AWS_ENDPOINT_URL", &bucket.endpoint).spawn();
    running.wait_for_log("waiting for s3://public/log.json: S3 answered SlowDown");
    bucket.is_overloaded.store(false, Relaxed);
    wait_until("the object", || running.stdout().lines().count() == plays().len());
    assert_printed(&running.stop(), &plays());
}

#[test]
fn without_credentials_requests_go_unsigned_and_instance_metadata_is_asked_only_on_request() {
    // The bucket's server also stands in for the metadata service.
    let PublicBucket { endpoint, requests, .. } = PublicBucket::start();
    let folder = Folder::new();
    let replay = || {
        let program = folder.dry_run(&["s3://public/log.json"]);
        program.env("AWS_ENDPOINT_URL", &endpoint).env("AWS_METADATA_ENDPOINT", &endpoint)
    };
    assert_printed(&replay().succeed(), &plays());
    assert!(requests.try_iter().all(|head| head.contains("/public/") && !head.contains("authorization")));

    replay().arg("--s3-instance-metadata").finish().expect_status(1);
    assert!(requests.try_iter().any(|head| head.contains("/latest/api/token")));
}
