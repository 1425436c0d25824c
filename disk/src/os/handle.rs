//! The system calls on one open file.

use std::fs::File;
use std::io;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};

use super::lock::Lock;
use super::{system, tuned};
use crate::file::Direction;
use crate::handle::{Handle, Stat};
use crate::{BLOCK_BYTES, Buffer};

const ZERO_FILL_BYTES: usize = 1 << 20;

pub(super) struct OsHandle {
    pub file: File,
    pub lock: Arc<Lock>,
    /// One call can write and sync. Otherwise a sync follows the write.
    pub has_synced_writes: AtomicBool,
    /// Held across each sync, and set when one fails. The kernel reports a lost write to only one of the
    /// syncs that cover it, so the others must learn of it here.
    sync_has_failed: Mutex<bool>,
}

impl OsHandle {
    pub fn new(file: File, lock: Arc<Lock>, has_synced_writes: bool) -> Self {
        Self { file, lock, has_synced_writes: has_synced_writes.into(), sync_has_failed: Mutex::default() }
    }

    /// Reserves space on a file system that cannot allocate, in whole blocks as direct I/O demands.
    fn fill_with_zeros(&self, from: u64, to: u64) -> io::Result<()> {
        let zeros = Buffer::zeroed(ZERO_FILL_BYTES);
        let [mut offset, end] = [from, to].map(|len| len.next_multiple_of(BLOCK_BYTES as u64));
        while offset < end {
            let bytes = (end - offset).min(ZERO_FILL_BYTES as u64) as usize;
            offset +=
                Direction::Write.progress(system::write_at(&self.file, &zeros[..bytes], offset))? as u64;
        }
        self.file.set_len(to)
    }
}

impl Handle for OsHandle {
    fn read(&self, into: &mut [u8], offset: u64) -> io::Result<usize> {
        system::read_at(&self.file, into, offset)
    }

    fn write(&self, from: &[u8], offset: u64, sync: bool) -> io::Result<usize> {
        self.lock.check()?;
        if sync && self.has_synced_writes.load(Relaxed) {
            match tuned::write_synced(&self.file, from, offset) {
                Some(written) => return written.and_then(|bytes| self.lock.check().map(|()| bytes)),
                None => self.has_synced_writes.store(false, Relaxed),
            }
        }
        let bytes = system::write_at(&self.file, from, offset)?;
        if sync { self.sync().map(|()| bytes) } else { Ok(bytes) }
    }

    /// This is `fdatasync` on Linux, `F_FULLFSYNC` on macOS and `FlushFileBuffers` on Windows.
    fn sync(&self) -> io::Result<()> {
        let mut has_failed = self.sync_has_failed.lock().unwrap_or_else(PoisonError::into_inner);
        if *has_failed {
            return Err(io::Error::other("an earlier sync of it has failed"));
        }
        self.file.sync_data().inspect_err(|_| *has_failed = true)?;
        // If the lock is still held now, any later holder will find this data when it recovers.
        self.lock.check()
    }

    fn grow(&self, from: u64, to: u64) -> io::Result<()> {
        self.lock.check()?;
        let grown = system::allocate(&self.file, from, to)
            .and_then(|allocated| if allocated { Ok(()) } else { self.fill_with_zeros(from, to) });
        // A failure can leave the file partly grown, holding the last of the disk's space.
        grown.or_else(|error| self.file.set_len(from).and(Err(error)))
    }

    fn fill_holes(&self) -> io::Result<()> {
        let metadata = self.file.metadata()?;
        if system::has_holes(&metadata) {
            system::allocate(&self.file, 0, metadata.len()).map(drop)
        } else {
            Ok(())
        }
    }

    fn shrink(&self, len: u64) -> io::Result<()> {
        self.lock.check()?;
        self.file.set_len(len)
    }

    fn stat(&self) -> io::Result<Stat> {
        let metadata = self.file.metadata()?;
        Ok(Stat { len: metadata.len(), linked: system::is_linked(&metadata) })
    }
}
