//! A damaged tree gives an error or the right answer, and a forged one never panics or loops.
#![no_main]

use std::sync::LazyLock;

use stowlog_disk::Simulation;
use stowlog_fuzz::Edit;
use stowlog_index::{Config, PageCache, Result, Tree, Version};

const NAME: &str = "index/tree";
const KEYS: u16 = 120;

fn value(number: u16) -> Vec<u8> {
    vec![number as u8; if number % 40 == 7 { 6000 } else { usize::from(number) * 5 }]
}

fn config() -> Config {
    Config { cache: PageCache::new(32 << 10), dirty_bytes: 32 << 10 }
}

fn fill(tree: &mut Tree, step: usize, generation: u64) -> Result<()> {
    let mut transaction = tree.begin();
    transaction.delete_range(&[0, 30], &[0, 70])?;
    (0..KEYS).step_by(step).try_for_each(|number| transaction.put(&number.to_be_bytes(), &value(number)))?;
    transaction.commit(Version { owner: 1, generation })
}

static WRITTEN: LazyLock<Simulation> = LazyLock::new(|| {
    let machine = Simulation::new(1);
    machine.disk().create_dir("index").unwrap();
    fill(&mut Tree::create(&machine.disk(), NAME, config()).unwrap(), 1, 1).unwrap();
    machine
});

libfuzzer_sys::fuzz_target!(|edits: Vec<Edit>| {
    let disk = WRITTEN.fork(0).disk();
    let forged = stowlog_fuzz::apply(&disk, &["index"], &edits);
    let Ok(mut tree) = Tree::open(&disk, NAME, config(), Version { owner: 1, generation: 1 }) else { return };
    let verified = tree.verify().is_ok();
    match tree.snapshot().range(&[], None).collect::<Result<Vec<_>>>() {
        _ if forged => {}
        Ok(entries) => assert!(entries.into_iter().map(|(_, found)| found).eq((0..KEYS).map(value))),
        Err(_) => assert!(!verified, "verify missed damage"),
    }
    if fill(&mut tree, 11, 2).is_ok() {
        tree.shrink(0).ok();
        tree.begin().delete_range(&[], &[0xff]).ok();
    }
});
