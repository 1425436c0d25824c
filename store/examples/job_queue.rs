//! A durable job queue, shared by a few worker threads.

use stowlog::Store;

fn main() -> stowlog::Result<()> {
    let directory = tempfile::tempdir()?;
    let jobs = Store::open(&directory)?.queue("jobs")?;

    // Sends that are in flight together share their writes.
    let sent: Vec<_> = (0..10).map(|photo| jobs.send(format!("resize photo {photo}"))).collect();
    for completion in sent {
        completion.wait()?;
    }

    let work = |worker: usize| -> stowlog::Result<()> {
        let mut consumer = jobs.consumer();
        while let Some(job) = consumer.try_recv()? {
            println!("worker {worker}: {:?}", job.body());
            job.ack().wait()?;
        }
        Ok(())
    };
    std::thread::scope(|scope| {
        let workers = [1, 2, 3].map(|worker| scope.spawn(move || work(worker)));
        workers.into_iter().try_for_each(|worker| worker.join().expect("no worker panics"))
    })
}
