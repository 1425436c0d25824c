//! The driver that makes blocking calls on a bounded pool of threads.

use std::collections::VecDeque;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, PoisonError};
use std::thread;

use crate::backend::Driver;
use crate::sync::Mutex;
use crate::sync::primitives::Condvar;
use crate::{Done, Request};

const MAX_THREADS: usize = 16;

struct Job {
    token: u64,
    request: Request,
    reply: Sender<Done>,
}

#[derive(Default)]
struct Queue {
    jobs: VecDeque<Job>,
    threads: usize,
    idle: usize,
    closed: bool,
}

#[derive(Default)]
struct Shared {
    queue: Mutex<Queue>,
    work: Condvar,
}

/// Threads for all the rings of one disk. They start when needed, and end when the pool is dropped.
#[derive(Default)]
pub(crate) struct ThreadPool(Arc<Shared>);

impl ThreadPool {
    pub fn driver(&self) -> Box<dyn Driver> {
        let (reply, completions) = channel();
        Box::new(PoolDriver { shared: self.0.clone(), reply, completions })
    }
}

impl Drop for ThreadPool {
    fn drop(&mut self) {
        self.0.queue.lock().closed = true;
        self.0.work.notify_all();
    }
}

impl Shared {
    fn serve(&self) {
        while let Some(job) = self.next_job() {
            // A ring outlives its requests, so the receiver is there.
            let _ = job.reply.send(job.request.run(job.token));
        }
    }

    fn next_job(&self) -> Option<Job> {
        let mut queue = self.queue.lock();
        queue.idle += 1;
        let waited = self.work.wait_while(queue, |queue| queue.jobs.is_empty() && !queue.closed);
        let mut queue = waited.unwrap_or_else(PoisonError::into_inner);
        queue.idle -= 1;
        queue.jobs.pop_front()
    }
}

struct PoolDriver {
    shared: Arc<Shared>,
    reply: Sender<Done>,
    completions: Receiver<Done>,
}

impl Driver for PoolDriver {
    fn push(&mut self, token: u64, request: Request) {
        let mut queue = self.shared.queue.lock();
        if queue.idle <= queue.jobs.len() && queue.threads < MAX_THREADS {
            let shared = self.shared.clone();
            match thread::Builder::new().name("stowlog-io".into()).spawn(move || shared.serve()) {
                Ok(_) => queue.threads += 1,
                Err(_) if queue.threads > 0 => {}
                Err(_) => {
                    // With no thread to be had, the caller's own will do.
                    drop(queue);
                    let _ = self.reply.send(request.run(token));
                    return;
                }
            }
        }
        queue.jobs.push_back(Job { token, request, reply: self.reply.clone() });
        drop(queue);
        self.shared.work.notify_one();
    }

    fn reap(&mut self, block: bool) -> Option<Done> {
        if block { self.completions.recv().ok() } else { self.completions.try_recv().ok() }
    }
}
