//! `cp` turns reserved space into holes, which a full disk would refuse to fill.
#![cfg(target_os = "linux")]

use std::os::unix::fs::MetadataExt;

use stowlog_disk::{Disk, DiskOptions};

#[test]
fn allocating_fills_the_holes() {
    const BYTES: u64 = 1 << 20;
    let directory = tempfile::tempdir().unwrap();
    let sparse = std::fs::File::create(directory.path().join("spare")).unwrap();
    sparse.set_len(BYTES).unwrap();

    let disk = Disk::open(directory.path(), DiskOptions::default()).unwrap();
    disk.open_file("spare").unwrap().allocate(BYTES).unwrap();
    assert!(sparse.metadata().unwrap().blocks() * 512 >= BYTES);
}
