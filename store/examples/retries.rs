//! Back-off and dead letters, and a send that is safe to retry.

use std::time::Duration;

use stowlog::{Message, Policy, Store};

fn main() -> stowlog::Result<()> {
    let store = Store::in_memory()?;
    let payments = store.queue("payments")?;
    payments
        .set_policy(Policy { max_failures: Some(3), backoff: Duration::from_millis(20), ..Policy::default() })
        .wait()?;

    for _ in 0..2 {
        let sent = payments.send(Message::new("charge 12.50").with_duplicate_key("order 7")).wait()?;
        println!("sent {}, duplicate: {}", sent.id, sent.duplicate);
    }

    let mut consumer = payments.consumer();
    for _ in 0..3 {
        let payment = consumer.recv()?;
        println!("attempt {}", payment.failures() + 1);
        payment.reject("the card was declined").wait()?;
    }

    let dead = store.queue("DLQ")?;
    for letter in dead.browse() {
        println!("{:?}", letter?.dead_letter());
    }
    let retried =
        dead.cursor().move_to(&payments, |letter| Some(Message::from(letter).with_dead_letter(None)))?;
    println!("moved {retried} back");
    Ok(())
}
