//! A backup of a busy store holds all that was confirmed, copies only what changed, and overwrites nothing
//! but its own earlier copy.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};

use stowlog::{Message, Options, Result, Store};

/// Every message but these is consumed, which leaves segments sparse.
const KEPT_EVERY: u64 = 10;
const MOST_MESSAGES: u64 = 200_000;

fn options() -> Options {
    Options::new()
        .memory(4 << 20)
        .tune(|tuning| (tuning.segment_bytes, tuning.checkpoint_bytes) = (128 << 10, 256 << 10))
}

fn numbered(number: u64) -> Message {
    Message::new(vec![7; 2000]).with_header("number", &number.to_string())
}

fn numbers(directory: &Path) -> Result<BTreeSet<u64>> {
    let verification = options().verify(directory, |_, _| {})?;
    assert!(verification.is_sound(), "{verification}");
    let queue =
        options().read_only(true).open(directory)?.find_queue("jobs").expect("the copy has the queue");
    queue
        .browse()
        .map(|message| Ok(message?.header("number").and_then(|n| n.parse().ok()).expect("it has one")))
        .collect()
}

#[test]
fn writers_and_compaction_carry_on() -> Result<()> {
    let (source, copy) = (tempfile::tempdir()?, tempfile::tempdir()?);
    let store = options().open(&source)?;
    let (queue, confirmed, stop) = (store.queue("jobs")?, AtomicU64::new(0), AtomicBool::new(false));
    store.flush().wait()?;
    let load = || {
        for first in (0..MOST_MESSAGES).step_by(50).take_while(|_| !stop.load(SeqCst)) {
            let sends: Vec<_> =
                (first..first + 50).map(|number| (number, queue.send(numbered(number)))).collect();
            for (number, send) in sends {
                let id = send.wait()?.id;
                drop((number % KEPT_EVERY != 0).then(|| queue.cursor().ack(id)));
                confirmed.store(number + 1, SeqCst);
            }
        }
        Ok::<_, stowlog::Error>(())
    };
    let back_up = |is_loaded: &dyn Fn() -> bool| {
        let mut overlaps = 0;
        while overlaps < 3 && is_loaded() {
            let (before, compacted) = (confirmed.load(SeqCst), store.stats().compacted_bytes);
            store.backup(&copy)?;
            overlaps +=
                u32::from(confirmed.load(SeqCst) > before && store.stats().compacted_bytes > compacted);
            let found = numbers(copy.path())?;
            assert_eq!((0..before).step_by(KEPT_EVERY as usize).find(|number| !found.contains(number)), None);
        }
        Ok::<_, stowlog::Error>(overlaps)
    };
    std::thread::scope(|scope| {
        let writer = scope.spawn(load);
        let overlaps = back_up(&|| !writer.is_finished());
        stop.store(true, SeqCst);
        writer.join().expect("the writer does not panic")?;
        assert!(overlaps? > 0, "no backup ran beside a compaction");
        Ok(())
    })
}

fn append(store: &Store, numbers: std::ops::Range<u64>) -> Result<()> {
    let queue = store.queue("jobs")?;
    numbers.for_each(|number| drop(queue.send(numbered(number))));
    store.flush().wait()
}

#[test]
fn a_repeat_copies_only_what_changed() -> Result<()> {
    let (store, copy) = (options().in_memory()?, tempfile::tempdir()?);
    append(&store, 0..2000)?;
    store.compact().wait()?;
    let first = store.backup(&copy)?;
    append(&store, 2000..2010)?;
    let second = store.backup(&copy)?;
    assert!(second.copied_bytes < first.copied_bytes / 10, "{first:?} {second:?}");
    assert!(numbers(copy.path())?.into_iter().eq(0..2010));
    Ok(())
}

#[test]
fn a_restored_store_is_not_taken_for_the_one_that_it_came_from() -> Result<()> {
    let (store, restored, copy) = (options().in_memory()?, tempfile::tempdir()?, tempfile::tempdir()?);
    append(&store, 0..1)?;
    store.backup(&restored)?;
    let twin = tempfile::tempdir()?;
    options().read_only(true).open(&restored)?.backup(&twin)?;
    for (directory, number) in [(&restored, 1), (&twin, 2)] {
        append(&options().open(directory)?, number..number + 1)?;
        options().read_only(true).open(directory)?.backup(&copy)?;
        assert!(numbers(copy.path())?.into_iter().eq([0, number]));
    }
    Ok(())
}

#[test]
fn nothing_but_an_untouched_backup_of_the_same_store_is_written_over() -> Result<()> {
    let (store, copy, other) = (options().in_memory()?, tempfile::tempdir()?, tempfile::tempdir()?);
    let refusal = |store: &Store, directory: &Path| store.backup(directory).unwrap_err().to_string();
    std::fs::write(other.path().join("notes.txt"), "mine")?;
    assert!(refusal(&store, other.path()).contains("holds other files"));
    store.backup(&copy)?;
    assert!(refusal(&options().in_memory()?, copy.path()).contains("another store"));
    append(&options().open(&copy)?, 0..1)?;
    assert!(refusal(&store, copy.path()).contains("opened for writing"));
    assert!(numbers(copy.path())?.contains(&0));
    Ok(())
}
