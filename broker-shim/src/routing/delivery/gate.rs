//! Makes the store wait for socket memory before it loads a large message.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Waker;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::socket::{Budget, Reservation};

/// One reader's permission to load.
pub struct Gate {
    budget: Arc<Budget>,
    /// Shared by the readers of a session, so that a slow client cannot hold memory for many messages.
    is_any_open: Arc<AtomicBool>,
    reserved: Mutex<Option<Reservation>>,
}

impl Gate {
    pub fn new(budget: &Arc<Budget>, is_any_open: Arc<AtomicBool>) -> Arc<Self> {
        Arc::new(Self { budget: budget.clone(), is_any_open, reserved: Mutex::default() })
    }

    /// What the store asks before it loads a message of this size.
    pub fn callback(self: Arc<Self>) -> impl FnMut(usize, &Waker) -> bool + Send {
        move |bytes, waker| {
            let mut reserved = self.reserved.lock();
            let mut retry = Instant::now() + Budget::RETRY_PERIOD;
            if reserved.take().is_some() || !self.is_any_open.swap(true, Ordering::AcqRel) {
                *reserved = Reservation::for_message(&self.budget, bytes);
                if reserved.is_some() {
                    return true;
                }
                self.is_any_open.store(false, Ordering::Release);
                retry = self.budget.wait(Instant::now());
            }
            crate::wake_after(retry - Instant::now(), waker);
            false
        }
    }

    pub fn is_open(&self) -> bool {
        self.reserved.lock().is_some()
    }

    /// Ends the loading, and hands over its memory.
    pub fn take(&self) -> Option<Reservation> {
        self.reserved.lock().take().inspect(|_| self.is_any_open.store(false, Ordering::Release))
    }
}

impl Drop for Gate {
    fn drop(&mut self) {
        self.take();
    }
}
