//! A store written in each released format opens whole, with its index and without.
//!
//! `fixtures/format-1` was made by [`write_fixture`], and never changes. To add one for a new format, set
//! `STOWLOG_NEW_FIXTURE` to its directory, and run this file.

use std::path::Path;
use std::time::{Duration, UNIX_EPOCH};

use stowlog::{Cursor, Message, Options, Overflow, Policy, Store};

fn copy(from: &Path, to: &Path, parts: &[&str]) {
    for part in parts {
        std::fs::create_dir_all(to.join(part)).unwrap();
        for file in from.join(part).read_dir().unwrap().map(Result::unwrap) {
            std::fs::copy(file.path(), to.join(part).join(file.file_name())).unwrap();
        }
    }
}

fn policy() -> Policy {
    let (backoff, max_backoff) = (Duration::from_millis(1), Duration::from_millis(1));
    Policy {
        max_messages: Some(50),
        overflow: Overflow::DropOldest,
        max_failures: Some(2),
        backoff,
        max_backoff,
        ..Policy::default()
    }
}

/// Uses every kind of record, with names that start with `part`.
fn write_part(store: &Store, part: &str) -> stowlog::Result<()> {
    let (queue, topic, far) =
        (store.queue(part)?, store.topic(part)?, UNIX_EPOCH + Duration::from_secs(1 << 35));
    queue.set_policy(policy()).wait()?;
    for body in ["dead", "acknowledged", "released", "held", "failed once"] {
        queue.send(body).wait()?;
    }
    let mut consumer = queue.consumer();
    consumer.recv()?.reject("first").wait()?;
    std::thread::sleep(Duration::from_millis(100));
    consumer.recv()?.reject("second").wait()?;
    let [acknowledged, released, held, failed] = [(); 4].map(|()| consumer.recv().unwrap());
    failed.reject("once").wait().and(acknowledged.ack().wait())?;
    for (delivery, xid) in [(released, format!("{part} settled")), (held, part.into())] {
        let mut transaction = store.transaction();
        transaction
            .ack(delivery)
            .and(transaction.send(&queue, "staged"))
            .and(transaction.put_metadata(&xid, "staged"))?;
        let prepared = transaction.prepare(&xid).wait()?;
        if xid != part {
            prepared.settle(false).wait()?;
        }
    }
    queue
        .send(
            Message::new("urgent")
                .with_header("größe", "注文")
                .with_priority(9)
                .with_expiry(far)
                .with_duplicate_key("key"),
        )
        .wait()?;
    queue.send(Message::new("later").with_delivery_at(far).with_repeat(Duration::from_secs(1), 3)).wait()?;
    for body in ["old value", "new value"] {
        queue.send(Message::new(body).with_last_value_key("key")).wait()?;
    }
    let [_, purged, ended] =
        ["kept", "purged", "ended"].map(|name| topic.subscribe_with(name, "note").wait().unwrap());
    topic.send("news").wait()?;
    purged.purge().wait().and(ended.unsubscribe().wait()).and(store.queue("deleted")?.delete().wait())?;
    store.temporary_queue("temporary")?;
    let mut transaction = store.transaction();
    transaction.put_metadata(format!("{part} value"), "kept").and(transaction.remove_metadata("absent"))?;
    transaction.commit().wait().map(drop)
}

/// One part is checkpointed and compacted, and the other is left to be replayed, as after a crash.
fn write_fixture(target: &Path) {
    let directory = tempfile::tempdir().unwrap();
    let options = Options::new().tune(|tuning| {
        (tuning.segment_bytes, tuning.rush_segment_bytes, tuning.index_reserve_bytes) =
            (64 << 10, 64 << 10, 0);
        tuning.checkpoint_after = Duration::MAX;
    });
    let store = options.open(&directory).unwrap();
    write_part(&store, "compacted")
        .and(store.compact().wait())
        .and_then(|()| write_part(&store, "replayed"))
        .unwrap();
    assert!(store.stats().compacted_bytes > 0);
    std::thread::sleep(Duration::from_secs(3));
    copy(directory.path(), target, &["journal", "index"]);
}

fn bodies(cursor: &Cursor) -> Vec<String> {
    cursor.browse().map(|message| String::from_utf8(message.unwrap().body().to_vec()).unwrap()).collect()
}

fn check_part(store: &Store, part: &str) {
    let (queue, topic) = (store.find_queue(part).unwrap(), store.find_topic(part).unwrap());
    assert_eq!(queue.policy().unwrap(), policy());
    assert_eq!(bodies(queue.cursor()), ["urgent", "released", "failed once", "new value"]);
    let mut consumer = queue.consumer();
    let [urgent, _, failed] = [(); 3].map(|()| consumer.recv().unwrap());
    assert_eq!(
        (urgent.header("größe"), urgent.expiry().is_some(), failed.failures()),
        (Some("注文"), true, 1)
    );
    drop((urgent, failed));
    assert!(queue.send(Message::new("again").with_duplicate_key("key")).wait().unwrap().duplicate);
    assert_eq!(queue.delayed().map(|delayed| delayed.unwrap().repeats).collect::<Vec<_>>(), [3]);
    let subscriptions: Vec<_> = topic
        .subscriptions()
        .iter()
        .map(|cursor| format!("{} {} {:?}", cursor.name(), cursor.note(), bodies(cursor)))
        .collect();
    assert_eq!(subscriptions, [r#"kept note ["news"]"#, "purged note []"]);

    store
        .in_doubt()
        .unwrap()
        .into_iter()
        .find(|prepared| prepared.xid() == part.as_bytes())
        .unwrap()
        .commit()
        .wait()
        .unwrap();
    queue.send(Message::new("newest value").with_last_value_key("key")).wait().unwrap();
    assert_eq!(bodies(queue.cursor()), ["urgent", "released", "failed once", "staged", "newest value"]);
    assert_eq!(
        store.metadata_with_prefix(part).map(|entry| entry.unwrap().1).collect::<Vec<_>>(),
        [&b"staged"[..], b"kept"]
    );
    assert!(store.forget(format!("{part} settled")).wait().unwrap());
}

#[test]
fn with_their_index_and_without() {
    std::env::var_os("STOWLOG_NEW_FIXTURE").inspect(|target| write_fixture(target.as_ref()));
    for parts in [&["journal", "index"][..], &["journal"]] {
        let directory = tempfile::tempdir().unwrap();
        copy(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/format-1"), directory.path(), parts);
        let store = Store::open(&directory).unwrap();
        assert_eq!(
            store.queues().iter().map(|queue| queue.name()).collect::<Vec<_>>(),
            ["DLQ", "compacted", "replayed"]
        );
        assert_eq!(bodies(store.queue("DLQ").unwrap().cursor()), ["dead", "dead"]);
        ["compacted", "replayed"].into_iter().for_each(|part| check_part(&store, part));
    }
}
