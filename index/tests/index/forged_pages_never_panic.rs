//! Nonsense behind a valid checksum is an error, never a panic or an endless loop.

use stowlog_disk::{Disk, Simulation};
use stowlog_index::{Damage, Error, Result, Tree};

use crate::support::*;

/// Flips bits of one byte, and cancels the effect on the CRC with the four bytes at `patch`.
fn forge(page: &mut [u8], at: usize, bits: u8, patch: usize) {
    let before = crc32c::crc32c(&page[..patch]);
    page[at] ^= bits;
    let difference = before ^ crc32c::crc32c(&page[..patch]);
    page[patch..].iter_mut().zip(difference.to_le_bytes()).for_each(|(byte, bits)| *byte ^= bits);
}

fn exercise(disk: &Disk, seed: u64, causes: &mut Vec<Damage>) {
    let mut note = |result: Result<()>| match result {
        Err(Error::Damaged { cause, .. }) => causes.push(cause),
        Ok(()) | Err(Error::UnknownFormat { .. }) => {}
        Err(error) => panic!("seed {seed}: {error}"),
    };
    let mut tree = match Tree::open_latest(disk, NAME, tiny()) {
        Ok(tree) => tree,
        Err(error) => return note(Err(error)),
    };
    note(tree.verify());
    note(contents(&tree.snapshot()).map(drop));
    let mut transaction = tree.begin();
    note(churn(&mut transaction, &mut Model::new(), seed, 20).and_then(|()| transaction.commit(version(2))));
    note(scatter(&mut tree.begin(), 0, b"", drop));
    note(tree.shrink(0).map(drop));
    note(tree.begin().delete_range(&[], &[0xff; 5]));
}

#[test]
fn whatever_byte_is_changed() {
    let start = Simulation::new(0);
    let mut tree = create(&start.disk());
    commit(&mut tree, |transaction| churn(transaction, &mut Model::new(), 0, 30)).unwrap();
    let pages = 6 + tree.stats().used_bytes / PAGE_BYTES;
    let mut causes = Vec::new();
    for seed in 0..1500 {
        let (disk, mut random) = (start.fork(seed).disk(), fastrand::Rng::with_seed(seed));
        // Headers and offsets lie at the start of a page, and a branch's cells at the end.
        let at = random.choice([0..16, 0..80, 0..4092, 3900..4092]).map(|span| random.usize(span)).unwrap();
        edit_page(&disk, random.u64(..pages), |page| {
            forge(page, at, random.u8(1..), random.usize(at + 1..=4092))
        });
        exercise(&disk, seed, &mut causes);
    }
    for cause in [Damage::Malformed, Damage::Order, Damage::Allocation] {
        assert!(causes.contains(&cause), "no forgery led to {cause:?}");
    }
}
