//! A deep backlog is filled, reopened, rebuilt and purged within the budget. It is the only test in this
//! file, since it measures the whole process.
#![cfg(target_os = "linux")]

use stowlog::Options;

const MEMORY_BYTES: u64 = 8 << 20;
/// An unoptimised build is too slow for the full depth.
const MESSAGES: u64 = if cfg!(debug_assertions) { 400_000 } else { 10_000_000 };

fn status_bytes(field: &str) -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix(field)).unwrap();
    line.trim().trim_end_matches(" kB").parse::<u64>().unwrap() << 10
}

#[test]
fn through_a_rebuild_and_a_purge() {
    let (directory, options) = (tempfile::tempdir().unwrap(), Options::new().memory(MEMORY_BYTES));
    // The code and the threads' stacks are no part of the budget.
    options.open(&directory).unwrap().queue("jobs").unwrap().purge().wait().unwrap();
    let before = status_bytes("VmHWM:");

    let queue = options.open(&directory).unwrap().queue("jobs").unwrap();
    (0..MESSAGES).for_each(|_| drop(queue.send(&[7; 100][..])));
    drop(queue);
    std::fs::remove_dir_all(directory.path().join("index")).unwrap();
    let store = options.open(&directory).unwrap();
    assert_eq!(store.queue("jobs").unwrap().purge().wait().unwrap(), MESSAGES);
    store.compact().wait().unwrap();
    assert_eq!(store.stats().live_bytes, 0);

    let grown = status_bytes("VmHWM:") - before;
    assert!(grown <= MEMORY_BYTES, "the process grew by {grown} bytes");
}
