//! Consume, produce and record a position in one step; then a two-phase commit across a restart.

use stowlog::Store;

fn main() -> stowlog::Result<()> {
    let directory = tempfile::tempdir()?;
    let store = Store::open(&directory)?;
    let (orders, invoices) = (store.queue("orders")?, store.queue("invoices")?);
    orders.send("order 7").wait()?;

    let mut transaction = store.transaction();
    transaction.ack(orders.consumer().recv()?)?;
    transaction.send(&invoices, "invoice for order 7")?;
    transaction.put_metadata("last invoice", "7")?;
    transaction.commit().wait()?;

    let mut transaction = store.transaction();
    transaction.send(&invoices, "invoice for order 8")?;
    transaction.prepare("branch 1 of global transaction 42").wait()?;
    store.close()?;

    // After a restart, the coordinator asks what is in doubt, and decides it.
    let store = Store::open(&directory)?;
    for prepared in store.in_doubt()? {
        println!("committing {:?}", String::from_utf8_lossy(prepared.xid()));
        prepared.commit().wait()?;
    }
    println!("{} invoices", store.queue("invoices")?.stats()?.messages);
    Ok(())
}
