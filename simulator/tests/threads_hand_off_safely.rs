//! The store's real threads under shuttle, which picks their interleaving and fails on a deadlock. Time
//! stands still there, so no timer can make up for a lost wake-up.
//!
//! `RUSTFLAGS="--cfg shuttle" cargo test -p stowlog-simulator --test threads_hand_off_safely`
#![cfg(shuttle)]

use std::pin::pin;
use std::task::{Context, Waker};

use shuttle::scheduler::{PctScheduler, RandomScheduler};
use shuttle::sync::mpsc;
use shuttle::thread::spawn;
use shuttle::{Config, MaxSteps, Runner};
use stowlog::{Error, Message, Options, Queue, Store};

/// Runs `scenario` on a new store, under seeded random schedules and under ones that starve some threads.
fn check(scenario: fn(&Store, Queue)) {
    let schedules = std::env::var("SCHEDULES").map_or(100, |count| count.parse().unwrap());
    let options = Options::new().tune(|tuning| {
        let budget = &mut tuning.budget;
        (budget.slab_bytes, budget.window_bytes, budget.recent_bytes, budget.spill_bytes) =
            (16 << 10, 16 << 10, 4 << 10, 16 << 10);
        (tuning.segment_bytes, tuning.checkpoint_bytes, tuning.transaction_bytes) =
            (32 << 10, 32 << 10, 4 << 10);
    });
    let run = move || {
        let store = options.in_memory().unwrap();
        scenario(&store, store.queue("jobs").unwrap());
        store.close().unwrap();
    };
    let mut config = Config::new();
    (config.stack_size, config.max_steps) = (1 << 20, MaxSteps::FailAfter(2_000_000));
    Runner::new(RandomScheduler::new_from_seed(1, schedules), config.clone()).run(run.clone());
    Runner::new(PctScheduler::new_from_seed(1, 5, schedules), config).run(run);
}

fn body() -> Message {
    Message::new(vec![7; 6000])
}

#[test]
fn blocking_senders_and_competing_consumers_all_finish() {
    check(|_, queue| {
        let send = |queue: Queue, persistent| {
            spawn(move || {
                (0..4).for_each(|_| _ = queue.send(body().with_persistence(persistent)).wait().unwrap())
            })
        };
        let receive = |queue: Queue| {
            spawn(move || {
                let mut consumer = queue.consumer();
                drop(consumer.recv().unwrap());
                (0..6).for_each(|_| consumer.recv().unwrap().ack().wait().unwrap());
            })
        };
        let threads = [
            receive(queue.clone()),
            receive(queue.clone()),
            send(queue.clone(), true),
            send(queue.clone(), true),
            send(queue.clone(), false),
        ];
        threads.into_iter().for_each(|thread| thread.join().unwrap());
        assert_eq!(queue.stats().unwrap().messages, 0);
    });
}

#[test]
fn a_callback_may_panic_write_again_or_close_the_store() {
    check(|store, queue| {
        let ((sender, results), store, again) = (mpsc::channel(), store.clone(), queue.clone());
        queue.send(body()).on_done(|_| std::panic::resume_unwind(Box::new("the callback fails")));
        queue.send(body()).on_done(move |first| {
            sender.send(first.and(again.send(body()).wait()).and(store.close())).unwrap()
        });
        results.recv().unwrap().unwrap();
    });
}

#[test]
fn a_dropped_future_strands_neither_its_write_nor_another_consumer() {
    check(|_, queue| {
        let (mut abandoned, mut patient) = (queue.consumer(), queue.consumer());
        assert!(pin!(abandoned.recv_async()).poll(&mut Context::from_waker(Waker::noop())).is_pending());
        let receiver = spawn(move || (0..6).for_each(|_| drop(patient.recv().unwrap().ack())));
        for _ in 0..2 {
            queue.send(body()).wait().unwrap();
            drop(pin!(queue.send(body())).poll(&mut Context::from_waker(Waker::noop())));
            drop(queue.send(body()));
        }
        receiver.join().unwrap();
    });
}

#[test]
fn closing_with_writes_in_flight_answers_everyone() {
    check(|store, queue| {
        let (idle, large, for_transaction) = (store.queue("idle").unwrap(), queue.clone(), store.clone());
        let sleeper = spawn(move || assert!(matches!(idle.consumer().recv(), Err(Error::Closed))));
        let sender = spawn(move || {
            let sent: Vec<_> = (0..8).map(|_| queue.send(body())).collect();
            assert!(sent.into_iter().all(|sent| matches!(sent.wait(), Ok(_) | Err(Error::Closed))));
        });
        let committer = spawn(move || {
            let mut transaction = for_transaction.transaction();
            let outcome = (0..3)
                .try_for_each(|_| transaction.send(&large, body()))
                .and_then(|()| transaction.commit().wait());
            assert!(matches!(outcome, Ok(_) | Err(Error::Closed)));
        });
        store.queue("other").unwrap().send(body()).wait().unwrap();
        store.close().unwrap();
        [sleeper, sender, committer].into_iter().for_each(|thread| thread.join().unwrap());
    });
}
