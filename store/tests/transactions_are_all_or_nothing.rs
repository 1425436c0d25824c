//! Small, large and prepared transactions, moves, and metadata.

mod support;

use std::time::{Duration, UNIX_EPOCH};

use stowlog::{Error, Message};
use support::{Machine, bodies};

#[test]
fn a_small_transaction_is_one_write() {
    let machine = Machine::new(|options| options);
    let [input, output] = ["in", "out"].map(|name| machine.store.queue(name).unwrap());
    input.send("order").wait().unwrap();
    let order = input.consumer().recv().unwrap();
    machine.store.flush().wait().unwrap();
    let (before, mut transaction) = (machine.simulation.operations(), machine.store.transaction());
    transaction
        .send(&output, "invoice")
        .and(transaction.put_metadata("last", "7"))
        .and(transaction.ack(order))
        .unwrap();
    transaction.commit().wait().unwrap();
    assert_eq!(machine.simulation.operations() - before, 1);
    assert_eq!((bodies(input.cursor()).len(), bodies(output.cursor())), (0, vec!["invoice".into()]));
    assert_eq!(machine.store.metadata("last").unwrap().unwrap(), b"7");
}

#[test]
fn a_transaction_larger_than_memory_is_whole_or_absent_after_a_crash_and_holds_up_nobody() {
    let mut outcomes = Vec::new();
    for operations in [1, 40, 150] {
        let mut machine = Machine::new(|options| options);
        let [queue, other] = ["big", "other"].map(|name| machine.store.queue(name).unwrap());
        let mut transaction = machine.store.transaction();
        (0..3000).for_each(|number| transaction.send(&queue, format!("{number:<2000}")).unwrap());
        other.send("meanwhile").wait().unwrap();
        assert_eq!(queue.stats().unwrap().messages, 0);
        machine.simulation.crash_after(operations);
        transaction.commit().wait().ok();
        machine.crash();

        let found = bodies(machine.store.queue("big").unwrap().cursor());
        assert!(found.is_empty() || found.iter().cloned().eq((0..3000).map(|number| number.to_string())));
        outcomes.push(found.len());
    }
    assert_eq!(outcomes, [0, 3000, 3000]);
}

#[test]
fn a_prepared_acknowledgement_is_passed_by_until_it_is_decided() {
    let mut machine = Machine::new(|options| options);
    let queue = machine.store.queue("jobs").unwrap();
    let soon = UNIX_EPOCH + Duration::from_millis(machine.simulation.runtime().unix_ms() + 5000);
    drop((queue.send(Message::new("expiring").with_expiry(soon)), queue.send("kept"), queue.send("purged")));
    let mut consumer = queue.consumer();
    for xid in ["first", "second"] {
        let mut transaction = machine.store.transaction();
        transaction.ack(consumer.recv().unwrap()).and(transaction.send(&queue, xid)).unwrap();
        transaction.prepare(xid).wait().unwrap();
    }
    assert!(matches!(machine.store.transaction().prepare("first").wait(), Err(Error::Invalid(_))));
    assert_eq!(queue.purge().wait().unwrap(), 1);
    machine.simulation.advance(Duration::from_secs(10));
    machine.crash();

    let queue = machine.store.queue("jobs").unwrap();
    assert!(queue.consumer().try_recv().unwrap().is_none());
    assert_eq!(queue.stats().map(|stats| (stats.messages, stats.held)).unwrap(), (2, 2));
    let [first, second] = machine.store.in_doubt().unwrap().try_into().unwrap();
    assert_eq!((first.xid(), second.xid()), (&b"first"[..], &b"second"[..]));
    first.clone().commit().wait().unwrap();
    assert!(matches!(first.rollback().wait(), Err(Error::Deleted)));
    second.settle(false).wait().unwrap();
    machine.crash();

    assert_eq!(bodies(machine.store.queue("jobs").unwrap().cursor()), ["kept", "first"]);
    assert!(machine.store.in_doubt().unwrap().is_empty());
    let heuristics = machine.store.heuristics().unwrap();
    assert_eq!(
        heuristics.iter().map(|record| (&record.xid[..], record.committed)).collect::<Vec<_>>(),
        [(&b"second"[..], false)]
    );
    assert_eq!([(); 2].map(|()| machine.store.forget("second").wait().unwrap()), [true, false]);
}

#[test]
fn of_two_transactions_that_acknowledge_one_message_only_the_first_commits() {
    let machine = Machine::new(|options| options);
    let [input, output] = ["in", "out"].map(|name| machine.store.queue(name).unwrap());
    let id = input.send("order").wait().unwrap().id;
    let [first, second] = ["first", "second"].map(|name| {
        let mut transaction = machine.store.transaction();
        transaction.send(&output, name).and(transaction.ack_id(input.cursor(), id)).unwrap();
        transaction.commit()
    });
    assert!(matches!((first.wait(), second.wait()), (Ok(_), Err(Error::Gone(gone))) if gone == id));
    assert_eq!(bodies(output.cursor()), ["first"]);
}

#[test]
fn a_move_cut_short_leaves_each_message_in_one_place() {
    let mut machine = Machine::new(|options| options);
    let [from, to] = ["from", "to"].map(|name| machine.store.queue(name).unwrap());
    let all: Vec<_> = (0..2000).map(|number| number.to_string()).collect();
    all.iter().for_each(|body| drop(from.send(body.as_str())));
    machine.store.flush().wait().unwrap();
    machine.simulation.crash_after(12);
    assert!(from.cursor().move_to(&to, |message| Some(message.into())).is_err());
    machine.crash();

    let [from, to] = ["from", "to"].map(|name| machine.store.queue(name).unwrap());
    let (moved, left) = (bodies(to.cursor()), bodies(from.cursor()));
    assert!(!moved.is_empty() && !left.is_empty());
    assert_eq!([moved, left.clone()].concat(), all);
    let sevens = from
        .cursor()
        .copy_to(&from, |message| message.body().ends_with(b"7").then(|| message.into()))
        .unwrap();
    assert_eq!(sevens as usize, left.iter().filter(|body| body.ends_with('7')).count());
    assert_eq!(from.stats().unwrap().messages, left.len() as u64 + sevens);
}
