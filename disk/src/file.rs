//! An open file, and the calls on it that block.

use std::any::Any;
use std::fmt;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::handle::{Handle, explain};
use crate::space::Space;
use crate::{BLOCK_BYTES, Buffer};

/// A block counts as unreadable after this many failures on its own.
const READ_ATTEMPTS: usize = 6;

/// An open file, with direct I/O where that is allowed.
///
/// Offsets, lengths and memory must be block-aligned. Every call does its I/O on the calling thread.
#[derive(Clone)]
pub struct File(Arc<Inner>);

struct Inner {
    handle: Box<dyn Handle>,
    path: PathBuf,
    len: AtomicU64,
    space: Arc<Space>,
}

impl File {
    pub(crate) fn new(handle: Box<dyn Handle>, path: PathBuf, space: Arc<Space>) -> io::Result<File> {
        let len = AtomicU64::new(handle.stat()?.len);
        Ok(File(Arc::new(Inner { handle, path, len, space })))
    }

    /// Fills `into`, or fails with [`ErrorKind::UnexpectedEof`] if the file ends first.
    pub fn read_at(&self, into: &mut [u8], offset: u64) -> io::Result<()> {
        self.transfer(Direction::Read, offset, into.len(), |done| {
            self.0.handle.read(&mut into[done..], offset + done as u64)
        })
    }

    /// As [`read_at`](Self::read_at), but a block that cannot be read is filled with zeros, for the caller's
    /// checksums to find. Returns the offsets of those blocks.
    ///
    /// A block counts as unreadable only if it keeps failing while other blocks of the file can be read. An
    /// outage of the whole device, which may pass, is an error.
    pub fn read_around_errors(&self, into: &mut [u8], offset: u64) -> io::Result<Vec<u64>> {
        self.read_at(into, offset).map(|()| Vec::new()).or_else(|error| self.read_blocks(into, offset, error))
    }

    /// Reads block by block after a read has failed with `error`.
    pub(crate) fn read_blocks(&self, into: &mut [u8], offset: u64, error: io::Error) -> io::Result<Vec<u64>> {
        use ErrorKind::{InvalidInput, OutOfMemory, TimedOut, UnexpectedEof};
        let (mut probe, last) =
            (Buffer::zeroed(BLOCK_BYTES), (self.len() / BLOCK_BYTES as u64).saturating_sub(1));
        let mut device_works = || {
            [0, last, last / 2]
                .iter()
                .any(|block| self.read_at(&mut probe, block * BLOCK_BYTES as u64).is_ok())
        };
        if matches!(error.kind(), InvalidInput | OutOfMemory | TimedOut | UnexpectedEof) || !device_works() {
            return Err(error);
        }
        let mut failing: Vec<_> = (offset..).step_by(BLOCK_BYTES).zip(into.chunks_mut(BLOCK_BYTES)).collect();
        for _ in 0..READ_ATTEMPTS {
            failing.retain_mut(|(offset, block)| self.read_at(block, *offset).is_err());
            if !failing.is_empty() && !device_works() {
                return Err(error);
            }
        }
        if let Some((first, _)) = failing.first() {
            tracing::warn!("{} blocks from offset {first} on are unreadable: {error}", failing.len());
        }
        failing.iter_mut().for_each(|(_, block)| block.fill(0));
        Ok(failing.into_iter().map(|(offset, _)| offset).collect())
    }

    /// Writes all of `from`, inside the allocated length. `sync` makes this write durable, and no other.
    pub fn write_at(&self, from: &[u8], offset: u64, sync: bool) -> io::Result<()> {
        loop {
            let write = |done| self.0.handle.write(&from[done..], offset + done as u64, sync);
            match self.transfer(Direction::Write, offset, from.len(), write) {
                Err(error) if error.kind() == ErrorKind::StorageFull && self.make_room() => {}
                outcome => return outcome,
            }
        }
    }

    fn make_room(&self) -> bool {
        let make_room = self.0.space.make_room.lock().clone();
        make_room.is_some_and(|make_room| make_room())
    }

    /// Makes the length and all completed writes durable. After a failure they may be lost: do not retry.
    pub fn sync(&self) -> io::Result<()> {
        self.0.handle.sync().map_err(|error| explain("sync", self.path(), error))
    }

    /// Grows the file to at least `len`, reserving the space. The new length is durable after a sync.
    ///
    /// A full disk or quota gives [`ErrorKind::StorageFull`], and leaves the length as it was.
    pub fn allocate(&self, len: u64) -> io::Result<()> {
        // Copying a file turns the space that was only reserved into holes.
        self.0.handle.fill_holes().map_err(|error| explain("reserve space for", self.path(), error))?;
        self.resize(|old| old.max(len))
    }

    /// Sets the length, allocating if that is growth. The new length is durable after a sync.
    pub fn truncate(&self, len: u64) -> io::Result<()> {
        self.resize(|_| len)
    }

    /// The length, as this handle and its clones last saw it.
    pub fn len(&self) -> u64 {
        self.0.len.load(Relaxed)
    }

    /// Whether the length is zero.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The path that the file was opened by.
    pub fn path(&self) -> &Path {
        &self.0.path
    }

    /// The back end's own handle, for its driver.
    pub(crate) fn handle<H: Handle>(&self) -> &H {
        (&*self.0.handle as &dyn Any).downcast_ref().expect("a ring takes only its own disk's files")
    }

    /// Refuses a transfer that would pass the end of the file.
    pub(crate) fn check(&self, direction: Direction, offset: u64, bytes: usize) -> io::Result<()> {
        let end = offset.saturating_add(bytes as u64);
        if end <= self.len() {
            return Ok(());
        }
        // Another handle may have grown the file.
        let len = self.0.handle.stat()?.len;
        self.0.len.fetch_max(len, Relaxed);
        if end <= len {
            return Ok(());
        }
        let kind =
            if direction == Direction::Read { ErrorKind::UnexpectedEof } else { ErrorKind::InvalidInput };
        Err(io::Error::new(kind, format!("the file ends at {len}")))
    }

    fn transfer(
        &self,
        direction: Direction,
        offset: u64,
        bytes: usize,
        mut attempt: impl FnMut(usize) -> io::Result<usize>,
    ) -> io::Result<()> {
        let mut whole = || {
            self.check(direction, offset, bytes)?;
            let mut done = 0;
            while done < bytes {
                done += direction.progress(attempt(done))?;
            }
            Ok(())
        };
        whole().map_err(|error| direction.explain(self, offset, error))
    }

    fn resize(&self, new_len: impl FnOnce(u64) -> u64) -> io::Result<()> {
        let Inner { handle, space, len, path } = &*self.0;
        let resized = space.change(|| {
            let old = handle.stat()?;
            let new = new_len(old.len);
            if new < old.len {
                handle.shrink(new)?;
            } else if new - old.len > space.room() {
                return Err(io::Error::new(ErrorKind::StorageFull, "the limit on disk use is reached"));
            } else if new > old.len {
                handle.grow(old.len, new)?;
            }
            len.store(new, Relaxed);
            Ok(((), if old.linked { new.wrapping_sub(old.len).cast_signed() } else { 0 }))
        });
        resized.map_err(|error| explain("resize", path, error))
    }
}

impl fmt::Debug for File {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("File").field(&self.0.path).finish()
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Direction {
    Read,
    Write,
}

impl Direction {
    /// How far one attempt got. Zero means that it was interrupted, and should be made again.
    pub fn progress(self, attempt: io::Result<usize>) -> io::Result<usize> {
        match attempt {
            Ok(0) if self == Self::Read => Err(ErrorKind::UnexpectedEof.into()),
            Ok(0) => Err(ErrorKind::WriteZero.into()),
            Err(error) if matches!(error.kind(), ErrorKind::Interrupted | ErrorKind::WouldBlock) => Ok(0),
            other => other,
        }
    }

    pub fn explain(self, file: &File, offset: u64, error: io::Error) -> io::Error {
        let verb = if self == Self::Read { "read" } else { "write" };
        explain(&format!("{verb} at offset {offset} of"), file.path(), error)
    }
}
