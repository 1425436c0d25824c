//! Keeps a forked child away from its parent's store.

use std::process;

use pyo3::PyResult;

pyo3::import_exception!(stowlog.errors, ForkError);

/// A value that only the process that made it may use or drop. A forked child has none of the store's threads,
/// may have its locks in any state, and shares its files with the parent.
pub struct Owned<T> {
    process: u32,
    value: Option<T>,
}

impl<T> Owned<T> {
    pub fn new(value: T) -> Self {
        Self { process: process::id(), value: Some(value) }
    }

    pub fn get(&self) -> PyResult<&T> {
        self.value.as_ref().filter(|_| self.process == process::id()).ok_or_else(|| {
            ForkError::new_err(
                "this store was opened before a fork, and only the parent can use it; \
                call store.serve() there, and connect to it over STOMP",
            )
        })
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        if self.process != process::id() {
            std::mem::forget(self.value.take());
        }
    }
}
