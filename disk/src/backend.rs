//! The seam between the public types and the real or simulated storage beneath them.

use std::io;

use crate::handle::Handle;
use crate::{Done, Request};

/// A directory tree. Names are relative to its root. Dropping it releases its lock.
pub(crate) trait Volume: Send + Sync {
    fn lock(&self) -> io::Result<()>;
    fn unlock(&self);
    /// The total of all file sizes, counted afresh.
    fn total_bytes(&self) -> io::Result<u64>;
    fn free_bytes(&self) -> io::Result<u64>;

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

/// Carries out a ring's requests. The ring bounds their number, and drains them before dropping it.
pub(crate) trait Driver: Send {
    fn push(&mut self, token: u64, request: Request);
    fn start(&mut self) {}
    /// Called only while something is in flight. With `block` it always returns a completion.
    fn reap(&mut self, block: bool) -> Option<Done>;
}
