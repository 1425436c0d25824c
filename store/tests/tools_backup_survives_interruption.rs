//! Wherever a backup is cut short, its directory holds the last good copy or the new one.

use stowlog::{Options, Result, Store};
use stowlog_disk::Simulation;

fn options() -> Options {
    Options::new().memory(4 << 20).tune(|tuning| tuning.segment_bytes = 64 << 10)
}

fn contents(store: &Store) -> Vec<u8> {
    let queue = store.find_queue("jobs").expect("the copy has the queue");
    queue.browse().map(|message| message.expect("the message is intact").body()[0]).collect()
}

/// Replaces the queue's messages, which frees their segments for reuse.
fn refill(store: &Store, fill: u8) -> Result<()> {
    let queue = store.queue("jobs")?;
    queue.purge().wait()?;
    store.compact().wait()?;
    (0..12).try_for_each(|_| queue.send(vec![fill; 9_000]).wait().map(drop))
}

fn read(target: &Simulation, read_only: bool) -> Result<Vec<u8>> {
    let copy = target.fork(0);
    Ok(contents(&options().read_only(read_only).create(false).open_on(copy.disk(), copy.runtime())?))
}

#[test]
fn a_power_cut_or_a_kill_at_any_operation_leaves_one_copy_or_the_other() -> Result<()> {
    let (source, good) = (Simulation::new(1), Simulation::new(2));
    let store = options().open_on(source.disk(), source.runtime())?;
    refill(&store, 1)?;
    store.backup_on(&good.disk(), |_, _| {})?;
    refill(&store, 2)?;

    let mut outcomes = Vec::new();
    for (operation, kill) in (1..).flat_map(|operation| [(operation, false), (operation, true)]) {
        let target = good.fork(operation);
        if kill {
            target.kill_after(operation)
        } else {
            target.crash_after(operation)
        }
        if store.backup_on(&target.disk(), |_, _| {}).is_ok() {
            break;
        }
        target.restart();
        let found = read(&target, true)?;
        assert!(found == [1; 12] || found == [2; 12], "operation {operation}: {found:?}");
        assert!(options().verify_on(&target.fork(0).disk(), |_, _| {})?.is_sound(), "operation {operation}");
        assert_eq!(read(&target, false)?, found, "operation {operation}");
        store.backup_on(&target.disk(), |_, _| {})?;
        target.crash();
        target.restart();
        assert_eq!(read(&target, true)?, [2; 12], "operation {operation}");
        outcomes.push(found[0]);
    }
    assert!(outcomes.contains(&1) && outcomes.contains(&2));
    Ok(())
}

#[test]
fn a_first_backup_that_was_cut_short_can_be_repeated() -> Result<()> {
    let source = Simulation::new(1);
    let store = options().open_on(source.disk(), source.runtime())?;
    refill(&store, 1)?;
    for operation in 1.. {
        let target = Simulation::new(operation);
        target.crash_after(operation);
        if store.backup_on(&target.disk(), |_, _| {}).is_ok() {
            break;
        }
        target.restart();
        assert!(read(&target, false).ok().is_none_or(|found| found == [1; 12]), "operation {operation}");
        store.backup_on(&target.disk(), |_, _| {})?;
        assert_eq!(read(&target, true)?, [1; 12], "operation {operation}");
    }
    Ok(())
}

#[test]
fn a_crashed_store_is_copied_by_a_reader() -> Result<()> {
    let (source, target) = (Simulation::new(1), Simulation::new(2));
    let store = options().open_on(source.disk(), source.runtime())?;
    refill(&store, 1)?;
    source.crash_after(1);
    assert!(store.queue("jobs")?.send(vec![1; 40_000]).wait().is_err());
    drop(store);
    source.restart();
    let reader = options().read_only(true).open_on(source.disk(), source.runtime())?;
    reader.backup_on(&target.disk(), |_, _| {})?;
    assert!(contents(&reader).len() >= 12);
    assert_eq!(read(&target, false)?, contents(&reader));
    Ok(())
}
