//! The system calls on one open file.

use std::fs;
use std::io::{self, IoSlice};
use std::os::unix::fs::{FileExt, MetadataExt};

use rustix::fs::FallocateFlags;
use rustix::io::{Errno, ReadWriteFlags, retry_on_intr};

use crate::handle::{Handle, Stat};
use crate::{BLOCK_BYTES, Buffer};

const ZERO_FILL_BYTES: usize = 1 << 20;
const STAT_BLOCK_BYTES: u64 = 512;

pub(super) struct OsHandle(pub fs::File);

impl OsHandle {
    /// Reserves space on a file system without fallocate, in whole blocks as direct I/O demands.
    fn fill_with_zeros(&self, from: u64, to: u64) -> io::Result<()> {
        let zeros = Buffer::zeroed(ZERO_FILL_BYTES);
        let [from, end] = [from, to].map(|len| len.next_multiple_of(BLOCK_BYTES as u64));
        for offset in (from..end).step_by(ZERO_FILL_BYTES) {
            self.0.write_all_at(&zeros[..(end - offset).min(ZERO_FILL_BYTES as u64) as usize], offset)?;
        }
        self.0.set_len(to)
    }
}

impl Handle for OsHandle {
    fn read(&self, into: &mut [u8], offset: u64) -> io::Result<usize> {
        self.0.read_at(into, offset)
    }

    fn write(&self, from: &[u8], offset: u64, sync: bool) -> io::Result<usize> {
        let flags = if sync { ReadWriteFlags::DSYNC } else { ReadWriteFlags::empty() };
        Ok(rustix::io::pwritev2(&self.0, &[IoSlice::new(from)], offset, flags)?)
    }

    fn sync(&self) -> io::Result<()> {
        Ok(rustix::fs::fdatasync(&self.0)?)
    }

    fn grow(&self, from: u64, to: u64) -> io::Result<()> {
        let allocate = || rustix::fs::fallocate(&self.0, FallocateFlags::empty(), from, to - from);
        let grown = match retry_on_intr(allocate) {
            Err(Errno::OPNOTSUPP | Errno::NOSYS) => self.fill_with_zeros(from, to),
            other => other.map_err(Into::into),
        };
        // A failure can leave the file partly grown, holding the last of the disk's space.
        grown.or_else(|error| self.0.set_len(from).and(Err(error)))
    }

    fn fill_holes(&self) -> io::Result<()> {
        let metadata = self.0.metadata()?;
        if metadata.blocks() * STAT_BLOCK_BYTES >= metadata.len() {
            return Ok(());
        }
        match retry_on_intr(|| rustix::fs::fallocate(&self.0, FallocateFlags::empty(), 0, metadata.len())) {
            Err(Errno::OPNOTSUPP | Errno::NOSYS) => Ok(()),
            other => Ok(other?),
        }
    }

    fn shrink(&self, len: u64) -> io::Result<()> {
        self.0.set_len(len)
    }

    fn stat(&self) -> io::Result<Stat> {
        let metadata = self.0.metadata()?;
        Ok(Stat { len: metadata.len(), linked: metadata.nlink() > 0 })
    }
}
