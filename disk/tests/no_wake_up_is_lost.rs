//! Workers, notifiers and events, on real threads and in the simulation.

use std::future::{pending, poll_fn, ready};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::channel;
use std::thread;
use std::time::Duration;

use stowlog_disk::{Event, Notifier, Runtime, Simulation, Step, Worker};

fn runtimes() -> [Runtime; 2] {
    [Runtime::system(), Simulation::new(1).runtime()]
}

#[test]
fn every_ring_is_answered() {
    for runtime in runtimes() {
        let (notifier, (requests, inbox)) = (Notifier::default(), channel::<Option<Arc<Event>>>());
        let step = move || match inbox.try_recv() {
            Ok(Some(event)) => {
                event.set();
                Step::Idle
            }
            Ok(None) => Step::Done,
            Err(_) => Step::Idle,
        };
        let worker = runtime.spawn("echo", &notifier, step).unwrap();
        for round in 0..2000 {
            let event = Arc::new(Event::default());
            requests.send(Some(event.clone())).unwrap();
            notifier.notify();
            if round % 2 == 0 {
                runtime.wait(&event);
            } else {
                runtime.block_on(poll_fn(|context| event.poll(context.waker())), None).unwrap();
            }
            assert!(event.is_set());
        }
        requests.send(None).unwrap();
        notifier.waker().wake();
        worker.join();
    }
}

#[test]
fn one_event_releases_every_thread() {
    let (event, released) = (Event::default(), AtomicU64::new(0));
    thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| {
                Runtime::system().wait(&event);
                released.fetch_add(1, Relaxed);
            });
        }
        thread::sleep(Duration::from_millis(20));
        assert_eq!(released.load(Relaxed), 0);
        event.set();
    });
    assert_eq!(released.into_inner(), 8);
}

#[test]
fn a_time_out_polls_first_and_then_waits_its_time() {
    let time = Duration::from_millis(10);
    for runtime in runtimes() {
        assert_eq!(runtime.block_on(ready(1), Some(Duration::ZERO)), Some(1));
        assert_eq!(runtime.block_on(ready(2), Some(Duration::MAX)), Some(2));
        assert_eq!(runtime.block_on(pending::<()>(), Some(time)), None);
        assert!(runtime.elapsed() >= time);
    }
}

#[test]
fn a_worker_can_join_itself() {
    for runtime in runtimes() {
        let (notifier, (own, inbox), joined) =
            (Notifier::default(), channel::<Worker>(), Arc::new(Event::default()));
        let report = joined.clone();
        let step = move || {
            let Ok(worker) = inbox.try_recv() else { return Step::Idle };
            worker.join();
            report.set();
            Step::Done
        };
        let worker = runtime.spawn("selfish", &notifier, step).unwrap();
        assert!(!worker.is_current());
        own.send(worker).unwrap();
        notifier.notify();
        runtime.wait(&joined);
    }
}

#[test]
fn advancing_the_clock_stops_at_each_timer() {
    let machine = Simulation::new(1);
    let (clock, (log, times)) = (machine.runtime(), channel());
    let step = move || {
        log.send(clock.elapsed().as_secs()).unwrap();
        Step::Sleep(Duration::from_secs(10))
    };
    machine.runtime().spawn("ticker", &Notifier::default(), step).unwrap();
    assert_eq!(machine.run(5), 1);
    machine.advance(Duration::from_secs(30));
    assert_eq!(Vec::from_iter(times.try_iter()), [0, 10, 20, 30]);
}

#[test]
#[should_panic(expected = "deadlock in the simulation with seed 42")]
fn a_simulated_deadlock_names_its_seed() {
    Simulation::new(42).runtime().wait(&Event::default());
}
