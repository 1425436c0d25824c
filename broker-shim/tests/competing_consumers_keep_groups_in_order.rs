//! While consumers come and go, each message is acknowledged once, and each group in order.

use std::sync::Mutex;
use std::thread;
use std::time::Duration;

use stowlog_broker::client::{Client, Login};
use stowlog_broker::{Config, Server};

const MESSAGES: usize = 6000;
const GROUPS: usize = 12;

/// Works through a few messages on each of many connections, and leaves the rest of what it was dealt.
fn consume(address: &str, seed: u64, done: &Mutex<Vec<usize>>) {
    let mut random = fastrand::Rng::with_seed(seed);
    while done.lock().unwrap().len() < MESSAGES {
        let mut client = Client::connect(address, &Login::default()).unwrap();
        let prefetch = random.usize(1..50).to_string();
        let options = [("activemq.prefetchSize", prefetch.as_str()), ("stowlog.until-empty", "true")];
        let subscription = [("id", "1"), ("destination", "jobs"), ("ack", "client-individual")];
        client.write("SUBSCRIBE", &[&subscription[..], &options].concat(), b"");
        for _ in 0..random.usize(1..300) {
            let job = client.read(|frame| Some((frame.header("ack")?.to_owned(), frame.body.to_vec())));
            let Some((ack, body)) = job.unwrap() else { break };
            done.lock().unwrap().push(String::from_utf8(body).unwrap().parse().unwrap());
            client.write("ACK", &[("id", &ack)], b"");
        }
        client.disconnect().unwrap();
        thread::sleep(Duration::from_millis(5));
    }
}

#[test]
fn each_message_is_done_once_and_each_group_in_order() {
    let directory = tempfile::tempdir().unwrap();
    let (data, stomp, http) = (directory.path().join("data"), "127.0.0.1:0".into(), "off".into());
    let server = Server::open(Config { data, stomp, http, ..Config::default() }).unwrap();
    let (address, done) = (&server.address().to_string(), &Mutex::new(Vec::new()));
    let (stop, stopped) = tokio::sync::oneshot::channel::<()>();
    let serving = thread::spawn(|| server.run_until(stopped));

    let mut producer = Client::connect(address, &Login::default()).unwrap();
    for number in 0..MESSAGES {
        let group = (number % GROUPS).to_string();
        producer.write(
            "SEND",
            &[("destination", "jobs"), ("JMSXGroupID", &group)],
            number.to_string().as_bytes(),
        );
    }
    producer.disconnect().unwrap();
    thread::scope(|scope| (0..4).for_each(|seed| drop(scope.spawn(move || consume(address, seed, done)))));
    drop(stop);
    serving.join().unwrap().unwrap();

    let done = done.lock().unwrap();
    for group in 0..GROUPS {
        let order = done.iter().copied().filter(|number| number % GROUPS == group);
        assert!(order.eq((group..MESSAGES).step_by(GROUPS)), "group {group}");
    }
}
