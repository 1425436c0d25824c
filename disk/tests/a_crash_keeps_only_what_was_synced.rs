//! Each case lists every outcome that the simulated disk can give, and no other may occur.

mod common;

use std::collections::BTreeSet;
use std::io::ErrorKind;

use common::{BLOCK, contents, filled, new_file, write};
use stowlog_disk::{Disk, Faults, File, Simulation};

const OLD: Option<u8> = Some(0);
const NEW: Option<u8> = Some(1);
const TORN: Option<u8> = None;

/// Over many seeds: runs `before` with a durable file of two blocks, cuts the power, and looks.
fn outcomes<T: Ord>(before: impl Fn(&Simulation, &Disk, &File), look: impl Fn(&Disk) -> T) -> BTreeSet<T> {
    let run = |seed| {
        let machine = Simulation::new(seed);
        let disk = machine.disk();
        before(&machine, &disk, &new_file(&disk, "file", 2));
        machine.set_faults(Faults::default());
        machine.crash();
        machine.restart();
        look(&machine.disk())
    };
    (0..300).map(run).collect()
}

fn blocks(disk: &Disk) -> Vec<Option<u8>> {
    contents(disk, "file").unwrap()
}

fn names(disk: &Disk) -> String {
    disk.list("").unwrap().join(" ")
}

fn only_second_block_is_safe() -> BTreeSet<Vec<Option<u8>>> {
    [OLD, NEW, TORN].map(|first| vec![first, NEW]).into()
}

#[test]
fn a_synced_write_saves_only_itself() {
    let before = |_: &Simulation, _: &Disk, file: &File| {
        file.write_at(&filled(1, 1), 0, false).unwrap();
        file.write_at(&filled(1, 1), BLOCK, true).unwrap();
    };
    assert_eq!(outcomes(before, blocks), only_second_block_is_safe());
}

#[test]
fn a_sync_covers_only_writes_that_had_completed() {
    let before = |_: &Simulation, disk: &Disk, file: &File| {
        let mut ring = disk.ring(2).unwrap();
        ring.push(0, write(file, 1, 1, false));
        ring.wait().unwrap().result.unwrap();
        ring.push(1, write(file, 0, 1, false));
        ring.start();
        file.sync().unwrap();
    };
    assert_eq!(outcomes(before, blocks), only_second_block_is_safe());
}

#[test]
fn a_write_in_flight_may_land() {
    let before = |machine: &Simulation, disk: &Disk, file: &File| {
        let mut ring = disk.ring(1).unwrap();
        ring.push(0, write(file, 0, 1, true));
        machine.crash();
        assert!(ring.wait().unwrap().result.is_err());
    };
    assert_eq!(outcomes(before, |disk| blocks(disk)[0]), [OLD, NEW, TORN].into());
}

#[test]
fn the_write_that_meets_the_crash_is_partly_done() {
    let before = |machine: &Simulation, _: &Disk, file: &File| {
        machine.crash_after(2);
        file.write_at(&filled(1, 1), BLOCK, true).unwrap();
        assert!(!machine.has_crashed());
        file.write_at(&filled(1, 1), 0, true).unwrap_err();
        file.write_at(&filled(1, 2), BLOCK, true).unwrap_err();
    };
    assert_eq!(outcomes(before, blocks), only_second_block_is_safe());
}

#[test]
fn a_kill_leaves_unsynced_data_visible_and_unsynced() {
    let before = |machine: &Simulation, _: &Disk, file: &File| {
        file.write_at(&filled(1, 1), BLOCK, true).unwrap();
        file.write_at(&filled(1, 1), 0, false).unwrap();
        machine.kill_after(0);
        machine.restart();
        assert_eq!(blocks(&machine.disk()), [NEW, NEW]);
        file.sync().unwrap_err();
    };
    assert_eq!(outcomes(before, blocks), only_second_block_is_safe());
}

#[test]
fn a_second_sync_does_not_make_up_for_a_failed_one() {
    let before = |machine: &Simulation, _: &Disk, file: &File| {
        file.write_at(&filled(1, 1), 0, false).unwrap();
        machine.set_faults(Faults { sync_error: 1.0, ..Faults::default() });
        file.sync().unwrap_err();
        machine.set_faults(Faults::default());
        file.write_at(&filled(1, 1), BLOCK, false).unwrap();
        file.sync().unwrap();
    };
    assert_eq!(outcomes(before, blocks), only_second_block_is_safe());
}

#[test]
fn a_length_needs_a_file_sync() {
    let before = |_: &Simulation, disk: &Disk, _: &File| {
        disk.create("new").unwrap().allocate(3 * BLOCK).unwrap();
        disk.sync_dir("").unwrap();
    };
    assert_eq!(outcomes(before, |disk| disk.file_len("new").unwrap()), [0, 3 * BLOCK].into());
}

#[test]
fn names_need_a_sync_of_their_own_directory() {
    let before = |_: &Simulation, disk: &Disk, _: &File| {
        disk.create_dir("dir").unwrap();
        disk.create("dir/inner").unwrap().sync().unwrap();
        disk.sync_dir("dir").unwrap();
        disk.remove("file").unwrap();
    };
    let look = |disk: &Disk| {
        assert_eq!(disk.open_file("dir/inner").is_ok(), names(disk).contains("dir"));
        names(disk)
    };
    assert_eq!(outcomes(before, look), ["", "dir", "dir file", "file"].map(String::from).into());
}

#[test]
fn a_rename_is_atomic() {
    let before = |_: &Simulation, disk: &Disk, _: &File| {
        new_file(disk, "next", 3);
        disk.rename("next", "file").unwrap();
    };
    let look = |disk: &Disk| (names(disk), blocks(disk).len());
    assert_eq!(outcomes(before, look), [("file next".into(), 2), ("file".into(), 3)].into());
}

#[test]
fn faults_do_what_they_say() {
    let misdirect = |machine: &Simulation, _: &Disk, file: &File| {
        machine.set_capacity(3 * BLOCK);
        assert_eq!(file.allocate(4 * BLOCK).unwrap_err().kind(), ErrorKind::StorageFull);
        machine.set_faults(Faults { misdirected_write: 1.0, read_error: 1.0, ..Faults::default() });
        file.read_at(&mut filled(1, 0), 0).unwrap_err();
        file.write_at(&filled(1, 1), 0, true).unwrap();
    };
    assert_eq!(outcomes(misdirect, blocks), [vec![NEW, OLD], vec![OLD, NEW]].into());

    let damage = |machine: &Simulation, _: &Disk, file: &File| {
        machine.flip_bit("file", 8 * BLOCK + 3);
        machine.set_faults(Faults { write_error: 1.0, ..Faults::default() });
        file.write_at(&filled(1, 1), 0, true).unwrap_err();
    };
    assert_eq!(outcomes(damage, blocks), [OLD, NEW, TORN].map(|first| vec![first, TORN]).into());
}

#[test]
fn a_fork_crashes_alone() {
    let machine = Simulation::new(1);
    let file = new_file(&machine.disk(), "file", 2);
    file.write_at(&filled(1, 1), BLOCK, true).unwrap();
    file.write_at(&filled(1, 1), 0, false).unwrap();
    let crash = |seed| {
        let fork = machine.fork(seed);
        fork.crash();
        fork.restart();
        blocks(&fork.disk())
    };
    assert_eq!((0..100).map(crash).collect::<BTreeSet<_>>(), only_second_block_is_safe());
    assert_eq!(blocks(&machine.disk()), [NEW, NEW]);
}
