//! A full disk fails one transaction, and a reserve lets work go on.

use stowlog_disk::Disk;
use stowlog_index::{Error, Tree};

use crate::support::*;

fn take_all_room(disk: &Disk) {
    disk.set_quota(disk.used_bytes().unwrap()).unwrap();
}

#[test]
fn a_refused_transaction_leaves_the_tree_usable() {
    let disk = Disk::memory();
    let mut tree = Tree::create(&disk, NAME, tiny()).unwrap();
    fill(&mut tree, 0..100, &[1; 900]).unwrap();
    let before = contents(&tree.snapshot()).unwrap();
    take_all_room(&disk);

    let mut transaction = tree.begin();
    assert!(matches!(
        (0..1000).try_for_each(|number| transaction.put(&key(number), &[2; 900])),
        Err(Error::Full)
    ));
    assert!(transaction.commit(version(2)).is_err());
    assert!(matches!(tree.reserve(1 << 20), Err(Error::Full)));
    tree.verify().unwrap();
    assert!(contents(&tree.snapshot()).unwrap() == before);

    disk.set_quota(u64::MAX).unwrap();
    fill(&mut tree, 0..1000, &[2; 900]).unwrap();
    tree.verify().unwrap();
}

#[test]
fn a_reserve_outlasts_shrinking_and_can_be_spent() {
    let disk = Disk::memory();
    let mut tree = create(&disk);
    fill(&mut tree, 0..1000, &[1; 900]).unwrap();
    tree.reserve(1000 * PAGE_BYTES).unwrap();
    tree.shrink(255 * PAGE_BYTES).unwrap();
    assert!(tree.stats().file_bytes < 520 * PAGE_BYTES);
    take_all_room(&disk);
    for round in 0..3 {
        tree.reserve(255 * PAGE_BYTES).unwrap();
        fill(&mut tree, 0..1000, &[round; 900]).unwrap();
    }
    tree.verify().unwrap();
}

#[test]
fn a_rebuild_fits_in_the_old_file() {
    let disk = Disk::memory();
    fill(&mut create(&disk), 0..1000, &[1; 900]).unwrap();
    take_all_room(&disk);
    let mut tree = create(&disk);
    take_all_room(&disk);
    fill(&mut tree, 0..1000, &[2; 900]).unwrap();
    tree.verify().unwrap();
}
