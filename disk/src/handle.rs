//! What a back end supplies for one open file.

use std::any::Any;
use std::io;
use std::path::Path;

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

/// Puts the action and the path into an error's text, and keeps its kind.
pub(crate) fn explain(action: &str, path: &Path, error: io::Error) -> io::Error {
    let kind = match error.kind() {
        io::ErrorKind::QuotaExceeded => io::ErrorKind::StorageFull,
        kind => kind,
    };
    io::Error::new(kind, format!("cannot {action} {}: {error}", path.display()))
}
