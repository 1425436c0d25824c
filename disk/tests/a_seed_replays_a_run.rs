//! Scheduling, completions, random numbers and crashes all follow the seed.

mod common;

use std::collections::BTreeSet;
use std::sync::mpsc::channel;
use std::time::Duration;

use common::{contents, new_file, write};
use stowlog_disk::{Notifier, Simulation, Step};

/// Three workers write until the power fails. Returns what they saw, and what the disk kept.
fn run(seed: u64) -> String {
    let machine = Simulation::new(seed);
    let (disk, runtime) = (machine.disk(), machine.runtime());
    let file = new_file(&disk, "file", 16);
    let (log, lines) = channel();
    machine.crash_after(60);
    let workers = [1, 2, 3].map(|id| {
        let (log, file, clock, mut ring) =
            (log.clone(), file.clone(), runtime.clone(), disk.ring(4).unwrap());
        let step = move || {
            while ring.room() > 0 {
                let block = clock.random() % 16;
                ring.push(block, write(&file, block, id, false));
            }
            clock.yield_point();
            let done = ring.wait().unwrap();
            log.send((id, done.token, clock.unix_ms())).unwrap();
            if done.result.is_ok() { Step::Sleep(Duration::from_millis(done.token % 3)) } else { Step::Done }
        };
        runtime.spawn("writer", &Notifier::default(), step).unwrap()
    });
    workers.into_iter().for_each(|worker| worker.join());
    machine.restart();
    format!("{:?} {:?}", Vec::from_iter(lines.try_iter()), contents(&machine.disk(), "file").unwrap())
}

#[test]
fn the_same_seed_gives_the_same_run_and_another_does_not() {
    let runs: Vec<_> = (0..20).map(run).collect();
    assert_eq!(runs, Vec::from_iter((0..20).map(run)));
    assert_eq!(BTreeSet::from_iter(runs).len(), 20);
}

#[test]
fn a_ring_completes_in_every_order() {
    let order = |seed| {
        let disk = Simulation::new(seed).disk();
        let (file, mut ring) = (new_file(&disk, "file", 3), disk.ring(3).unwrap());
        (0..3).for_each(|block| ring.push(block, write(&file, block, 1, true)));
        [(); 3].map(|()| ring.wait().unwrap().token)
    };
    assert_eq!(BTreeSet::from_iter((0..100).map(order)).len(), 6);
}
