//! Opening gives the version asked for or an error, never something else.

use stowlog_disk::{Disk, Simulation};
use stowlog_index::{Damage, Error, Tree, Version};

use crate::support::*;

fn with_commits(disk: &Disk, count: u8) {
    let mut tree = create(disk);
    (1..=count).for_each(|generation| fill(&mut tree, 0..100, &[generation; 500]).unwrap());
}

/// The generation that wrote the value found under this version.
fn found(disk: &Disk, version: Version) -> Option<u8> {
    match Tree::open(disk, NAME, tiny(), version) {
        Ok(tree) => Some(tree.snapshot().get(&key(0)).unwrap().unwrap()[0]),
        Err(Error::NoSuchVersion) => None,
        Err(error) => panic!("{error}"),
    }
}

#[test]
fn only_the_last_two_commits_of_this_owner_open() {
    let disk = Disk::memory();
    with_commits(&disk, 3);
    assert_eq!(
        [1, 2, 3, 4].map(|generation| found(&disk, version(generation))),
        [None, Some(2), Some(3), None]
    );
    assert_eq!(found(&disk, Version { owner: 8, generation: 3 }), None);
}

#[test]
fn a_commit_that_was_passed_over_is_gone_before_its_pages_are() {
    let start = Simulation::new(0);
    with_commits(&start.disk(), 2);
    for seed in 0..200 {
        let simulation = start.fork(seed);
        let mut tree = Tree::open(&simulation.disk(), NAME, tiny(), version(1)).unwrap();
        let mut abandoned = tree.begin();
        (0..100).for_each(|number| abandoned.put(&key(number), &[9; 500]).unwrap());
        simulation.crash();
        simulation.restart();
        assert_eq!([1, 2].map(|generation| found(&simulation.disk(), version(generation))), [Some(1), None]);
    }
}

#[test]
fn creating_forgets_every_version() {
    let simulation = Simulation::new(0);
    with_commits(&simulation.disk(), 2);
    create(&simulation.disk());
    simulation.crash();
    simulation.restart();
    assert_eq!([1, 2].map(|generation| found(&simulation.disk(), version(generation))), [None, None]);
    assert_eq!(Tree::open_latest(&simulation.disk(), NAME, tiny()).unwrap().version(), None);
}

#[test]
fn an_empty_file_is_no_tree() {
    let disk = Disk::memory();
    disk.create(NAME).unwrap();
    assert_eq!(found(&disk, version(1)), None);
    assert!(matches!(
        Tree::open_latest(&disk, NAME, tiny()),
        Err(Error::Damaged { cause: Damage::NoRoot, .. })
    ));
}

#[test]
fn an_unknown_format_is_refused_by_name() {
    let disk = Disk::memory();
    with_commits(&disk, 1);
    edit_page(&disk, 0, |root| {
        root[12] = 9;
        let checksum = crc32c::crc32c(&root[4..]);
        root[..4].copy_from_slice(&checksum.to_le_bytes());
    });
    assert!(matches!(Tree::open_latest(&disk, NAME, tiny()), Err(Error::UnknownFormat { version: 9, .. })));
}
