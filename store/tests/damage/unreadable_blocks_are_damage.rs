//! A block that fails with EIO, as rot does on Btrfs and ZFS, costs what a block with wrong bytes costs.

use stowlog::Error;
use stowlog_disk::{BLOCK_BYTES, Simulation};

use crate::fixture::*;

/// Whether the store opens, and if so how many messages are intact and how many are reported as damaged.
fn outcome(machine: &Simulation) -> Option<(usize, usize)> {
    match open(machine) {
        Ok(store) => receive_all(&store).ok().map(|found| (found.contents.len(), found.damaged.len())),
        Err(Error::Corrupt(_)) => None,
        Err(error) => panic!("{error}"),
    }
}

#[test]
fn one_copy_of_the_head_or_of_a_root_costs_nothing() {
    for (name, block) in [(HEAD, 0), (HEAD, 1), (INDEX, 0), (INDEX, 1), (INDEX, 2), (INDEX, 3)] {
        let machine = FIXTURE.fork(0);
        machine.make_unreadable(name, block * BLOCK_BYTES as u64);
        assert_eq!(outcome(&machine), Some((FIXTURE.live.len(), 0)), "block {block} of {name}");
        assert!(verify(&machine).is_sound());
    }
}

#[test]
fn a_block_in_use_costs_what_it_costs_when_zeroed() {
    let mut opened = 0;
    for (name, bytes) in files(&FIXTURE.fork(0)) {
        let used = bytes.chunks(BLOCK_BYTES).enumerate().filter(|(_, block)| *block != [0; BLOCK_BYTES]);
        for offset in used.step_by(3).map(|(block, _)| (block * BLOCK_BYTES) as u64) {
            let (zeroed, unreadable) = (FIXTURE.fork(0), FIXTURE.fork(0));
            zero_block(&zeroed, &name, offset);
            unreadable.make_unreadable(&name, offset);
            match outcome(&unreadable) {
                // Zeros at the end of the log are a torn tail, but a failed read there may hide a confirmed write.
                None => drop(FIXTURE.check_repaired(&unreadable, &repair(&unreadable).unwrap())),
                found => {
                    assert_eq!(found, outcome(&zeroed), "{name} at {offset}");
                    opened += 1;
                }
            }
        }
    }
    assert!(opened > 10, "only {opened} blocks left a store that opens");
}

#[test]
fn a_head_with_no_readable_copy_is_refused_and_repaired() {
    let machine = FIXTURE.fork(0);
    [0, BLOCK_BYTES as u64].into_iter().for_each(|copy| machine.make_unreadable(HEAD, copy));
    assert!(open(&machine).unwrap_err().to_string().contains("stowlog repair"));
    assert_eq!(FIXTURE.check_repaired(&machine, &repair(&machine).unwrap()), 0);
}
