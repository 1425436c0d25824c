//! stowlog's index beside redb: the same keys, the same cache, and a sync at each commit.
//! `benches/run index` calls it.

use std::path::Path;
use std::time::Instant;

use anyhow::{Result, bail, ensure};
use redb::{ReadableDatabase, ReadableTable, TableDefinition};
use stowlog_disk::{Disk, DiskOptions};
use stowlog_index::{Config, PageCache};

const ENTRIES: u64 = 200_000;
const ENTRIES_PER_COMMIT: usize = 20_000;
const CACHE_BYTES: usize = 64 << 20;
const VALUE: &[u8] = &[0; 24];
const TABLE: TableDefinition<&[u8], &[u8]> = TableDefinition::new("entries");

type Key = [u8; 16];

fn key(prefix: u64, sequence: u64) -> Key {
    (u128::from(prefix) << 64 | u128::from(sequence)).to_be_bytes()
}

trait Tree {
    fn put_and_commit(&mut self, keys: &[Key]) -> Result<()>;
    /// Returns how many were found.
    fn get(&self, keys: &[Key]) -> Result<u64>;
    fn scan(&self) -> Result<u64>;
}

fn main() -> Result<()> {
    match &std::env::args().skip(1).collect::<Vec<_>>()[..] {
        [tree, directory] if tree == "redb" => measure(&mut open_redb(directory.as_ref())?),
        [tree, directory] if tree == "stowlog-index" => measure(&mut open_stowlog(directory.as_ref())?),
        _ => bail!("usage: stowlog-trees redb|stowlog-index DIRECTORY"),
    }
}

/// Prints the entries a second for each kind of work, as a JSON object.
fn measure(tree: &mut impl Tree) -> Result<()> {
    let keys = |prefix| (0..ENTRIES).map(|sequence| key(prefix, sequence)).collect::<Vec<_>>();
    let (sorted, mut shuffled) = (keys(0), keys(1));
    fastrand::Rng::with_seed(1).shuffle(&mut shuffled);
    let mut put = |keys: &[Key]| {
        keys.chunks(ENTRIES_PER_COMMIT).try_for_each(|keys| tree.put_and_commit(keys)).map(|()| ENTRIES)
    };
    let (in_order, at_random) = (rate(ENTRIES, || put(&sorted))?, rate(ENTRIES, || put(&shuffled))?);
    let (get, scan) = (rate(ENTRIES, || tree.get(&shuffled))?, rate(2 * ENTRIES, || tree.scan())?);
    println!(
        r#"{{"put in order":{in_order},"put at random":{at_random},"get at random":{get},"scan":{scan}}}"#
    );
    Ok(())
}

fn rate(expected: u64, work: impl FnOnce() -> Result<u64>) -> Result<f64> {
    let started = Instant::now();
    ensure!(work()? == expected, "entries are missing");
    Ok(expected as f64 / started.elapsed().as_secs_f64())
}

fn open_stowlog(directory: &Path) -> Result<stowlog_index::Tree> {
    let config = Config { cache: PageCache::new(CACHE_BYTES), ..Config::default() };
    Ok(stowlog_index::Tree::create(&Disk::open(directory, DiskOptions::default())?, "tree", config)?)
}

impl Tree for stowlog_index::Tree {
    fn put_and_commit(&mut self, keys: &[Key]) -> Result<()> {
        let mut version = self.version().unwrap_or_default();
        version.generation += 1;
        let mut transaction = self.begin();
        keys.iter().try_for_each(|key| transaction.put(key, VALUE))?;
        transaction.commit(version)?;
        Ok(())
    }

    fn get(&self, keys: &[Key]) -> Result<u64> {
        let snapshot = self.snapshot();
        keys.iter().map(|key| Ok(u64::from(snapshot.get(key)?.is_some()))).sum()
    }

    fn scan(&self) -> Result<u64> {
        self.snapshot().range(&[], None).map(|entry| Ok(entry.map(|_| 1)?)).sum()
    }
}

fn open_redb(directory: &Path) -> Result<redb::Database> {
    Ok(redb::Builder::new().set_cache_size(CACHE_BYTES).create(directory.join("tree"))?)
}

impl Tree for redb::Database {
    fn put_and_commit(&mut self, keys: &[Key]) -> Result<()> {
        let transaction = self.begin_write()?;
        let mut table = transaction.open_table(TABLE)?;
        keys.iter().try_for_each(|key| table.insert(&key[..], VALUE).map(drop))?;
        drop(table);
        Ok(transaction.commit()?)
    }

    fn get(&self, keys: &[Key]) -> Result<u64> {
        let table = self.begin_read()?.open_table(TABLE)?;
        keys.iter().map(|key| Ok(u64::from(table.get(&key[..])?.is_some()))).sum()
    }

    fn scan(&self) -> Result<u64> {
        self.begin_read()?.open_table(TABLE)?.iter()?.map(|entry| Ok(entry.map(|_| 1)?)).sum()
    }
}
