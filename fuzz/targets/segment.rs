//! Recovery of a damaged journal either refuses, or gives a prefix of what was written.
#![no_main]

use std::sync::LazyLock;

use stowlog_disk::Simulation;
use stowlog_fuzz::Edit;
use stowlog_journal::{Config, DIRECTORY, Journal, Result};

const RECORDS: u8 = 24;

fn value(number: u8) -> Vec<u8> {
    vec![number; usize::from(number % 5) * usize::from(number) * 60]
}

fn open(machine: &Simulation, replay: impl FnMut(&[u8], &[u8])) -> Result<Journal> {
    let config = Config { segment_bytes: 48 << 10, slab_bytes: 16 << 10, ..Config::default() };
    Journal::open(machine.disk(), machine.runtime(), config, replay)
}

static WRITTEN: LazyLock<Simulation> = LazyLock::new(|| {
    let machine = Simulation::new(1);
    let journal = open(&machine, |_, _| {}).unwrap();
    for first in (0..RECORDS).step_by(2) {
        journal
            .append(&[(&[first], &value(first)), (&[first + 1], &value(first + 1))])
            .unwrap()
            .wait()
            .unwrap();
    }
    journal.close().unwrap();
    machine
});

libfuzzer_sys::fuzz_target!(|edits: Vec<Edit>| {
    let machine = WRITTEN.fork(0);
    let (forged, mut count) = (stowlog_fuzz::apply(&machine.disk(), &[DIRECTORY], &edits), 0usize);
    let opened = open(&machine, |key, found| {
        assert!(forged || (key == [count as u8] && found == value(count as u8)));
        count += 1;
    });
    let Ok(journal) = opened else { return };
    assert!(forged || count % 2 == 0, "a batch was split");
    if journal.append(&[(b"new", b"record")]).and_then(|commit| commit.wait()).is_ok() && !forged {
        drop(journal);
        let mut again = 0;
        open(&machine, |_, _| again += 1).unwrap();
        assert_eq!(again, count + 1);
    }
});
