//! The memory that all sockets share, and who must give theirs up when it runs short.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::{ALLOWANCE_BYTES, overslept};

/// While others wait for memory, a holder must move `MIN_PROGRESS_BYTES` in each period this long.
const PROGRESS_PERIOD: Duration = Duration::from_secs(2);
const MIN_PROGRESS_BYTES: usize = 64 << 10;

/// A buffer of more than this holds one large message.
const LARGE_BYTES: usize = 256 << 10;

pub(crate) struct Budget {
    limit_bytes: AtomicUsize,
    used_bytes: AtomicUsize,
    last_shortage: Mutex<Option<Instant>>,
}

impl Budget {
    /// How soon a connection that found no memory tries again.
    pub const RETRY_PERIOD: Duration = Duration::from_millis(20);

    pub fn new(limit_bytes: usize) -> Arc<Self> {
        Arc::new(Self {
            limit_bytes: limit_bytes.into(),
            used_bytes: 0.into(),
            last_shortage: Mutex::new(None),
        })
    }

    pub fn set_limit(&self, limit_bytes: usize) {
        self.limit_bytes.store(limit_bytes, Relaxed);
    }

    /// Small messages are counted only once they have been taken, so deliveries can pass the limit by a little.
    pub fn is_exceeded(&self) -> bool {
        self.used_bytes.load(Relaxed) > self.limit_bytes.load(Relaxed)
    }

    /// Notes that a connection is waiting for memory, and says when it should try again.
    pub fn wait(&self, now: Instant) -> Instant {
        *self.last_shortage.lock() = Some(now);
        now + Self::RETRY_PERIOD
    }

    /// A large message counts twice, since the store has a copy while it writes or reads it. That does not take
    /// it past half of the budget, so that one large transfer leaves room for the small ones.
    fn charge(&self, bytes: usize) -> usize {
        if bytes > LARGE_BYTES {
            bytes.max((2 * bytes).min(self.limit_bytes.load(Relaxed) / 2))
        } else {
            bytes
        }
    }

    fn is_short(&self, now: Instant) -> bool {
        self.last_shortage.lock().is_some_and(|then| now < then + 10 * Self::RETRY_PERIOD)
    }
}

/// A buffer makes too little progress while others wait for memory.
pub(crate) struct Stalled;

/// One buffer's share of the budget.
pub(crate) struct Reservation {
    pub(super) budget: Arc<Budget>,
    bytes: usize,
    /// When its progress is next judged.
    review: Option<Instant>,
    pub(super) moved_bytes: usize,
}

impl Reservation {
    pub(super) fn new(budget: Arc<Budget>) -> Self {
        Self { budget, bytes: 0, review: None, moved_bytes: 0 }
    }

    /// Reserves memory for a message that is to be delivered. One that takes more than half of the budget may
    /// pass it, or it could wait for ever.
    pub fn for_message(budget: &Arc<Budget>, bytes: usize) -> Option<Self> {
        let (limit, bytes) = (budget.limit_bytes.load(Relaxed), budget.charge(bytes));
        let fits = |used: &usize| used + bytes <= limit || bytes > limit / 2 && *used <= limit / 2;
        budget
            .used_bytes
            .fetch_update(Relaxed, Relaxed, |used| Some(used).filter(fits).map(|used| used + bytes))
            .ok()?;
        Some(Self { budget: budget.clone(), bytes, review: None, moved_bytes: 0 })
    }

    /// Moves what is reserved to a new reservation.
    pub(super) fn split_off(&mut self) -> Self {
        Self {
            budget: self.budget.clone(),
            bytes: std::mem::take(&mut self.bytes),
            review: None,
            moved_bytes: 0,
        }
    }

    /// Records the buffer's size, whether or not it fits.
    pub(super) fn set(&mut self, buffer_bytes: usize) {
        let bytes = self.budget.charge(buffer_bytes).saturating_sub(ALLOWANCE_BYTES);
        if bytes != self.bytes {
            self.budget.used_bytes.fetch_add(bytes.wrapping_sub(self.bytes), Relaxed);
            self.bytes = bytes;
        }
    }

    /// Reserves a larger size for the buffer, if it fits.
    pub(super) fn try_grow(&mut self, buffer_bytes: usize) -> bool {
        let more = self.budget.charge(buffer_bytes).saturating_sub(ALLOWANCE_BYTES + self.bytes);
        let Budget { limit_bytes, used_bytes, .. } = &*self.budget;
        let fits = used_bytes.fetch_update(Relaxed, Relaxed, |used| {
            Some(used + more).filter(|sum| *sum <= limit_bytes.load(Relaxed))
        });
        self.bytes += fits.map_or(0, |_| more);
        fits.is_ok()
    }

    /// Judges progress if that is due, and says when it next will be. Time spent waiting for
    /// the broker does not count.
    pub fn review(&mut self, now: Instant, is_waiting_for_broker: bool) -> Result<Option<Instant>, Stalled> {
        if self.bytes == 0 || is_waiting_for_broker {
            self.review = None;
        } else if self.review.is_none_or(|due| due <= now) {
            let is_fair = self.review.is_some_and(|due| !overslept(due, now));
            if is_fair && self.moved_bytes < MIN_PROGRESS_BYTES && self.budget.is_short(now) {
                return Err(Stalled);
            }
            (self.review, self.moved_bytes) = (Some(now + PROGRESS_PERIOD), 0);
        }
        Ok(self.review)
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.set(0);
    }
}
