//! Walks the table of cases in `scan.rs`.

mod support;

use std::time::Duration;

use stowlog_disk::{Buffer, Simulation};
use stowlog_journal::Error;
use support::*;

const SEGMENT: &str = "journal/00000000.seg";
/// Record `n` lies alone in the block `FIRST + n`, after the segment's header and its first, empty frame.
const FIRST: usize = 2;
const IN_FRAME_HEADER: usize = 20;
const IN_VALUE: usize = 100;

/// Three confirmed records, and then a power cut, after a quiet spell if `sealed`.
fn three_records(sealed: bool) -> Simulation {
    let simulation = Simulation::new(7);
    let (journal, _) = reopen(&simulation, || ()).unwrap();
    (0..3).for_each(|number| append(&journal, number, 200).unwrap().wait().unwrap());
    simulation.advance(Duration::from_millis(if sealed { 101 } else { 0 }));
    simulation.crash();
    drop(journal);
    simulation.restart();
    simulation
}

fn block(simulation: &Simulation, name: &str, number: usize) -> Buffer {
    let mut block = Buffer::zeroed(BLOCK);
    simulation.disk().open_file(name).unwrap().read_at(&mut block, (number * BLOCK) as u64).unwrap();
    block
}

fn overwrite(simulation: &Simulation, name: &str, number: usize, block: &[u8]) {
    simulation.disk().open_file(name).unwrap().write_at(block, (number * BLOCK) as u64, true).unwrap();
}

#[test]
fn damage_before_the_last_mark_is_corruption_and_after_it_a_torn_tail() {
    let cases = [
        (false, 2, IN_FRAME_HEADER, None),
        (false, 2, IN_VALUE, None),
        (false, 1, IN_FRAME_HEADER, Some(0)),
        (false, 1, IN_VALUE, Some(48)),
        (true, 2, IN_FRAME_HEADER, Some(0)),
        (true, 2, IN_VALUE, Some(48)),
    ];
    for (sealed, record, byte, reported_at) in cases {
        let (simulation, frame) = (three_records(sealed), (FIRST + record) * BLOCK);
        simulation.flip_bit(SEGMENT, (frame + byte) as u64 * 8);
        match (reopen(&simulation, || ()), reported_at) {
            (Ok((_, numbers)), None) => assert_eq!(numbers, [0, 1]),
            (Err(Error::Corrupt(damage)), Some(at)) => {
                assert!(damage.path.ends_with(SEGMENT));
                assert_eq!(damage.offset, (frame + at) as u64);
            }
            (outcome, _) => {
                panic!("{:?} gave {:?}", (sealed, record, byte), outcome.map(|(_, numbers)| numbers))
            }
        }
    }
}

#[test]
fn a_frame_beyond_a_hole_does_not_return_after_a_second_crash() {
    // Two frames are in flight together, and only the second lands. The third only serves to close it.
    let simulation = Simulation::new(7);
    let (journal, _) = reopen(&simulation, || ()).unwrap();
    append(&journal, 0, 200).unwrap().wait().unwrap();
    let commits = [1, 2, 3].map(|number| append(&journal, number, 7000).unwrap());
    commits.into_iter().for_each(|commit| commit.wait().unwrap());
    simulation.crash();
    drop(journal);
    simulation.restart();
    let beyond = [3, 4].map(|at| (FIRST + at, block(&simulation, SEGMENT, FIRST + at)));
    [1, 5].into_iter().for_each(|at| overwrite(&simulation, SEGMENT, FIRST + at, &Buffer::zeroed(BLOCK)));

    // The very same bytes fill the hole, so only the opening's id tells the two frames apart.
    let (journal, numbers) = reopen(&simulation, || ()).unwrap();
    assert_eq!(numbers, [0]);
    append(&journal, 1, 7000).unwrap().wait().unwrap();
    simulation.crash();
    drop(journal);
    // The zeros that the writer puts ahead of itself are not synced, so the crash may undo them.
    simulation.restart();
    beyond.iter().for_each(|(at, block)| overwrite(&simulation, SEGMENT, *at, block));
    assert_eq!(reopen(&simulation, || ()).unwrap().1, [0, 1]);
}

#[test]
fn a_copy_of_a_frame_counts_for_nothing_elsewhere() {
    let simulation = three_records(false);
    overwrite(&simulation, SEGMENT, FIRST + 3, &block(&simulation, SEGMENT, FIRST + 2));
    assert_eq!(reopen(&simulation, || ()).unwrap().1, [0, 1, 2]);
}

#[test]
fn the_frames_of_a_segments_earlier_use_are_not_replayed() {
    let simulation = Simulation::new(3);
    let (mut journal, _) = reopen(&simulation, || ()).unwrap();
    for number in 0..120 {
        let passed = journal.checkpoint(journal.cut().unwrap(), b"").unwrap();
        passed.into_iter().for_each(|segment| journal.pool().retire(segment));
        append(&journal, number, 200).unwrap().wait().unwrap();
        if number % 11 == 10 {
            simulation.crash();
            drop(journal);
            let numbers;
            (journal, numbers) = reopen(&simulation, || ()).unwrap();
            assert_eq!(numbers, [number]);
        }
    }
    assert!(simulation.disk().list("journal").unwrap().len() < 16, "the segments were not reused");
}

#[test]
fn either_copy_of_the_head_is_enough_and_a_missing_segment_is_named() {
    let filled = Simulation::new(5);
    let (journal, _) = reopen(&filled, || ()).unwrap();
    (0..40).for_each(|number| append(&journal, number, 200).unwrap().wait().unwrap());
    journal.close().unwrap();
    for copy in 0..2 {
        let simulation = filled.fork(copy);
        simulation.flip_bit("journal/head", (copy * BLOCK as u64 + 24) * 8);
        assert_eq!(reopen(&simulation, || ()).unwrap().1.len(), 40);
        assert_eq!(block(&simulation, "journal/head", 0)[..], block(&simulation, "journal/head", 1)[..]);
    }
    for (name, cause) in [(SEGMENT, "the segment is missing"), ("journal/head", "the head is missing")] {
        let simulation = filled.fork(0);
        simulation.disk().remove(name).unwrap();
        let Err(Error::Corrupt(damage)) = reopen(&simulation, || ()) else { panic!("{name} was not missed") };
        assert!(damage.path.ends_with(name) && damage.cause == cause, "{damage}");
    }
}
