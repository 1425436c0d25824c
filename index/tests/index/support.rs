//! A model of the tree, and workloads.

use std::collections::BTreeMap;
use std::ops::Range;

use stowlog_disk::{Buffer, Disk};
use stowlog_index::{Config, PageCache, Result, Snapshot, Transaction, Tree, Version};

pub type Model = BTreeMap<Vec<u8>, Vec<u8>>;

pub const NAME: &str = "tree";
pub const PAGE_BYTES: u64 = 4096;

/// So little memory that transactions spill and readers go to the disk.
pub fn tiny() -> Config {
    Config { cache: PageCache::new(32 * 1024), dirty_bytes: 32 * 1024 }
}

pub fn create(disk: &Disk) -> Tree {
    Tree::create(disk, NAME, Config::default()).unwrap()
}

pub fn version(generation: u64) -> Version {
    Version { owner: 7, generation }
}

pub fn key(number: u32) -> [u8; 4] {
    number.to_be_bytes()
}

/// Commits `change` as the next generation.
pub fn commit(tree: &mut Tree, change: impl FnOnce(&mut Transaction) -> Result<()>) -> Result<()> {
    let next = version(tree.version().map_or(1, |last| last.generation + 1));
    let mut transaction = tree.begin();
    change(&mut transaction)?;
    transaction.commit(next)
}

pub fn fill(tree: &mut Tree, mut numbers: Range<u32>, value: &[u8]) -> Result<()> {
    commit(tree, |transaction| numbers.try_for_each(|number| transaction.put(&key(number), value)))
}

/// Adds a thousand keys, which lie among those of every other round.
pub fn scatter(
    transaction: &mut Transaction,
    round: u32,
    value: &[u8],
    progress: impl FnMut(Snapshot),
) -> Result<()> {
    let mut keys: Vec<_> =
        (round * 1000..(round + 1) * 1000).map(|number| key(number.wrapping_mul(0x9E37_79B9))).collect();
    keys.sort_unstable();
    transaction.apply_sorted(keys.iter().map(|key| (&key[..], Some(value))), progress)
}

pub fn contents(snapshot: &Snapshot) -> Result<Model> {
    snapshot.range(&[], None).map(|entry| entry.map(|(key, value)| (key.to_vec(), value.to_vec()))).collect()
}

/// Makes the same seeded changes to a transaction and to its model.
pub fn churn(transaction: &mut Transaction, model: &mut Model, seed: u64, changes: usize) -> Result<()> {
    let mut random = fastrand::Rng::with_seed(seed);
    for _ in 0..changes {
        let number = random.u32(..200);
        if random.u8(..16) == 0 {
            let (from, to) = (key(number), key(number + random.u32(..10)));
            transaction.delete_range(&from, &to)?;
            model.retain(|key, _| !(&from[..]..&to[..]).contains(&&key[..]));
        } else {
            let length = if random.u8(..10) == 0 { random.usize(..9000) } else { random.usize(..900) };
            let value = vec![random.u8(..); length];
            transaction.put(&key(number), &value)?;
            model.insert(key(number).to_vec(), value);
        }
    }
    Ok(())
}

/// Edits one page of the file behind the tree's back.
pub fn edit_page<T>(disk: &Disk, page: u64, edit: impl FnOnce(&mut [u8]) -> T) -> T {
    let file = disk.open_file(NAME).unwrap();
    let mut buffer = Buffer::zeroed(PAGE_BYTES as usize);
    file.read_at(&mut buffer, page * PAGE_BYTES).unwrap();
    let result = edit(&mut buffer);
    file.write_at(&buffer, page * PAGE_BYTES, true).unwrap();
    result
}
