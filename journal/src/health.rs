use std::fmt::Display;
use std::io;
use std::sync::{Arc, OnceLock};

use stowlog_disk::Notifier;

use crate::{Error, Result};

/// Whether the journal may still write. The first failed write or sync stops it for good (invariant 6).
#[derive(Clone)]
pub(crate) struct Health {
    cause: Arc<OnceLock<Arc<str>>>,
    writer: Notifier,
}

impl Health {
    /// `writer` is notified on stopping, so that it fails all that is pending.
    pub fn new(writer: Notifier) -> Self {
        Self { cause: Arc::default(), writer }
    }

    pub fn cause(&self) -> Option<&Arc<str>> {
        self.cause.get()
    }

    pub fn check(&self) -> Result<()> {
        self.cause().map_or(Ok(()), |cause| Err(Error::Stopped(cause.clone())))
    }

    pub fn stop(&self, cause: &dyn Display) -> Error {
        if self.cause.set(cause.to_string().into()).is_ok() {
            tracing::error!("no more writes until the store is reopened: {cause}");
            self.writer.notify();
        }
        Error::Stopped(self.cause.wait().clone())
    }

    /// Runs a write or a sync, unless one has failed before.
    pub fn guard(&self, write: impl FnOnce() -> io::Result<()>) -> Result<()> {
        self.check()?;
        write().map_err(|error| self.stop(&error))
    }
}
