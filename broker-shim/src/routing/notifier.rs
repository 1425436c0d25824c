//! Wakes all the sessions that wait for a commit, with one wake-up across threads.
//!
//! If the store woke each session itself, a network thread could take the processor from it after
//! every one, and a commit would cost two context switches for each connection in it.

use std::sync::{Arc, OnceLock};
use std::task::{Wake, Waker};

use parking_lot::Mutex;
use tokio::sync::Notify;

#[derive(Default)]
struct Waiting {
    wakers: Vec<Waker>,
    /// How often they have been woken.
    round: u64,
}

#[derive(Default)]
pub struct CommitNotifier {
    waiting: Mutex<Waiting>,
    committed: Notify,
    started: OnceLock<()>,
}

impl Wake for CommitNotifier {
    fn wake(self: Arc<Self>) {
        self.committed.notify_one();
    }
}

impl CommitNotifier {
    async fn run(self: Arc<Self>) {
        let mut woken = Vec::new();
        loop {
            self.committed.notified().await;
            let mut waiting = self.waiting.lock();
            std::mem::swap(&mut waiting.wakers, &mut woken);
            waiting.round += 1;
            drop(waiting);
            woken.drain(..).for_each(Waker::wake);
        }
    }
}

/// One task's use of the notifier.
pub struct Listener {
    notifier: Arc<CommitNotifier>,
    waker: Waker,
    /// The round in which it last joined the list, so that it is there only once.
    joined: Option<u64>,
}

impl Listener {
    pub fn new(notifier: &Arc<CommitNotifier>) -> Self {
        Self { notifier: notifier.clone(), waker: notifier.clone().into(), joined: None }
    }

    /// The waker to give the store in place of `task`, which may also be woken for others' writes.
    pub fn instead_of(&mut self, task: &Waker) -> &Waker {
        self.notifier.started.get_or_init(|| drop(tokio::spawn(self.notifier.clone().run())));
        let mut waiting = self.notifier.waiting.lock();
        if self.joined.replace(waiting.round) != Some(waiting.round) {
            waiting.wakers.push(task.clone());
        }
        &self.waker
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

    use super::*;

    #[derive(Default)]
    struct Count(AtomicUsize);

    impl Wake for Count {
        fn wake(self: Arc<Self>) {
            self.0.fetch_add(1, Relaxed);
        }
    }

    #[tokio::test]
    async fn one_commit_wakes_each_listener_once() {
        let (notifier, count) = (Arc::<CommitNotifier>::default(), Arc::new(Count::default()));
        let (mut listeners, task) = ([(); 3].map(|()| Listener::new(&notifier)), count.clone().into());
        for round in 1..=2 {
            let given = [0, 1, 2, 2].map(|at| listeners[at].instead_of(&task).clone());
            assert!(given.iter().all(|waker| waker.will_wake(&given[0])));
            given[0].wake_by_ref();
            tokio::task::yield_now().await;
            assert_eq!(count.0.load(Relaxed), 3 * round);
        }
    }
}
