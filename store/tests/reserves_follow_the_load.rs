//! With the default sizes, a small store is small on the disk, grows with its load, and shrinks again.

use std::time::Duration;

use stowlog::{Error, Options, Queue, Store};
use stowlog_disk::Simulation;

const MIB: u64 = 1 << 20;

fn open(machine: &Simulation, options: &Options) -> (Store, Queue) {
    let store = options.open_on(machine.disk(), machine.runtime()).unwrap();
    let queue = store.queue("jobs").unwrap();
    (store, queue)
}

fn at_rest(machine: &Simulation) -> u64 {
    machine.advance(Duration::from_secs(30));
    machine.disk().used_bytes().unwrap()
}

/// Sends until `most` are confirmed or the disk is full, with the background work keeping up.
fn fill(machine: &Simulation, queue: &Queue, most: u64, bytes: usize) -> u64 {
    let send = |_: &u64| match queue.send(vec![7; bytes]).wait() {
        Ok(_) => {
            machine.run(20);
            true
        }
        Err(Error::DiskFull) => false,
        Err(error) => panic!("{error}"),
    };
    (0..most).take_while(send).count() as u64
}

fn drain(queue: &Queue, count: u64) {
    let mut consumer = queue.consumer();
    (0..count).for_each(|_| consumer.recv().unwrap().ack().wait().unwrap());
}

#[test]
fn three_messages_take_at_most_four_mebibytes_before_and_after_a_burst() {
    let machine = Simulation::new(1);
    let (store, queue) = open(&machine, &Options::new());
    fill(&machine, &store.queue("kept").unwrap(), 3, 100);
    assert!(machine.disk().used_bytes().unwrap() <= 4 * MIB && at_rest(&machine) <= 4 * MIB);

    fill(&machine, &queue, 600, 100_000);
    assert!(store.stats().spare_bytes >= 32 * MIB, "{:?}", store.stats());
    assert!(at_rest(&machine) < 2 * 60_000_000, "{:?}", store.stats());
    drain(&queue, 600);
    assert!(at_rest(&machine) <= 4 * MIB, "{:?}", store.stats());

    let checkpoints = store.stats().checkpoints;
    machine.advance(Duration::from_secs(60));
    assert_eq!(store.stats().checkpoints, checkpoints);
    assert_eq!(store.queue("kept").unwrap().browse().count(), 3);
}

#[test]
fn most_of_a_cap_holds_bodies_of_any_size() {
    for (cap, bytes) in [(32 * MIB, 64 << 10), (64 * MIB, 300_000), (200 * MIB, 1 << 20)] {
        let machine = Simulation::new(1);
        let (store, queue) = open(&machine, &Options::new().max_disk(cap));
        let held = fill(&machine, &queue, u64::MAX, bytes) * bytes as u64;
        assert!(held >= cap / 4 * 3, "{held} of {cap} in messages of {bytes}: {:?}", store.stats());
    }
}

#[test]
fn most_of_a_cap_holds_small_bodies() {
    let (machine, cap) = (Simulation::new(1), 200 * MIB);
    let (_store, queue) = open(&machine, &Options::new().max_disk(cap));
    let send = |_: &u64| {
        machine.run(20);
        queue.send_batch([&[7u8; 100][..]; 1000]).wait().is_ok()
    };
    let held = (0..).take_while(send).count() as u64 * 100_000;
    assert!(held >= cap / 4 * 3, "{held} of {cap}");
}

#[test]
fn a_disk_that_fills_at_any_stage_of_growing_is_drained_without_more_room() {
    for (seed, before) in [1, 6, 12, 30, 90, 200].into_iter().enumerate() {
        let (machine, options) = (Simulation::new(seed as u64), Options::new());
        let (store, queue) = open(&machine, &options);
        let mut count = fill(&machine, &queue, before, 50_000);
        // Another program takes every block, and each that the store frees.
        machine.set_capacity(0);
        count += fill(&machine, &queue, u64::MAX, 50_000);
        machine.crash();
        drop((store, queue));
        machine.restart();

        let (store, queue) = open(&machine, &options);
        drain(&queue, count / 2);
        machine.advance(Duration::from_secs(30));
        drain(&queue, count - count / 2);
        store.compact().wait().unwrap();
        machine.set_capacity(u64::MAX);
        assert!(at_rest(&machine) <= 4 * MIB, "after {before}: {:?}", store.stats());
        assert_eq!(fill(&machine, &queue, 1, 50_000), 1);
    }
}
