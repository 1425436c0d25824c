//! What was acknowledged never returns, what was not always does, and it is flagged if anyone may have had it.

mod support;

use stowlog::{Durability, Verdict};
use support::{Machine, bodies};

#[test]
fn exactly_the_unacknowledged_return() {
    let mut machine = Machine::new(|options| options);
    let queue = machine.store.queue("jobs").unwrap();
    (1..=10).for_each(|number| drop(queue.send(number.to_string())));
    let mut consumer = queue.consumer();
    let mut deliveries: Vec<_> = (1..=10).map(|_| consumer.recv().unwrap()).collect();
    deliveries.remove(8).ack().wait().unwrap();
    deliveries.remove(4).ack().wait().unwrap();
    machine.crash();

    let queue = machine.store.queue("jobs").unwrap();
    assert_eq!(bodies(queue.cursor()), ["1", "2", "3", "4", "6", "7", "8", "10"]);
    assert_eq!(queue.stats().map(|stats| (stats.messages, stats.bytes)).unwrap(), (8, 9));
}

#[test]
fn three_subscribers_each_resume_where_they_were_over_one_copy() {
    let mut machine = Machine::new(|options| options);
    let topic = machine.store.topic("prices").unwrap();
    let subscriptions = ["a", "b", "c"].map(|name| topic.subscribe(name).wait().unwrap());
    (0..4).for_each(|number| drop(topic.send(format!("{number:<10000}"))));
    for (subscription, count) in subscriptions.iter().zip([0, 1, 3]) {
        let mut consumer = subscription.consumer();
        (0..count).for_each(|_| consumer.recv().unwrap().ack().wait().unwrap());
    }
    machine.store.compact().wait().unwrap();
    assert!((40_000..41_000).contains(&machine.store.stats().live_bytes));
    machine.crash();

    let left: Vec<_> = machine
        .store
        .topic("prices")
        .unwrap()
        .subscriptions()
        .iter()
        .map(|cursor| bodies(cursor).concat())
        .collect();
    assert_eq!(left, ["0123", "123", "3"]);
}

#[test]
fn a_dropped_delivery_comes_again_in_its_place_and_flagged() {
    let machine = Machine::new(|options| options);
    let queue = machine.store.queue("jobs").unwrap();
    ["a", "b"].into_iter().for_each(|body| drop(queue.send(body)));
    let mut consumer = queue.consumer();
    assert!(!consumer.recv().unwrap().redelivered());
    let again = [(); 2].map(|()| consumer.recv().unwrap());
    assert_eq!(
        again.each_ref().map(|delivery| (delivery.body()[0], delivery.redelivered(), delivery.failures())),
        [(b'a', true, 0), (b'b', false, 0)]
    );
}

#[test]
fn a_crash_flags_what_was_held_at_no_write_for_each_delivery() {
    let mut machine = Machine::new(|options| options);
    let queue = machine.store.queue("jobs").unwrap();
    (0..10_000).for_each(|_| drop(queue.send("job")));
    machine.store.compact().wait().unwrap();
    let (before, mut consumer) = (machine.store.stats().appended_bytes, queue.consumer());
    let held: Vec<_> = (0..2000).map(|_| consumer.recv().unwrap()).collect();
    assert!(machine.store.stats().appended_bytes - before < 20 * 4096);
    machine.crash();
    drop(held);

    let mut consumer = machine.store.queue("jobs").unwrap().consumer();
    let flags: Vec<_> =
        std::iter::from_fn(|| consumer.try_recv().unwrap().map(|job| (job.redelivered(), job.ack()).0))
            .collect();
    assert!(flags[..2000].iter().all(|flag| *flag) && flags[6000..].iter().all(|flag| !flag));
}

#[test]
fn a_filter_sees_each_message_of_a_backlog_once() {
    let machine = Machine::new(|options| options);
    let queue = machine.store.queue("jobs").unwrap();
    (0..30_000).for_each(|number| drop(queue.send(number.to_string())));
    let seen = std::sync::Arc::new(std::sync::atomic::AtomicUsize::new(0));
    let counter = seen.clone();
    let mut consumer = queue.consumer().with_filter(move |message| {
        counter.fetch_add(1, std::sync::atomic::Ordering::Relaxed);
        if message.body().ends_with(b"9999") { Verdict::Take } else { Verdict::Skip }
    });
    for expected in ["9999", "19999", "29999"] {
        let delivery = consumer.recv().unwrap();
        assert_eq!(delivery.body(), expected);
        delivery.ack().wait().unwrap();
    }
    assert!(consumer.try_recv().unwrap().is_none());
    assert_eq!(seen.load(std::sync::atomic::Ordering::Relaxed), 30_000);
    assert_eq!(queue.stats().unwrap().messages, 29_997);
}

#[test]
fn only_concurrent_dispatch_delivers_before_the_sync_and_no_id_comes_twice() {
    for (durability, may_be_lost) in [(Durability::Sync, false), (Durability::ConcurrentDispatch, true)] {
        let (mut machine, mut ids, mut lost) =
            (Machine::new(|options| options.durability(durability)), Vec::new(), 0);
        for _ in 0..40 {
            let queue = machine.store.queue("jobs").unwrap();
            queue.purge().wait().unwrap();
            (0..3).for_each(|_| drop(queue.send(vec![0; 60_000])));
            machine.simulation.runtime().block_on(machine.store.ready(), None).unwrap().unwrap();
            let seen: Vec<_> = queue.browse().take(2).map(|message| message.unwrap().id()).collect();
            machine.crash();
            lost += seen.len().saturating_sub(bodies(machine.store.queue("jobs").unwrap().cursor()).len());
            ids.extend(seen);
        }
        assert_eq!(lost > 0, may_be_lost);
        assert!(ids.len() == 80 && ids.is_sorted_by(|a, b| a < b));
    }
}
