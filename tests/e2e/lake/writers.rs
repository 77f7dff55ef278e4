//! One writer at a time, whatever the others and the network do.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex, mpsc};
use std::thread;
use std::time::Duration;

use serde_json::json;
use sparkify_tests::records::{play, with};
use sparkify_tests::{Model, Pipeline, Program, Running, Store, wait_until};

use super::{BRIEF_SESSION, catch_up, consumer, on_disk, on_s3};

const DEADLINE: Duration = Duration::from_secs(90);

/// A put that the relay took off its connection, which it then closed.
struct Captured {
    server: String,
    request: Vec<u8>,
}

impl Captured {
    /// Returns the status of the answer.
    fn deliver(&self) -> String {
        let (mut server, mut line) = (TcpStream::connect(&self.server).unwrap(), [0; "HTTP/1.1 200".len()]);
        server.write_all(&self.request).and_then(|()| server.read_exact(&mut line)).unwrap();
        String::from_utf8_lossy(&line[line.len() - 3..]).into()
    }
}

fn is_whole(request: &[u8]) -> bool {
    String::from_utf8_lossy(request).split_once("\r\n\r\n").is_some_and(|(head, body)| {
        head.to_lowercase().lines().any(|line| line == format!("content-length: {}", body.len()))
    })
}

/// A consumer that reaches S3 through a relay. Its first commit of rows to `songplays` goes to `handle` and gets no answer.
fn with_relay(pipeline: &Pipeline, handle: impl FnOnce(Captured) + Send + 'static) -> Program {
    let (_, url) = pipeline.lake().environment.iter().find(|(name, _)| *name == "AWS_ENDPOINT_URL").unwrap();
    let (server, listener) = (url.replace("http://", ""), TcpListener::bind("127.0.0.1:0").unwrap());
    let program = consumer(pipeline, &[]).env("AWS_ENDPOINT_URL", format!("http://{}", listener.local_addr().unwrap()));
    let handle = Arc::new(Mutex::new(Some(handle)));
    let relay = move |mut client: TcpStream| -> io::Result<()> {
        let mut upstream = TcpStream::connect(&server)?;
        let (mut answers, mut back) = (upstream.try_clone()?, client.try_clone()?);
        thread::spawn(move || io::copy(&mut answers, &mut back));
        let mut buffer = vec![0; 1 << 16];
        while let count @ 1.. = client.read(&mut buffer)? {
            let mut request = buffer[..count].to_vec();
            let line = String::from_utf8_lossy(&request).lines().next().unwrap_or_default().to_owned();
            let is_commit =
                line.starts_with("PUT ") && line.contains("/songplays/_delta_log/") && line.contains(".json");
            while is_commit && !is_whole(&request) {
                let count = client.read(&mut buffer)?;
                request.extend(&buffer[..count]);
            }
            let is_wanted = is_commit && String::from_utf8_lossy(&request).contains(r#"{"add":"#);
            if let Some(handle) = { handle.lock().unwrap().take_if(|_| is_wanted) } {
                handle(Captured { server: server.clone(), request });
                return client.shutdown(Shutdown::Both);
            }
            upstream.write_all(&request)?;
        }
        upstream.shutdown(Shutdown::Both)
    };
    thread::spawn(move || {
        for (client, relay) in listener.incoming().flatten().zip(std::iter::repeat(relay)) {
            thread::spawn(move || relay(client));
        }
    });
    program
}

/// The correction is taken back, so the next writer has no row to change, and only its position takes the version.
#[test]
fn a_commit_that_arrives_after_another_writer_took_over_is_refused() {
    let pipeline = on_s3();
    let plays = [play(1, 1, 0)];
    pipeline.send_events(&plays);
    catch_up(&pipeline);

    let correction = [with(play(1, 1, 0), json!({"level": "paid"}))];
    pipeline.send_events(&correction);
    let ((capture, captured), (_keep_waiting, waiting)) = (mpsc::channel(), mpsc::channel::<()>());
    let hold = move |put| _ = (capture.send(put), waiting.recv());
    let stuck = with_relay(&pipeline, hold).args(BRIEF_SESSION).spawn();
    let put = captured.recv_timeout(DEADLINE).unwrap();
    drop(stuck);
    pipeline.send_events(&plays);
    catch_up(&pipeline);

    assert_eq!(put.deliver(), "412");
    pipeline.assert_store_matches(Store::Lake, &Model::new(&[plays.clone(), correction, plays].concat(), &[]));
    consumer(&pipeline, &["verify"]).succeed();
}

#[test]
fn a_commit_whose_answer_is_lost_takes_effect_once() {
    let pipeline = on_s3();
    let plays = [play(1, 1, 0), play(2, 1, 0)];
    pipeline.send_events(&plays);
    let (report, status) = mpsc::channel();
    with_relay(&pipeline, move |put| _ = report.send(put.deliver())).arg("--until-caught-up").succeed();

    assert_eq!(status.try_recv().unwrap(), "200");
    pipeline.assert_store_matches(Store::Lake, &Model::new(&plays, &[]));
    consumer(&pipeline, &["verify"]).succeed();
}

#[test]
fn one_member_writes_every_partition_and_another_takes_over() {
    let pipeline = on_disk();
    let mut members = [(); 2].map(|()| consumer(&pipeline, &[]).spawn());
    let partitions = |member: &mut Running| member.metric("sparkify_assigned_partitions", &[]).unwrap();
    members.iter_mut().for_each(Running::wait_until_ready);
    let kafka = pipeline.kafka();
    let all = ["events", "songs"].map(|topic| kafka.replicas(&pipeline.name(topic)).len()).iter().sum::<usize>() as f64;
    wait_until("a writer and a standby", || {
        let shares = members.each_mut().map(partitions);
        kafka.members(&pipeline.name("lake")) == Some(2) && (shares == [all, 0.0] || shares == [0.0, all])
    });
    let plays: Vec<_> = (1..=40).map(|user| play(user, 1, 0)).collect();
    pipeline.send_events(&plays[..20]);
    pipeline.wait_for_store(Store::Lake, &Model::new(&plays[..20], &[]));

    let [mut writer, mut standby] = members;
    if partitions(&mut writer) == 0.0 {
        std::mem::swap(&mut writer, &mut standby);
    }
    assert_eq!(standby.metric("sparkify_records_total", &[]), Some(0.0));
    writer.stop();
    pipeline.send_events(&plays[20..]);
    pipeline.wait_for_store(Store::Lake, &Model::new(&plays, &[]));
    standby.stop();
    assert_eq!(kafka.committed(&pipeline.name("lake"), &pipeline.name("events")), kafka.ends(&pipeline.name("events")));
}
