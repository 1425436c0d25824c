//! Consumed messages are kept for a time or a size, and nothing else about the destination changes.

use std::time::{Duration, UNIX_EPOCH};

use stowlog::{Destination, Message, Options, Overflow, Policy, Result, Store};
use stowlog_disk::Simulation;

const MINUTE: Duration = Duration::from_secs(60);

fn open(machine: &Simulation) -> Result<Store> {
    Options::new().memory(4 << 20).open_on(machine.disk(), machine.runtime())
}

fn for_an_hour() -> Policy {
    Policy { retain_for: Some(60 * MINUTE), ..Policy::default() }
}

fn replayed(store: &Store, from: &Destination) -> Result<String> {
    let target = store.queue("replayed")?;
    target.purge().wait()?;
    from.replay(.., &target)?;
    target.browse().map(|message| Ok(String::from_utf8_lossy(message?.body()).into_owned())).collect()
}

#[test]
fn each_message_is_kept_from_when_it_was_consumed_across_a_crash() -> Result<()> {
    let machine = Simulation::new(1);
    let store = open(&machine)?;
    let queue = store.queue("orders")?;
    queue.set_policy(for_an_hour()).wait()?;
    let ids = ["a", "b", "c"].map(|body| queue.send(body).wait().expect("it is sent").id);
    assert_eq!(replayed(&store, &queue)?, "");
    queue.cursor().ack(ids[1]).wait()?;
    machine.advance(40 * MINUTE);
    queue.cursor().ack(ids[0]).wait()?;
    assert_eq!(replayed(&store, &queue)?, "ab");
    machine.crash();
    drop((queue, store));
    machine.restart();

    let store = open(&machine)?;
    let queue = store.queue("orders")?;
    machine.advance(21 * MINUTE);
    assert_eq!((replayed(&store, &queue)?.as_str(), queue.stats()?.messages), ("a", 1));
    machine.advance(40 * MINUTE);
    assert_eq!(replayed(&store, &queue)?, "");
    assert_eq!(queue.consumer().recv()?.body(), "c");
    Ok(())
}

#[test]
fn a_size_keeps_the_latest_and_the_rest_is_reclaimed() -> Result<()> {
    let machine = Simulation::new(2);
    let store = open(&machine)?;
    let queue = store.queue("orders")?;
    queue.set_policy(Policy { retain_bytes: Some(8), ..Policy::default() }).wait()?;
    (0..3000).for_each(|number| drop(queue.send(format!("{number:04}"))));
    queue.purge().wait()?;
    machine.advance(MINUTE);
    assert_eq!(replayed(&store, &queue)?, "29982999");
    assert!(store.report()?.destinations[0].retained_bytes > 0);

    queue.set_policy(Policy::default()).wait()?;
    store.queue("replayed")?.delete().wait()?;
    store.compact().wait()?;
    assert_eq!(store.stats().live_bytes, 0);
    assert!(queue.replay(.., &queue).is_err());
    Ok(())
}

#[test]
fn a_range_of_time_is_replayed_once_into_its_own_queue() -> Result<()> {
    let store = Store::in_memory()?;
    let (queue, at) = (store.queue("orders")?, |minutes: u32| UNIX_EPOCH + minutes * MINUTE);
    queue.set_policy(for_an_hour()).wait()?;
    for minutes in 1..=5 {
        let message = Message::new(minutes.to_string())
            .with_timestamp(at(minutes))
            .with_duplicate_key(&minutes.to_string());
        queue.send(message).wait()?;
        queue.consumer().recv()?.ack().wait()?;
    }
    assert_eq!(queue.replay(at(2)..at(4), &queue)?, 2);
    assert_eq!(
        queue.browse().map(|message| Ok(message?.timestamp())).collect::<Result<Vec<_>>>()?,
        [at(2), at(3)]
    );
    Ok(())
}

#[test]
fn limits_last_values_and_expiry_see_only_the_backlog() -> Result<()> {
    let machine = Simulation::new(3);
    let store = open(&machine)?;
    for (name, overflow) in [("refuses", Overflow::Refuse), ("drops", Overflow::DropOldest)] {
        let queue = store.queue(name)?;
        queue
            .set_policy(Policy {
                max_messages: Some(1),
                overflow,
                dead_letter_expired: true,
                ..for_an_hour()
            })
            .wait()?;
        let soon = UNIX_EPOCH + Duration::from_millis(machine.runtime().unix_ms()) + MINUTE;
        let keyed = |body: &'static str| Message::new(body).with_last_value_key("key");
        for message in [keyed("a"), keyed("b"), Message::new("c").with_expiry(soon)] {
            queue.send(message).wait()?;
            queue.consumer().recv()?.ack().wait()?;
        }
        queue.send(Message::new("d").with_expiry(soon)).wait()?;
        assert_eq!(replayed(&store, &queue)?, "abc");
        machine.advance(2 * MINUTE);
        assert_eq!(replayed(&store, &queue)?, "ab");
        assert_eq!(store.queue("DLQ")?.purge().wait()?, 1);
    }
    Ok(())
}

#[test]
fn a_topics_message_is_consumed_when_its_last_subscriber_has_passed_it() -> Result<()> {
    let store = Store::in_memory()?;
    let topic = store.topic("news")?;
    topic.set_policy(for_an_hour()).wait()?;
    topic.send("unheard").wait()?;
    let (quick, slow) = (topic.subscribe("quick").wait()?, topic.subscribe("slow").wait()?);
    topic.send("a").wait()?;
    quick.consumer().recv()?.ack().wait()?;
    assert_eq!((replayed(&store, &topic)?.as_str(), topic.subscriber_count()), ("", 2));
    slow.unsubscribe().wait()?;
    assert_eq!(replayed(&store, &topic)?, "a");
    Ok(())
}
