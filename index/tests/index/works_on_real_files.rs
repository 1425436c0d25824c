//! On a real file system, readers on other threads see whole commits, and so does a read-only opening.

use stowlog_disk::{Disk, DiskOptions, IoMode};
use stowlog_index::Tree;

use crate::support::*;

#[test]
fn with_each_kind_of_io() {
    for io in [IoMode::Auto, IoMode::Threads] {
        let directory = tempfile::tempdir().unwrap();
        let open = |read_only| Disk::open(directory.path(), DiskOptions { io, read_only }).unwrap();
        let mut tree = Tree::create(&open(false), NAME, tiny()).unwrap();
        std::thread::scope(|scope| {
            for round in 1..=8 {
                fill(&mut tree, 0..500, &[round; 700]).unwrap();
                let snapshot = tree.snapshot();
                scope.spawn(move || {
                    assert!(contents(&snapshot).unwrap().into_values().eq(vec![[round; 700]; 500]))
                });
            }
        });
        let reopened = Tree::open(&open(true), NAME, tiny(), version(8)).unwrap();
        reopened.verify().unwrap();
        assert!(contents(&reopened.snapshot()).unwrap() == contents(&tree.snapshot()).unwrap());
    }
}
