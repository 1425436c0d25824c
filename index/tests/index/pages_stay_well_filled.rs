//! The tree takes little more room than its entries.

use stowlog_disk::Disk;
use stowlog_index::Tree;

use crate::support::*;

const VALUE: [u8; 90] = [0; 90];
/// With a key, a cell's header and its offset.
const ENTRY_BYTES: u64 = 100;

fn percent_full(tree: &Tree) -> u64 {
    tree.verify().unwrap();
    100 * ENTRY_BYTES * tree.snapshot().range(&[], None).count() as u64 / tree.stats().used_bytes
}

#[test]
fn when_many_prefixes_grow_in_turn() {
    let mut tree = create(&Disk::memory());
    for round in 0..200 {
        let mut keys =
            (0..20).flat_map(|prefix| (0..3).map(move |step| key(prefix << 16 | (round * 3 + step))));
        commit(&mut tree, |transaction| keys.try_for_each(|key| transaction.put(&key, &VALUE))).unwrap();
    }
    assert!(percent_full(&tree) >= 88, "{}", percent_full(&tree));
}

#[test]
fn when_keys_descend() {
    let mut tree = create(&Disk::memory());
    let mut numbers = (0..40).chain((40..4000).rev());
    commit(&mut tree, |transaction| numbers.try_for_each(|number| transaction.put(&key(number), &VALUE)))
        .unwrap();
    assert!(percent_full(&tree) >= 45, "{}", percent_full(&tree));
}

#[test]
fn when_deletes_thin_one_leaf_at_a_time() {
    let mut tree = create(&Disk::memory());
    fill(&mut tree, 0..4000, &VALUE).unwrap();
    assert!(percent_full(&tree) >= 95);
    for first in (0..4000).step_by(40) {
        commit(&mut tree, |transaction| transaction.delete_range(&key(first + 4), &key(first + 40))).unwrap();
    }
    assert!(percent_full(&tree) >= 60, "{}", percent_full(&tree));
    commit(&mut tree, |transaction| transaction.delete_range(&key(1), &key(4000))).unwrap();
    assert_eq!((tree.stats().height, tree.stats().used_bytes), (1, PAGE_BYTES));
}

#[test]
fn when_sorted_changes_fall_all_over() {
    let mut tree = create(&Disk::memory());
    (0..20).for_each(|round| {
        commit(&mut tree, |transaction| scatter(transaction, round, &VALUE, drop)).unwrap()
    });
    assert!(percent_full(&tree) >= 85, "{}", percent_full(&tree));
}
