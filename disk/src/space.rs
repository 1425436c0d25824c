//! The running total of file sizes, and the quota on it.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::sync::Mutex;

const UNSET: u64 = u64::MAX;

pub(crate) struct Space {
    /// Held across each change of size, so that the total stays exact. Readers do not wait for it.
    changing: Mutex<()>,
    used: AtomicU64,
    quota: AtomicU64,
    pub make_room: Mutex<Option<Arc<dyn Fn() -> bool + Send + Sync>>>,
}

impl Space {
    pub fn new() -> Self {
        let (changing, make_room) = Default::default();
        Self { changing, used: AtomicU64::new(UNSET), quota: AtomicU64::new(UNSET), make_room }
    }

    pub fn used(&self, count: impl FnOnce() -> io::Result<u64>) -> io::Result<u64> {
        if self.used.load(Relaxed) == UNSET {
            let _changing = self.changing.lock();
            self.used.store(count()?, Relaxed);
        }
        Ok(self.used.load(Relaxed))
    }

    pub fn set_quota(&self, max_bytes: u64) {
        self.quota.store(max_bytes, Relaxed);
    }

    /// How much more the quota allows.
    pub fn room(&self) -> u64 {
        match self.quota.load(Relaxed) {
            UNSET => u64::MAX,
            quota => quota.saturating_sub(self.used.load(Relaxed)),
        }
    }

    /// Runs `change`, which returns its result and how many bytes it added or, if negative, freed.
    pub fn change<T>(&self, change: impl FnOnce() -> io::Result<(T, i64)>) -> io::Result<T> {
        let _changing = self.changing.lock();
        let (result, added) = change()?;
        let used = self.used.load(Relaxed);
        if used != UNSET {
            self.used.store(used.saturating_add_signed(added), Relaxed);
        }
        Ok(result)
    }
}
