//! A queue inside an async service. The store needs no runtime, so any other would do as well.

use stowlog::Store;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let directory = tempfile::tempdir()?;
    let emails = Store::open(&directory)?.queue("emails")?;

    let mut consumer = emails.consumer();
    let mailer = tokio::spawn(async move {
        for _ in 0..3 {
            let email = consumer.recv_async().await?;
            println!("sending {:?}", email.body());
            email.ack().await?;
        }
        Ok::<_, stowlog::Error>(())
    });

    for subject in ["welcome", "your invoice", "goodbye"] {
        let sent = emails.send(subject).await?;
        println!("queued as {}", sent.id);
    }
    Ok(mailer.await??)
}
