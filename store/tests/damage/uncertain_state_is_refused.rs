//! Where opening cannot know what was confirmed, it refuses, changes nothing, and names the next step.

use stowlog::Error;
use stowlog_disk::Simulation;

use crate::fixture::*;

fn assert_refused(name: &str, hurt: impl FnOnce(&Simulation)) {
    let machine = FIXTURE.fork(0);
    hurt(&machine);
    let (before, error) = (files(&machine), open(&machine).unwrap_err());
    assert!(matches!(error, Error::Corrupt(_)), "{error}");
    assert!(error.to_string().contains(name) && error.to_string().contains("stowlog repair"), "{error}");
    assert!(!verify(&machine).is_sound());
    assert!(files(&machine) == before, "the refusal has changed the files: {error}");
}

#[test]
fn a_lost_head() {
    assert_refused(HEAD, |machine| remove(machine, HEAD));
    assert_refused(HEAD, |machine| [0, 4096].into_iter().for_each(|copy| zero_block(machine, HEAD, copy)));
}

#[test]
fn a_missing_segment() {
    for (name, _) in [find("<warm 1 0")[0], find("<tail 7 0")[0]] {
        assert_refused(name, |machine| remove(machine, name));
    }
}

#[test]
fn a_damaged_frame_or_header_in_what_is_replayed() {
    let (name, offset) = find("<tail 7 0")[0];
    assert_refused(name, |machine| zero_block(machine, name, offset));
    assert_refused(name, |machine| zero_block(machine, name, 0));
}

#[test]
fn a_damaged_snapshot_where_the_index_is_damaged_too() {
    let (name, offset) = in_snapshot();
    assert_refused(name, |machine| {
        machine.flip_bit(name, offset * 8);
        (0..4).for_each(|root| zero_block(machine, INDEX, root * 4096));
    });
}
