//! Durable subscriptions, one of them filtered, that outlive the program.

use stowlog::{Message, Store, Verdict};

fn main() -> stowlog::Result<()> {
    let directory = tempfile::tempdir()?;
    {
        let prices = Store::open(&directory)?.topic("prices")?;
        prices.subscribe("audit").wait()?;
        prices.subscribe_with("gold desk", "XAU").wait()?;
        for (symbol, price) in [("EUR", "1.08"), ("XAU", "2650"), ("JPY", "157")] {
            prices.send(Message::new(price).with_header("symbol", symbol)).wait()?;
        }
    }

    for subscription in Store::open(&directory)?.topic("prices")?.subscriptions() {
        let wanted = subscription.note().to_owned();
        let mut consumer = subscription.consumer().with_filter(move |price| {
            if wanted.is_empty() || price.header("symbol") == Some(&wanted) {
                Verdict::Take
            } else {
                Verdict::Discard
            }
        });
        while let Some(price) = consumer.try_recv()? {
            println!("{} gets {price:?}", subscription.name(), price = price.body());
            price.ack().wait()?;
        }
    }
    Ok(())
}
