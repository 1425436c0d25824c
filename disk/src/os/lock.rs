//! The lock on a directory, and the fence against a dead holder's writes.
//!
//! Two locks sit on the directory itself, each on an open description of its own:
//!
//! - A `flock` says that a live process holds the store. It goes when that process dies.
//! - An open-file-description read lock, the fence, says that the holder's writes may still land. Its
//!   description is registered in each of the holder's rings, so after a kill the kernel keeps it until
//!   every ring has drained.
//!
//! A directory cannot be opened for writing, so nobody can take or block on the fence as a write lock.
//! The next holder instead asks whether it could, until the answer is yes.
#![allow(unsafe_code)]

use std::fs::{File, TryLockError};
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::path::Path;
use std::time::{Duration, Instant};
use std::{mem, thread};

use rustix::fs::{Mode, OFlags};

const FENCE_TIMEOUT: Duration = Duration::from_secs(10);
const FENCE_RETRY: Duration = Duration::from_millis(2);

pub(super) struct DirectoryLock {
    holder: File,
    fence: File,
    read_only: bool,
}

impl DirectoryLock {
    pub fn open(dir: &Path, read_only: bool) -> io::Result<Self> {
        let open = || rustix::fs::open(dir, OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty());
        Ok(Self { holder: open()?.into(), fence: open()?.into(), read_only })
    }

    /// The description that every ring must keep open.
    pub fn fence(&self) -> BorrowedFd<'_> {
        self.fence.as_fd()
    }

    pub fn acquire(&self) -> io::Result<()> {
        match if self.read_only { self.holder.try_lock_shared() } else { self.holder.try_lock() } {
            Ok(()) => self.pass_fence().inspect_err(|_| self.release()),
            Err(TryLockError::WouldBlock) => {
                Err(io::Error::new(ErrorKind::WouldBlock, "another process is using it"))
            }
            Err(TryLockError::Error(error)) => Err(error),
        }
    }

    /// Unlocks explicitly, because rings and forked children keep the descriptions open for a while.
    pub fn release(&self) {
        // If either call fails, closing the descriptions still releases the locks.
        let _ = self.fence_control(libc::F_OFD_SETLK, libc::F_UNLCK);
        let _ = self.holder.unlock();
    }

    fn pass_fence(&self) -> io::Result<()> {
        let deadline = Instant::now() + FENCE_TIMEOUT;
        while self.fence_control(libc::F_OFD_GETLK, libc::F_WRLCK)? != libc::F_UNLCK {
            if Instant::now() > deadline {
                let text = "the writes of a process that was killed are still in flight; try again";
                return Err(io::Error::new(ErrorKind::TimedOut, text));
            }
            thread::sleep(FENCE_RETRY);
        }
        if !self.read_only {
            self.fence_control(libc::F_OFD_SETLK, libc::F_RDLCK)?;
        }
        Ok(())
    }

    /// Sets or tests a lock of `kind` on the whole directory, and returns the kind that the kernel reports.
    fn fence_control(&self, command: libc::c_int, kind: libc::c_int) -> io::Result<libc::c_int> {
        // SAFETY: `flock` holds only integers. Zeros mean the whole file, and the pid must be zero.
        let mut lock: libc::flock = unsafe { mem::zeroed() };
        lock.l_type = kind as libc::c_short;
        // SAFETY: the descriptor is open, and both commands take a pointer to one `flock`.
        match unsafe { libc::fcntl(self.fence.as_raw_fd(), command, &raw mut lock) } {
            -1 => Err(io::Error::last_os_error()),
            _ => Ok(lock.l_type.into()),
        }
    }
}

impl Drop for DirectoryLock {
    fn drop(&mut self) {
        self.release();
    }
}

#[cfg(test)]
mod tests {
    use super::super::uring::UringDriver;
    use super::*;

    #[test]
    fn a_dead_holders_ring_keeps_the_next_holder_out() {
        let dir = tempfile::tempdir().unwrap();
        let mut dead = DirectoryLock::open(dir.path(), false).unwrap();
        dead.acquire().unwrap();
        // Where io_uring is refused, a second descriptor holds the description just as a ring does.
        let ring = UringDriver::new(1, dead.fence()).map_err(|_| dead.fence.try_clone().unwrap());
        // A kill closes the descriptors without unlocking.
        [dead.holder, dead.fence] = [(); 2].map(|()| File::open(dir.path()).unwrap());

        let next = DirectoryLock::open(dir.path(), false).unwrap();
        let waiting = thread::spawn(move || next.acquire());
        thread::sleep(Duration::from_millis(100));
        assert!(!waiting.is_finished());
        drop(ring);
        waiting.join().unwrap().unwrap();
    }
}
