//! The engine's locks, in one place so that a model checker can replace them, with `--cfg shuttle`.

use std::sync::{PoisonError, TryLockError};
#[cfg(not(shuttle))]
pub(crate) use std::{sync as primitives, sync::Once, thread};

#[cfg(shuttle)]
pub(crate) use shuttle::{sync as primitives, thread};

/// Holds a [`Mutex`] until it is dropped.
pub type MutexGuard<'a, T> = primitives::MutexGuard<'a, T>;

/// A mutex that ignores poison, so that one thread's panic does not spread to the others.
#[derive(Debug, Default)]
pub struct Mutex<T>(primitives::Mutex<T>);

impl<T> Mutex<T> {
    /// An unlocked mutex that holds `value`.
    pub const fn new(value: T) -> Self {
        Self(primitives::Mutex::new(value))
    }

    /// Blocks until the lock is held.
    pub fn lock(&self) -> MutexGuard<'_, T> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Takes the lock if it is free.
    pub fn try_lock(&self) -> Option<MutexGuard<'_, T>> {
        match self.0.try_lock() {
            Ok(guard) => Some(guard),
            Err(TryLockError::Poisoned(poisoned)) => Some(poisoned.into_inner()),
            Err(TryLockError::WouldBlock) => None,
        }
    }

    /// Gives up the mutex for its value.
    pub fn into_inner(self) -> T {
        self.0.into_inner().unwrap_or_else(PoisonError::into_inner)
    }
}

/// As much of the standard `Once` as an event needs. The model checker's own cannot be waited for.
#[cfg(shuttle)]
#[derive(Debug)]
pub(crate) struct Once(Mutex<bool>, primitives::Condvar);

#[cfg(shuttle)]
impl Once {
    pub fn new() -> Self {
        Self(Mutex::new(false), primitives::Condvar::new())
    }

    pub fn call_once(&self, _: impl FnOnce()) {
        *self.0.lock() = true;
        self.1.notify_all();
    }

    pub fn is_completed(&self) -> bool {
        *self.0.lock()
    }

    pub fn wait(&self) {
        drop(self.1.wait_while(self.0.lock(), |completed| !*completed));
    }
}
