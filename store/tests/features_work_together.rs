//! Limits, last values, filters, timers and a full disk, where they meet.

mod support;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use stowlog::{Durability, Error, Message, Overflow, Policy, Verdict};
use support::{Machine, bodies};

fn limit(messages: u64, overflow: Overflow) -> Policy {
    Policy { max_messages: Some(messages), overflow, ..Policy::default() }
}

#[test]
fn a_large_send_goes_through_after_a_write_that_stored_nothing() {
    let machine = Machine::new(|options| options.durability(Durability::Periodic(Duration::MAX)));
    let queue = machine.store.queue("jobs").unwrap();
    let keyed = || queue.send(Message::new("once").with_duplicate_key("key")).wait().unwrap();
    keyed();
    machine.simulation.advance(Duration::from_secs(10));
    assert!(keyed().duplicate);
    let before = machine.simulation.runtime().elapsed();
    queue.send(vec![0; 1 << 20]).wait().unwrap();
    assert_eq!(machine.simulation.runtime().elapsed(), before, "it waited for a timer");
}

#[test]
fn a_filter_is_offered_all_that_is_given_back_while_it_runs() {
    let machine = Machine::new(|options| options);
    let queue = machine.store.queue("jobs").unwrap();
    (0..5001).for_each(|_| drop(queue.send("job")));
    let mut first = queue.consumer();
    let held = Arc::new(Mutex::new((0..5000).map(|_| first.recv().unwrap()).collect::<Vec<_>>()));
    let mut second = queue.consumer().with_filter(move |_| {
        held.lock().unwrap().clear();
        Verdict::Take
    });
    assert_eq!(std::iter::from_fn(|| second.try_recv().unwrap().map(|job| drop(job.ack()))).count(), 5001);
}

#[test]
fn a_limit_that_refuses_counts_what_is_staged_and_not_what_is_replaced() {
    let machine = Machine::new(|options| options);
    let queue = machine.store.queue("readings").unwrap();
    queue.set_policy(limit(2, Overflow::Refuse)).wait().unwrap();
    let mut transaction = machine.store.transaction();
    transaction.send(&queue, "staged").unwrap();
    let prepared = transaction.prepare("xid").wait().unwrap();
    ["old", "new"]
        .into_iter()
        .for_each(|body| _ = queue.send(Message::new(body).with_last_value_key("attic")).wait().unwrap());
    assert!(matches!(queue.send("one too many").wait(), Err(Error::LimitReached(_))));
    prepared.rollback().wait().unwrap();
    queue.send("room again").wait().unwrap();
    assert_eq!(bodies(queue.cursor()), ["new", "room again"]);
}

#[test]
fn dropping_the_oldest_takes_one_that_is_backing_off_and_needs_little_room() {
    let machine = Machine::new(|options| options.max_disk(8 << 20));
    let topic = machine.store.topic("news").unwrap();
    drop(topic.set_policy(Policy { backoff: Duration::from_secs(60), ..limit(1, Overflow::DropOldest) }));
    let subscriptions: Vec<_> =
        (0..200).map(|number| topic.subscribe(&number.to_string()).wait().unwrap()).collect();
    topic.send("resting").wait().unwrap();
    subscriptions[0].consumer().recv().unwrap().reject("later").wait().unwrap();
    (0..600).for_each(|number| {
        drop(topic.send(Message::new(number.to_string()).with_delay(Duration::from_secs(1))))
    });
    machine.simulation.advance(Duration::from_secs(2));
    assert!(subscriptions.iter().all(|subscription| bodies(subscription) == ["599"]));
}

#[test]
fn keys_and_timers_go_with_their_subscribers_and_destinations() {
    let mut machine = Machine::new(|options| options);
    let (topic, queue) = (machine.store.topic("news").unwrap(), machine.store.queue("later").unwrap());
    let mut staying = topic.subscribe("staying").wait().unwrap().consumer();
    let (leaving, key) = (topic.subscribe_temporary().unwrap(), |number: usize| format!("{number:<200}"));
    for number in 0..5000 {
        drop(topic.send(Message::new("").with_last_value_key(&key(number))));
        drop(staying.recv().unwrap().ack());
    }
    (0..60_000).for_each(|_| drop(queue.send(Message::new("").with_delay(Duration::from_secs(1 << 25)))));
    drop((topic.send("keeps the topic from being empty"), leaving, queue.delete()));
    machine.store.flush().wait().unwrap();
    machine.crash();
    machine.simulation.advance(Duration::from_secs(20));
    assert!(machine.store.stats().index_bytes < 1 << 20, "{:?}", machine.store.stats());
}

#[test]
fn neither_metadata_nor_a_poison_message_keeps_a_full_disk_from_draining() {
    let machine = Machine::new(|options| options.max_disk(8 << 20));
    let queue = machine.store.queue("jobs").unwrap();
    drop((queue.set_policy(Policy { max_failures: Some(1), ..Policy::default() }), queue.send("poison")));
    let put = |key: usize, value: Option<&[u8]>| {
        let mut transaction = machine.store.transaction();
        match value {
            Some(value) => transaction.put_metadata(key.to_string(), value)?,
            None => transaction.remove_metadata(key.to_string())?,
        }
        transaction.commit().wait()
    };
    let sent = (0..)
        .take_while(|key| put(*key, Some(&[7; 16_000])).and(queue.send(vec![0; 16_000]).wait()).is_ok())
        .count();
    assert!(matches!(
        (0..50).try_for_each(|key| put(1000 + key, Some(&[7; 16_000])).map(drop)),
        Err(Error::DiskFull)
    ));

    let mut consumer = queue.consumer();
    consumer.recv().unwrap().reject("no good").wait().unwrap();
    for key in 0..sent {
        let delivery = consumer.recv().unwrap();
        assert_eq!(delivery.body().len(), 16_000);
        delivery.ack().wait().and(put(key, None)).unwrap();
    }
    queue.send("room again").wait().unwrap();
}
