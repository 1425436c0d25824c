//! Opening, verifying and repairing a mutated store never deliver a wrong byte, and a repair leaves it sound.
#![no_main]

use stowlog::Error;
use stowlog_disk::Simulation;
use stowlog_fuzz::Edit;
use stowlog_fuzz::fixture::{FIXTURE, open, receive_all, repair, verify};

/// A forged lane can claim any length.
const MAX_BROWSED: usize = 200;

fn read(machine: &Simulation, forged: bool) -> stowlog::Result<()> {
    let store = open(machine)?;
    if forged {
        store.queues().iter().for_each(|queue| queue.browse().take(MAX_BROWSED).for_each(drop));
    } else {
        assert!(receive_all(&store)?.contents.iter().all(|(key, body)| FIXTURE.sent[key] == body));
    }
    Ok(())
}

libfuzzer_sys::fuzz_target!(|edits: Vec<Edit>| {
    let machine = FIXTURE.fork(0);
    let forged = stowlog_fuzz::apply(&machine.disk(), &["journal", "index"], &edits);
    let opened = read(&machine.fork(0), forged);
    match repair(&machine) {
        _ if forged => drop(read(&machine, true)),
        Ok(repair) if repair.found.is_sound() => opened.unwrap(),
        Ok(_) => {
            assert_eq!(verify(&machine).damage, []);
            read(&machine, false).unwrap();
        }
        Err(error) => assert!(matches!(error, Error::NotAStore { .. }), "{error}"),
    }
});
