//! While consumers come and go, each message is acknowledged once, each group in order, and none is left
//! waiting while a consumer that selects it is ready.

use std::io::ErrorKind;
use std::net::TcpStream;
use std::sync::Mutex;
use std::thread;
use std::time::{Duration, Instant};

use stowlog_broker::client::{Client, ClientError, Login};
use stowlog_broker::{Config, Server};

const MESSAGES: usize = 6000;
const GROUPS: usize = 12;
const KINDS: usize = 3;
const PATIENCE: Duration = Duration::from_secs(120);

struct Run {
    address: String,
    done: Mutex<Vec<usize>>,
    started: Instant,
}

impl Run {
    fn is_over(&self) -> bool {
        assert!(self.started.elapsed() < PATIENCE, "messages are left waiting");
        self.done.lock().unwrap().len() >= MESSAGES
    }

    /// Works through up to `count` messages on one connection, and leaves the rest of what it was sent.
    fn consume(&self, count: usize, prefetch: usize, options: &[(&str, &str)]) {
        let socket = TcpStream::connect(&self.address).unwrap();
        let mut client = Client::over(socket.try_clone().unwrap(), &self.address, &Login::default()).unwrap();
        let (prefetch, mut left) = (prefetch.to_string(), count);
        let usual = [("id", "1"), ("ack", "client-individual"), ("activemq.prefetchSize", &prefetch)];
        client.write("SUBSCRIBE", &[options, &usual, &[("destination", "jobs")]].concat(), b"");
        socket.set_read_timeout(Some(Duration::from_millis(20))).unwrap();
        while left > 0 && !self.is_over() {
            let job = match client.read(|frame| Some((frame.header("ack")?.to_owned(), frame.body.to_vec())))
            {
                Err(ClientError::Io(error)) if error.kind() == ErrorKind::WouldBlock => continue,
                job => job.unwrap(),
            };
            let Some((ack, body)) = job else { break };
            self.done.lock().unwrap().push(String::from_utf8(body).unwrap().parse().unwrap());
            client.write("ACK", &[("id", &ack)], b"");
            left -= 1;
        }
        socket.set_read_timeout(None).unwrap();
        client.disconnect().unwrap();
    }

    /// With `ends_groups`, a group ends now and then, and may go on with another consumer.
    fn produce(&self, ends_groups: bool) {
        let (mut producer, mut random) =
            (Client::connect(&self.address, &Login::default()).unwrap(), fastrand::Rng::with_seed(0));
        for number in 0..MESSAGES {
            let (group, kind) = ((number % GROUPS).to_string(), (number % KINDS).to_string());
            let sequence = if ends_groups && random.usize(..10) == 0 { "-1" } else { "1" };
            let headers = [
                ("destination", "jobs"),
                ("JMSXGroupID", &group),
                ("JMSXGroupSeq", sequence),
                ("kind", &kind),
            ];
            producer.write("SEND", &headers, number.to_string().as_bytes());
            if random.usize(..200) == 0 {
                producer.flush().unwrap();
                thread::sleep(Duration::from_millis(random.u64(..20)));
            }
        }
        producer.disconnect().unwrap();
    }
}

/// Returns the messages in the order that they were done, having checked that each was done once.
fn run(
    ends_groups: bool,
    consumers: usize,
    consume: impl Fn(&Run, usize, &mut fastrand::Rng) + Sync,
) -> Vec<usize> {
    let directory = tempfile::tempdir().unwrap();
    let (data, stomp, http) = (directory.path().join("data"), "127.0.0.1:0".into(), "off".into());
    let server = Server::open(Config { data, stomp, http, ..Config::default() }).unwrap();
    let run = Run { address: server.address().to_string(), done: Mutex::default(), started: Instant::now() };
    let (stop, stopped) = tokio::sync::oneshot::channel::<()>();
    let serving = thread::spawn(|| server.run_until(stopped));
    thread::scope(|scope| {
        for consumer in 0..consumers {
            let (run, consume, mut random) = (&run, &consume, fastrand::Rng::with_seed(consumer as u64));
            scope.spawn(move || {
                while !run.is_over() {
                    consume(run, consumer, &mut random);
                    thread::sleep(Duration::from_millis(5));
                }
            });
        }
        run.produce(ends_groups);
    });
    drop(stop);
    serving.join().unwrap().unwrap();
    let done = run.done.into_inner().unwrap();
    let mut sorted = done.clone();
    sorted.sort();
    assert!(sorted.into_iter().eq(0..MESSAGES));
    done
}

fn assert_in_order(done: &[usize], classes: usize) {
    for class in 0..classes {
        let order = done.iter().copied().filter(|number| number % classes == class);
        assert!(order.eq((class..MESSAGES).step_by(classes)), "{class} of {classes}");
    }
}

/// Each way of subscribing takes another path through the dispatcher.
fn come_and_go(run: &Run, consumer: usize, random: &mut fastrand::Rng) {
    let selector = format!("kind = {}", consumer % KINDS);
    let ways = [
        ("stowlog.until-empty", "true"),
        ("destination", "jobs,elsewhere"),
        ("activemq.priority", "1"),
        ("selector", &selector),
    ];
    let way = ways.get(random.usize(..2 * ways.len()));
    run.consume(random.usize(1..300), random.usize(1..50), way.copied().as_slice());
}

#[test]
fn each_group_is_done_in_order() {
    assert_in_order(&run(false, 5, come_and_go), GROUPS);
}

#[test]
fn groups_that_end_and_exclusive_consumers_leave_nothing_behind() {
    run(true, 5, |run, consumer, random| match random.usize(..8) {
        0 => run.consume(random.usize(1..100), 10, &[("activemq.exclusive", "true")]),
        _ => come_and_go(run, consumer, random),
    });
}

#[test]
fn consumers_that_stay_get_all_that_they_select_in_order() {
    let stay = |run: &Run, consumer: usize, _: &mut fastrand::Rng| {
        run.consume(usize::MAX, [1, 7, 1000][consumer], &[("selector", &format!("kind = {consumer}"))]);
    };
    assert_in_order(&run(true, KINDS, stay), KINDS);
}
