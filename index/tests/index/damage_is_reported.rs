//! Damage is either harmless or reported with its place. It is never read as data.

use stowlog_disk::Disk;
use stowlog_index::{Damage, Error, Tree};

use crate::support::*;

/// Applies `damage`, which undoes itself when repeated, to each page of a tree in turn.
fn to_each_page(mut damage: impl FnMut(u64, &mut [u8])) {
    let disk = Disk::memory();
    let (mut tree, mut model) = (create(&disk), Model::new());
    for seed in 0..2 {
        commit(&mut tree, |transaction| churn(transaction, &mut model, seed, 100)).unwrap();
    }
    let mut reported = 0;
    for page in 0..tree.stats().file_bytes / PAGE_BYTES {
        edit_page(&disk, page, |bytes| damage(page, bytes));
        let read = Tree::open_latest(&disk, NAME, tiny()).and_then(|tree| contents(&tree.snapshot()));
        assert_eq!(tree.verify().is_ok(), read.is_ok());
        match read {
            Ok(found) => assert!(found == model),
            Err(Error::Damaged { offset, cause: Damage::Checksum, .. }) if offset == page * PAGE_BYTES => {
                reported += 1
            }
            Err(error) => panic!("{error}"),
        }
        edit_page(&disk, page, |bytes| damage(page, bytes));
    }
    let bitmaps = 1;
    assert_eq!(reported, tree.stats().used_bytes / PAGE_BYTES + bitmaps);
}

#[test]
fn a_flipped_bit() {
    for seed in 0..3 {
        to_each_page(|page, bytes| {
            let mut random = fastrand::Rng::with_seed(seed << 32 | page);
            bytes[random.usize(..bytes.len())] ^= 1 << random.u8(..8);
        });
    }
}

#[test]
fn a_page_that_holds_another_sound_page() {
    let disk = Disk::memory();
    fill(&mut create(&disk), 0..8, &[1; 900]).unwrap();
    let mut first_leaf = edit_page(&disk, 6, |bytes| bytes.to_vec());
    to_each_page(|_, bytes| bytes.swap_with_slice(&mut first_leaf));
}

#[test]
fn a_file_cut_short() {
    let disk = Disk::memory();
    fill(&mut create(&disk), 0..100, &[1; 900]).unwrap();
    disk.open_file(NAME).unwrap().truncate(10 * PAGE_BYTES).unwrap();
    assert!(matches!(
        Tree::open_latest(&disk, NAME, tiny()),
        Err(Error::Damaged { cause: Damage::Truncated, .. })
    ));
}
