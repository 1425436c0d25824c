//! A consumer who drains a backlog finds its next message in memory, whatever the size of the messages.

mod support;

use std::time::Duration;

use stowlog_disk::Faults;
use support::{Machine, bodies};

#[test]
fn the_next_message_has_been_read_already() {
    for body_bytes in [100, 4 << 10, 40 << 10, 200 << 10] {
        let mut machine = Machine::new(|options| options.memory(32 << 20));
        let queue = machine.store.queue("backlog").unwrap();
        for _ in 0..20 {
            queue.send("x".repeat(body_bytes)).wait().unwrap();
        }
        machine.crash();

        let queue = machine.store.queue("backlog").unwrap();
        let mut consumer = queue.consumer();
        for _ in 0..10 {
            consumer.recv().unwrap().ack().wait().unwrap();
        }
        machine.simulation.advance(Duration::from_millis(1));
        machine.simulation.set_faults(Faults { read_error: 1.0, ..Faults::default() });
        consumer.recv().unwrap().ack().wait().unwrap();
        machine.simulation.set_faults(Faults::default());
        assert_eq!(bodies(queue.cursor()).len(), 9);
    }
}
