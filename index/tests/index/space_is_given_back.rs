//! After a purge the file shrinks, even when what is left lies at its end.

use stowlog_disk::{Disk, Simulation};
use stowlog_index::{MAX_VALUE_BYTES, Tree};

use crate::support::*;

/// Returns the number of commits that it took.
fn shrink_fully(tree: &mut Tree) -> usize {
    let mut commits = 0;
    while tree.shrink(0).unwrap() {
        commit(tree, |_| Ok(())).unwrap();
        commits += 1;
        assert!(commits < 100);
    }
    tree.verify().unwrap();
    commits
}

#[test]
fn in_bounded_steps_once_no_snapshot_needs_it() {
    let mut tree = Tree::create(&Disk::memory(), NAME, tiny()).unwrap();
    fill(&mut tree, 0..6400, &[1; 900]).unwrap();
    fill(&mut tree, 6400..6420, &[2; 9000]).unwrap();
    let held = tree.snapshot();
    commit(&mut tree, |transaction| transaction.delete_range(&key(0), &key(6000))).unwrap();
    let left = contents(&tree.snapshot()).unwrap();
    shrink_fully(&mut tree);
    assert_eq!(contents(&held).unwrap().len(), 6420);

    drop(held);
    assert!(shrink_fully(&mut tree) > 1);
    assert!(tree.stats().file_bytes < 400 * PAGE_BYTES, "{:?}", tree.stats());
    assert!(contents(&tree.snapshot()).unwrap() == left);
}

#[test]
fn from_a_file_with_more_than_one_bitmap() {
    let disk = Disk::memory();
    let mut tree = create(&disk);
    fill(&mut tree, 0..2100, &vec![1; MAX_VALUE_BYTES]).unwrap();
    assert!(tree.stats().used_bytes > 128 << 20);
    commit(&mut tree, |transaction| transaction.delete_range(&key(0), &key(2099))).unwrap();
    let mut tree = Tree::open_latest(&disk, NAME, tiny()).unwrap();
    shrink_fully(&mut tree);
    assert!(tree.stats().file_bytes < 1 << 20);
    let tree = Tree::open_latest(&disk, NAME, tiny()).unwrap();
    assert_eq!(tree.snapshot().get(&key(2099)).unwrap().unwrap(), vec![1; MAX_VALUE_BYTES]);
}

#[test]
fn without_reading_the_purged_leaves() {
    let simulation = Simulation::new(0);
    fill(&mut create(&simulation.disk()), 0..4000, &[1; 900]).unwrap();
    let mut tree = Tree::open_latest(&simulation.disk(), NAME, tiny()).unwrap();
    let before = simulation.operations();
    commit(&mut tree, |transaction| transaction.delete_range(&key(0), &key(4000))).unwrap();
    assert!(simulation.operations() - before < 40);
    assert_eq!(tree.stats().used_bytes, 0);
    tree.verify().unwrap();
}
