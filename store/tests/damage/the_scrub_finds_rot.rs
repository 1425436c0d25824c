//! A running store finds damage in data that nobody reads, and does little to find it.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use stowlog::Event;

use crate::fixture::*;

const MINUTE: Duration = Duration::from_secs(60);

#[test]
fn a_rotten_message_is_reported_once_a_pass() {
    let (machine, events) = (FIXTURE.fork(0), Arc::new(Mutex::new(Vec::new())));
    let seen = events.clone();
    let options = options().on_event(move |event| seen.lock().unwrap().push(event));
    let store = options.open_on(machine.disk(), machine.runtime()).unwrap();
    let (&(_, id), body) = FIXTURE.live.iter().find(|(_, body)| body.starts_with(b"<cold")).unwrap();
    find(body).into_iter().for_each(|(name, offset)| machine.flip_bit(name, offset * 8));

    machine.advance(90 * MINUTE);
    assert!(matches!(&events.lock().unwrap()[..], [Event::Damaged(damaged)] if damaged.id == id));
    let operations = machine.operations();
    machine.advance(22 * 60 * MINUTE);
    assert_eq!((machine.operations(), store.stats().damaged_messages), (operations, 1));
    machine.advance(2 * 60 * MINUTE);
    assert_eq!(store.stats().damaged_messages, 2);
}

#[test]
fn a_rotten_snapshot_is_written_again() {
    let ((name, offset), machine) = (in_snapshot(), FIXTURE.fork(0));
    let store = open(&machine).unwrap();
    machine.flip_bit(name, offset * 8);
    machine.advance(MINUTE);
    store.close().unwrap();

    remove(&machine, INDEX);
    assert_eq!(verify(&machine).damage, []);
    assert!(receive_all(&open(&machine).unwrap()).unwrap().contents == FIXTURE.live);
}
