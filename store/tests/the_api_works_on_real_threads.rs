//! The public API on real files and threads.

use std::pin::pin;
use std::sync::mpsc;
use std::task::{Context, Waker};
use std::time::Duration;

use stowlog::{Error, IoMode, MAX_NAME_BYTES, Message, Options, Store};
use stowlog_disk::{Disk, Runtime};

#[test]
fn many_senders_and_consumers_lose_and_double_nothing() {
    for io in [IoMode::Auto, IoMode::Threads] {
        let directory = tempfile::tempdir().unwrap();
        let options = Options::new().io(io).memory(4 << 20).max_disk(64 << 20);
        let queue = options.open(&directory).unwrap().queue("jobs").unwrap();
        let mut received: Vec<u32> = std::thread::scope(|scope| {
            let queue = &queue;
            for sender in 0..4u32 {
                scope.spawn(move || {
                    let send = |number: u32| {
                        queue
                            .send(Message::new(number.to_le_bytes().repeat(300)).with_persistence(sender > 0))
                    };
                    let sent: Vec<_> = (0..3000).map(|number| send(sender * 3000 + number)).collect();
                    sent.into_iter().for_each(|sent| _ = sent.wait().unwrap());
                });
            }
            let receive = move || {
                let mut consumer = queue.consumer();
                let number = |delivery: stowlog::Delivery| {
                    (u32::from_le_bytes(delivery.body()[..4].try_into().unwrap()), delivery.ack()).0
                };
                (0..4000).map(|_| number(consumer.recv().unwrap())).collect::<Vec<_>>()
            };
            [(); 3]
                .map(|()| scope.spawn(receive))
                .into_iter()
                .flat_map(|thread| thread.join().unwrap())
                .collect()
        });
        received.sort_unstable();
        assert!(received.into_iter().eq(0..12_000));
        drop(queue);
        assert_eq!(options.open(&directory).unwrap().queue("jobs").unwrap().stats().unwrap().messages, 0);
    }
}

#[test]
fn a_completion_can_be_awaited_waited_for_or_given_a_callback() {
    let queue = Store::in_memory().unwrap().queue("jobs").unwrap();
    let (sender, results) = mpsc::channel();
    let again = queue.clone();
    queue.send("called back").on_done(|_| panic!("a callback that panics harms nobody else"));
    queue.send("called back").on_done(move |_| sender.send(again.send("from a callback").wait()).unwrap());
    results.recv().unwrap().unwrap();
    let mut consumer = queue.consumer();
    let receive = async {
        queue.send("awaited").await?;
        consumer.recv_async().await?.ack().await
    };
    Runtime::system().block_on(receive, None).unwrap().unwrap();
    assert_eq!(queue.purge().wait().unwrap(), 3);
    assert!(consumer.recv_timeout(Duration::from_millis(10)).unwrap().is_none());
}

#[test]
fn a_send_that_is_never_waited_for_is_delivered_after_a_run_of_lone_writes() {
    let queue = Store::in_memory().unwrap().queue("jobs").unwrap();
    let mut consumer = queue.consumer();
    for _ in 0..20 {
        (0..5).for_each(|_| _ = queue.purge().wait().unwrap());
        let _untouched = queue.send("job");
        assert_eq!(consumer.recv().unwrap().body(), "job");
    }
}

#[test]
fn a_slow_disk_holds_back_an_async_sender_without_blocking_it() {
    let disk = Disk::slow_memory(Duration::from_millis(20), u64::MAX);
    let store = Options::new().memory(4 << 20).open_on(disk, Runtime::system()).unwrap();
    let queue = store.queue("jobs").unwrap();
    let sent: Vec<_> = (0..100).map(|_| queue.send(vec![0; 50_000])).collect();
    assert!(pin!(store.ready()).poll(&mut Context::from_waker(Waker::noop())).is_pending());
    assert!(store.stats().unconfirmed_bytes <= 1 << 20);
    assert!(sent.into_iter().map(|sent| sent.wait().unwrap().id).is_sorted());
}

#[test]
fn closing_finishes_the_writes_and_wakes_the_consumers() {
    let directory = tempfile::tempdir().unwrap();
    let store = Store::open(&directory).unwrap();
    let [queue, idle] = ["jobs", "idle"].map(|name| store.queue(name).unwrap());
    let sleeper = std::thread::spawn(move || idle.consumer().recv());
    let sent: Vec<_> = (0..1000).map(|_| queue.send("job")).collect();
    store.close().unwrap();
    assert!(sent.into_iter().all(|sent| sent.is_done() && sent.wait().is_ok()));
    assert!(matches!(
        (sleeper.join().unwrap(), queue.send("late").wait()),
        (Err(Error::Closed), Err(Error::Closed))
    ));
    assert_eq!(Store::open(&directory).unwrap().queue("jobs").unwrap().stats().unwrap().messages, 1000);
}

#[test]
fn any_bytes_and_any_name_come_back() {
    let directory = tempfile::tempdir().unwrap();
    let names = ["../../etc/passwd".to_owned(), "a/b\0\n注文 🚚".into(), "x".repeat(MAX_NAME_BYTES)];
    let large: Vec<u8> = (0..=250).collect::<Vec<_>>().repeat((128 << 20) / 251 + 1);
    let messages = [
        Message::new("").with_header("", ""),
        Message::new(vec![0; 4096]).with_header("é", "\0"),
        Message::new(large),
    ];
    let store = Store::open(&directory).unwrap();
    names
        .iter()
        .zip(&messages)
        .for_each(|(name, message)| drop(store.queue(name).unwrap().send(message.clone())));
    assert!(matches!(store.queue(&"x".repeat(MAX_NAME_BYTES + 1)), Err(Error::TooLarge { .. })));
    assert!(matches!(store.queue(""), Err(Error::Invalid(_))));
    let refuse = |message: Message| store.queue(&names[0]).unwrap().send(message).wait().unwrap_err();
    assert!(matches!(refuse(Message::new("").with_priority(10)), Error::Invalid(_)));
    assert!(matches!(refuse(Message::new(vec![0; stowlog::MAX_MESSAGE_BYTES + 1])), Error::TooLarge { .. }));
    drop(store);

    let store = Store::open(&directory).unwrap();
    for (name, message) in names.iter().zip(&messages) {
        let delivery = store.find_queue(name).unwrap().consumer().recv().unwrap();
        assert!(delivery.body() == message.body() && delivery.headers().eq(message.headers()));
    }
}

#[test]
fn a_directory_that_is_in_use_or_someone_elses_is_refused_untouched() {
    let directory = tempfile::tempdir().unwrap();
    let store = Store::open(&directory).unwrap();
    assert!(matches!(Store::open(&directory), Err(Error::Locked(_))));
    store.queue("jobs").unwrap().send("still works").wait().unwrap();

    for foreign in ["notes.txt", "journal/monday.txt", "index/page.html"] {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join(foreign);
        std::fs::create_dir_all(path.parent().unwrap()).and_then(|()| std::fs::write(&path, "mine")).unwrap();
        assert!(matches!(Store::open(&directory), Err(Error::NotAStore { .. })), "{foreign}");
        let count = |path: &std::path::Path| path.read_dir().unwrap().count();
        assert_eq!((count(directory.path()), count(path.parent().unwrap())), (1, 1));
    }
}

#[test]
fn opening_waits_for_the_directory_as_long_as_it_is_told_to() -> stowlog::Result<()> {
    let directory = tempfile::tempdir()?;
    let open = |timeout| Options::new().lock_timeout(timeout).open(&directory);
    let primary = open(Duration::ZERO)?;
    assert!(matches!(open(Duration::from_millis(60)), Err(Error::Locked(_))));
    std::thread::scope(|scope| {
        let standby = scope.spawn(|| open(Duration::MAX));
        std::thread::sleep(Duration::from_millis(60));
        primary.queue("jobs")?.send("last").wait()?;
        primary.close()?;
        assert_eq!(standby.join().unwrap()?.queue("jobs")?.stats()?.messages, 1);
        Ok(())
    })
}

#[test]
fn the_stats_count_every_file() -> stowlog::Result<()> {
    let directory = tempfile::tempdir()?;
    let store = Store::open(&directory)?;
    assert!(store.stats().disk_bytes > 0);
    store.queue("jobs")?.send(vec![1; 9 << 20]).wait()?;
    store.compact().wait()?;
    store.close()?;
    let mut total = 0;
    for folder in ["journal", "index", "spill"] {
        for file in std::fs::read_dir(directory.path().join(folder))? {
            total += file?.metadata()?.len();
        }
    }
    assert_eq!(store.stats().disk_bytes, total);
    Ok(())
}

#[test]
fn one_poll_filters_only_a_few_large_messages() -> stowlog::Result<()> {
    let queue = Store::in_memory()?.queue("jobs")?;
    let large = Message::new("").with_header("text", &"x".repeat(64 << 10));
    (0..50).try_for_each(|_| queue.send(large.clone()).wait().map(drop))?;
    let (judged, judgements) = mpsc::channel();
    let mut consumer = queue.consumer().with_filter(move |_| {
        judged.send(()).unwrap();
        stowlog::Verdict::Skip
    });
    assert!(consumer.poll_try_recv(&mut Context::from_waker(Waker::noop())).is_pending());
    let at_once = judgements.try_iter().count();
    assert!((1..10).contains(&at_once), "{at_once}");
    assert!(consumer.try_recv()?.is_none());
    assert_eq!(at_once + judgements.try_iter().count(), 50);
    Ok(())
}
