//! The seam between the public types and the real or simulated storage beneath them.

use std::any::Any;
use std::io;
use std::path::Path;

use crate::{Done, Request};

/// A directory tree. Names are relative to its root. Dropping it releases its lock.
pub(crate) trait Volume: Send + Sync {
    fn lock(&self) -> io::Result<()>;
    fn unlock(&self);
    /// The total of all file sizes, counted afresh.
    fn total_bytes(&self) -> io::Result<u64>;
    fn free_bytes(&self) -> io::Result<u64>;
    fn block_bytes(&self) -> usize;
    fn describe(&self) -> String;
    fn list(&self, dir: &str) -> io::Result<Vec<String>>;
    fn create_dir(&self, dir: &str) -> io::Result<()>;
    fn sync_dir(&self, dir: &str) -> io::Result<()>;
    /// With `create`, the file is made or emptied.
    fn open(&self, name: &str, create: bool) -> io::Result<Box<dyn Handle>>;
    fn file_len(&self, name: &str) -> io::Result<u64>;
    fn rename(&self, from: &str, to: &str) -> io::Result<()>;
    fn remove(&self, name: &str) -> io::Result<()>;
    fn driver(&self, depth: usize) -> io::Result<Box<dyn Driver>>;
}

pub(crate) struct Stat {
    pub len: u64,
    /// False once the file has been removed.
    pub linked: bool,
}

/// An open file. A read or write is one attempt, and may be short.
pub(crate) trait Handle: Any + Send + Sync {
    fn read(&self, into: &mut [u8], offset: u64) -> io::Result<usize>;
    fn write(&self, from: &[u8], offset: u64, sync: bool) -> io::Result<usize>;
    fn sync(&self) -> io::Result<()>;
    /// On failure the length stays at `from`.
    fn grow(&self, from: u64, to: u64) -> io::Result<()>;
    /// Reserves space for the holes in a sparse file.
    fn fill_holes(&self) -> io::Result<()> {
        Ok(())
    }
    fn shrink(&self, len: u64) -> io::Result<()>;
    fn stat(&self) -> io::Result<Stat>;
}

/// Carries out a ring's requests. The ring bounds their number, and drains them before dropping it.
pub(crate) trait Driver: Send {
    fn push(&mut self, token: u64, request: Request);
    fn start(&mut self) {}
    /// Called only while something is in flight. With `block` it always returns a completion.
    fn reap(&mut self, block: bool) -> Option<Done>;
}

/// Puts the action and the path into an error's text, and keeps its kind.
pub(crate) fn explain(action: &str, path: &Path, error: io::Error) -> io::Error {
    let kind = match error.kind() {
        io::ErrorKind::QuotaExceeded => io::ErrorKind::StorageFull,
        kind => kind,
    };
    io::Error::new(kind, format!("cannot {action} {}: {error}", path.display()))
}
