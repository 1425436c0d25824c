//! The snapshots that sorted changes hand out part of the way are whole, and spare the cache.

use stowlog_disk::Disk;
use stowlog_index::{Config, PageCache, Tree};

use crate::support::*;

const VALUE: [u8; 90] = [0; 90];

fn grown(config: Config) -> Tree {
    let mut tree = Tree::create(&Disk::memory(), NAME, config).unwrap();
    (0..5).for_each(|round| {
        commit(&mut tree, |transaction| scatter(transaction, round, &VALUE, drop)).unwrap()
    });
    tree
}

#[test]
fn through_an_abort_and_later_commits() {
    let (mut tree, mut previews) = (grown(tiny()), Vec::new());
    let keep = |preview| previews.push((contents(&preview).unwrap(), preview));
    scatter(&mut tree.begin(), 5, &VALUE, keep).unwrap();
    assert!(previews.len() > 3);
    assert!(previews.is_sorted_by(|earlier, later| earlier.0.len() < later.0.len()));
    (6..8).for_each(|round| {
        commit(&mut tree, |transaction| scatter(transaction, round, &VALUE, drop)).unwrap()
    });
    tree.verify().unwrap();
    assert!(previews.iter().all(|(before, preview)| contents(preview).unwrap() == *before));
}

#[test]
fn while_the_cache_holds_one_copy_of_a_tree_that_is_rewritten() {
    let cache = PageCache::growing(128 << 10, 8 << 20);
    let (mut tree, mut most_bytes) = (grown(Config { cache: cache.clone(), ..tiny() }), 0);
    let measure = |_| most_bytes = cache.used_bytes().max(most_bytes);
    commit(&mut tree, |transaction| scatter(transaction, 5, &VALUE, measure)).unwrap();
    let tree_bytes = tree.stats().used_bytes as usize;
    assert!((tree_bytes * 3 / 4..tree_bytes * 5 / 4).contains(&most_bytes), "{most_bytes} for {tree_bytes}");
}
