//! The running store: the state behind its lock, and the ways of writing to it and reading from it.

pub(crate) mod completion;
mod flow;

use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::Waker;

use stowlog_disk::sync::{Mutex, MutexGuard};
use stowlog_disk::{Disk, Notifier, Runtime};
use stowlog_journal::Journal;
use stowlog_pager::{ReadCache, Spill};

pub(crate) use self::flow::{Flow, Report, Status, Watch};
use crate::api::options::Tuning;
pub(crate) use crate::deliver::fetch::Reading;
pub(crate) use crate::deliver::scan::{Pick, STEPS_PER_POLL, Scan, View};
use crate::format::directory::REBUILD_MARKER;
use crate::state::State;
use crate::types::event::EventHandler;
pub(crate) use crate::write::dead_letter::DeadLettering;
pub(crate) use crate::write::send::Sent;
pub(crate) use crate::write::sequencer::{Halt, Need, Sequencer};
use crate::{Error, Event, Result};

/// All that the one lock guards.
pub(crate) struct Inner {
    pub state: State,
    pub flow: Flow,
}

/// The notifiers of the store's own workers.
#[derive(Default)]
pub(crate) struct Notifiers {
    pub admission: Notifier,
    pub checkpointer: Notifier,
    pub timers: Notifier,
    pub scrubber: Notifier,
}

pub(crate) struct Core {
    pub disk: Disk,
    pub runtime: Runtime,
    pub journal: Journal,
    pub reads: ReadCache,
    pub spill: Spill,
    pub tuning: Tuning,
    pub read_only: bool,
    pub on_event: Option<EventHandler>,
    pub notifiers: Notifiers,
    pub admission_waker: Waker,
    pub damaged_messages: AtomicU64,
    pub inner: Mutex<Inner>,
}

/// Holds the lock, and on release wakes whoever has something new to do.
pub(crate) struct Locked<'a> {
    core: &'a Core,
    guard: Option<MutexGuard<'a, Inner>>,
}

impl Core {
    pub fn lock(&self) -> Locked<'_> {
        Locked { core: self, guard: Some(self.inner.lock()) }
    }

    /// Runs `action` under the lock, unless the store has stopped or closed.
    pub fn with<T>(&self, action: impl FnOnce(&mut Inner) -> Result<T>) -> Result<T> {
        let mut inner = self.lock();
        self.check(&inner)?;
        action(&mut inner).map_err(|error| self.notice(error))
    }

    pub fn check(&self, inner: &Inner) -> Result<()> {
        self.journal.health()?;
        if inner.flow.status == Status::Open { Ok(()) } else { Err(Error::Closed) }
    }

    /// Acts on an error that means more than one failed call.
    pub fn notice(&self, error: Error) -> Error {
        if matches!(error, Error::IndexDamaged(_)) && !self.read_only && self.journal.health().is_ok() {
            self.journal.stop(&error);
            // Should this fail, the next opening meets the damage again, or the next use of that page does.
            self.disk.create(REBUILD_MARKER).and_then(|_| self.disk.sync_dir("index")).ok();
        }
        error
    }

    /// Stops the store, because its state in memory can no longer be trusted or made durable.
    pub fn stop(&self, error: Error) -> Error {
        let error = self.notice(error);
        let stopped = self.journal.stop(&error);
        if matches!(error, Error::IndexDamaged(_)) { error } else { stopped.into() }
    }

    /// Logs, counts and announces a message that cannot be read.
    pub fn report(&self, error: &Error) {
        let Error::Damaged(damaged) = error else { return };
        tracing::error!("{damaged}");
        self.damaged_messages.fetch_add(1, Ordering::Relaxed);
        if let Some(handler) = self.on_event.clone() {
            let event = Event::Damaged(Arc::clone(damaged));
            self.journal.callbacks().push(async move { handler(event) });
        }
    }
}

impl Deref for Locked<'_> {
    type Target = Inner;

    fn deref(&self) -> &Inner {
        self.guard.as_ref().expect("the lock is held")
    }
}

impl DerefMut for Locked<'_> {
    fn deref_mut(&mut self) -> &mut Inner {
        self.guard.as_mut().expect("the lock is held")
    }
}

impl Drop for Locked<'_> {
    fn drop(&mut self) {
        let chores = std::mem::take(&mut self.state.has_timer_work);
        let wakers =
            if self.state.wake.is_empty() { Vec::new() } else { std::mem::take(&mut self.state.wake) };
        self.guard = None;
        wakers.into_iter().for_each(Waker::wake);
        if chores {
            self.core.notifiers.timers.notify();
        }
    }
}
