//! Priorities, delays, repeats, expiry, and a queue that keeps only the latest value of each key.

use std::time::{Duration, SystemTime};

use stowlog::{Message, Overflow, Policy, Store};

fn main() -> stowlog::Result<()> {
    let store = Store::in_memory()?;
    let tasks = store.queue("tasks")?;
    let moment = Duration::from_millis(50);

    tasks.send("routine").wait()?;
    tasks.send(Message::new("urgent").with_priority(9)).wait()?;
    tasks.send(Message::new("too late").with_expiry(SystemTime::now() - moment)).wait()?;
    tasks.send(Message::new("heartbeat").with_delay(moment).with_repeat(moment, 2)).wait()?;
    let reminder = tasks.send(Message::new("reminder").with_delay(Duration::from_secs(3600))).wait()?;
    println!("cancelled the reminder: {}", tasks.cancel(reminder.id).wait()?);

    let mut consumer = tasks.consumer();
    while let Some(task) = consumer.recv_timeout(4 * moment)? {
        println!("{:?}", task.body());
        task.ack().wait()?;
    }

    let readings = store.queue("readings")?;
    readings
        .set_policy(Policy { max_messages: Some(1000), overflow: Overflow::DropOldest, ..Policy::default() })
        .wait()?;
    for (sensor, degrees) in [("attic", "31"), ("cellar", "12"), ("attic", "33")] {
        readings.send(Message::new(degrees).with_last_value_key(sensor)).wait()?;
    }
    for reading in readings.browse() {
        let reading = reading?;
        println!("{:?} reads {:?}", reading.last_value_key(), reading.body());
    }
    Ok(())
}
