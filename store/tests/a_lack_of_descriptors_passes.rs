//! A program that takes every file descriptor for a while does not stop its store.
#![cfg(unix)]

use std::fs::File;
use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, iter, thread};

use stowlog::{Error, Options};

/// Set, to the number of descriptors to leave free, in the copy of this program that runs under a low limit.
const FREE: &str = "STOWLOG_TEST_FREE_DESCRIPTORS";

#[test]
fn with_any_number_of_them_free() {
    if let Ok(free) = env::var(FREE) {
        return send_while_short(free.parse().unwrap());
    }
    let limited = |free: usize| {
        let mut shell = Command::new("sh");
        shell.args(["-c", r#"ulimit -n 128 && exec "$0" --nocapture"#]).arg(env::current_exe().unwrap());
        (free, shell.env(FREE, free.to_string()).spawn().unwrap())
    };
    let copies = [0, 1, 2, 4, 6, 7].map(limited).map(|(free, mut copy)| (free, copy.wait().unwrap()));
    assert!(copies.iter().all(|(_, status)| status.success()), "{copies:?}");
}

fn send_while_short(free: usize) {
    let directory = tempfile::tempdir().unwrap();
    let store = Options::new().memory(4 << 20).max_disk(32 << 20).open(&directory).unwrap();
    let (queue, body) = (store.queue("jobs").unwrap(), vec![7; 20_000]);
    queue.send(body.clone()).wait().unwrap();
    let mut taken: Vec<_> = iter::from_fn(|| File::open("/dev/null").ok()).collect();
    taken.truncate(taken.len() - free);
    let mut confirmed = 0;
    for _ in 0..600 {
        match queue.send(body.clone()).wait() {
            Ok(_) => confirmed += 1,
            Err(Error::Io(_)) => {}
            Err(error) => panic!("{error}"),
        }
    }
    assert!(confirmed > 300, "only {confirmed} sends were confirmed");

    drop(taken);
    let started = Instant::now();
    while let Err(error) = queue.send(body.clone()).wait() {
        assert!(matches!(error, Error::Io(_)) && started.elapsed() < Duration::from_secs(20), "{error}");
        thread::sleep(Duration::from_millis(10));
    }
    assert_eq!(
        queue.browse().filter(|stored| stored.as_ref().unwrap().body()[..] == body).count(),
        confirmed + 2
    );
    store.close().unwrap();
}
