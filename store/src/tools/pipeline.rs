//! Spreads the encoding or decoding of JSON, which takes longer than the disk does, over a few cores.

use std::collections::VecDeque;
use std::thread;

use crate::Result;

/// More would only wait for the calling thread, which does all the reading and writing.
const MAX_THREADS: usize = 3;

/// Runs `work` on each job, on other threads, and gives the results to `finish` in order.
pub(super) fn in_order<Job: Send, Done: Send>(
    jobs: impl Iterator<Item = Result<Job>>,
    work: impl Fn(Job) -> Done + Sync,
    mut finish: impl FnMut(Done) -> Result<()>,
) -> Result<()> {
    let mut jobs = jobs.peekable();
    thread::scope(|scope| {
        let (work, mut running) = (&work, VecDeque::new());
        let join = |handle: thread::ScopedJoinHandle<'_, Done>| {
            handle.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        };
        while let Some(job) = jobs.next().transpose()? {
            // Most destinations fit in one job, which is not worth a thread.
            if running.is_empty() && jobs.peek().is_none() {
                return finish(work(job));
            }
            running.push_back(thread::Builder::new().spawn_scoped(scope, move || work(job))?);
            if running.len() == MAX_THREADS {
                running.pop_front().map(join).map(&mut finish).transpose()?;
            }
        }
        running.into_iter().map(join).try_for_each(finish)
    })
}
