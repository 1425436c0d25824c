//! A directory on a real file system.

mod handle;
mod lock;
mod uring;

use std::fs::{self, DirBuilder};
use std::io::{self, ErrorKind};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use rustix::fs::{Advice, AtFlags, Mode, OFlags, StatxFlags};
use rustix::io::Errno;

use self::{handle::OsHandle, lock::DirectoryLock, uring::UringDriver};
use crate::backend::{Driver, Volume};
use crate::handle::Handle;
use crate::ring::ThreadPool;
use crate::{BLOCK_BYTES, DiskOptions, IoMode};

pub(crate) struct OsVolume {
    /// Absolute, so that a later change of working directory does not move the store.
    root: PathBuf,
    options: DiskOptions,
    lock: DirectoryLock,
    uring: AtomicBool,
    direct: AtomicBool,
    block_bytes: AtomicUsize,
    pool: ThreadPool,
}

impl OsVolume {
    pub fn open(path: &Path, options: DiskOptions) -> io::Result<Self> {
        let root = std::path::absolute(path)?;
        if !options.read_only {
            create_durably(&root)?;
        }
        let volume = Self {
            lock: DirectoryLock::open(&root, options.read_only)?,
            uring: AtomicBool::new(options.io != IoMode::Threads),
            direct: AtomicBool::new(true),
            block_bytes: AtomicUsize::new(BLOCK_BYTES),
            pool: ThreadPool::default(),
            root,
            options,
        };
        if rustix::fs::statfs(&volume.root)?.f_type == rustix::fs::NFS_SUPER_MAGIC {
            tracing::warn!(path = ?volume.root, "a lock on an NFS directory does not keep other machines out");
        }
        // A ring and a nameless file show now what is refused, without changing the directory.
        volume.driver(1)?;
        let nameless = OFlags::TMPFILE | OFlags::RDWR | OFlags::CLOEXEC;
        if let Ok(probe) =
            volume.writable("").and_then(|root| Ok(rustix::fs::open(root, nameless, Mode::RUSR)?))
        {
            volume.prepare(&probe.into())?;
        }
        Ok(volume)
    }

    /// The path of something that is about to be changed.
    fn writable(&self, name: &str) -> io::Result<PathBuf> {
        if self.options.read_only {
            return Err(io::Error::new(ErrorKind::ReadOnlyFilesystem, "it was opened read-only"));
        }
        Ok(self.root.join(name))
    }

    /// Turns direct I/O on for `file`, or else prepares it for buffered I/O.
    fn prepare(&self, file: &fs::File) -> io::Result<()> {
        // Not every kernel and file system reports an alignment. Zero means that there is no direct I/O.
        let alignments = rustix::fs::statx(file, "", AtFlags::EMPTY_PATH, StatxFlags::DIOALIGN)
            .ok()
            .filter(|stat| stat.stx_mask & StatxFlags::DIOALIGN.bits() != 0)
            .map_or([BLOCK_BYTES; 2], |stat| {
                [stat.stx_dio_offset_align as usize, stat.stx_dio_mem_align as usize]
            });
        self.block_bytes.fetch_max(alignments[0], Relaxed);
        // A failed sync leaves clean pages that the disk never got, and recovery must not read those. Some
        // file systems accept direct I/O and use the cache anyway, so they are dropped in either case.
        rustix::fs::fadvise(file, 0, None, Advice::DontNeed)?;
        if alignments.iter().all(|alignment| (1..=BLOCK_BYTES).contains(alignment)) {
            match rustix::fs::fcntl_setfl(file, OFlags::DIRECT) {
                Err(Errno::INVAL) => {}
                other => return Ok(other?),
            }
        }
        if self.direct.swap(false, Relaxed) {
            tracing::warn!(path = ?self.root, "direct I/O is refused here; using synced buffered I/O");
        }
        Ok(())
    }
}

impl Volume for OsVolume {
    fn lock(&self) -> io::Result<()> {
        self.lock.acquire()
    }

    fn unlock(&self) {
        self.lock.release();
    }

    fn total_bytes(&self) -> io::Result<u64> {
        let (mut total, mut dirs) = (0, vec![self.root.clone()]);
        while let Some(dir) = dirs.pop() {
            let entries = match fs::read_dir(&dir) {
                // Such as lost+found, when the directory is a mount point.
                Err(error) if error.kind() == ErrorKind::PermissionDenied && dir != self.root => continue,
                entries => entries?,
            };
            for entry in entries {
                let entry = entry?;
                let metadata = entry.metadata()?;
                if metadata.is_dir() { dirs.push(entry.path()) } else { total += metadata.len() }
            }
        }
        Ok(total)
    }

    fn free_bytes(&self) -> io::Result<u64> {
        let stat = rustix::fs::statvfs(&self.root)?;
        Ok(stat.f_bavail.saturating_mul(stat.f_frsize))
    }

    fn block_bytes(&self) -> usize {
        self.block_bytes.load(Relaxed)
    }

    fn describe(&self) -> String {
        let driver = if self.uring.load(Relaxed) { "io_uring" } else { "thread pool" };
        format!("{driver}, {} I/O", if self.direct.load(Relaxed) { "direct" } else { "buffered" })
    }

    fn list(&self, dir: &str) -> io::Result<Vec<String>> {
        let entries = fs::read_dir(self.root.join(dir))?;
        entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
    }

    fn create_dir(&self, dir: &str) -> io::Result<()> {
        create_dir(&self.writable(dir)?)
    }

    fn sync_dir(&self, dir: &str) -> io::Result<()> {
        fs::File::open(self.root.join(dir))?.sync_all()
    }

    fn open(&self, name: &str, create: bool) -> io::Result<Box<dyn Handle>> {
        let (path, flags) = match (create, self.options.read_only) {
            (true, _) => (self.writable(name)?, OFlags::RDWR | OFlags::CREATE | OFlags::TRUNC),
            (false, false) => (self.root.join(name), OFlags::RDWR),
            (false, true) => (self.root.join(name), OFlags::RDONLY),
        };
        let file = fs::File::from(rustix::fs::open(path, flags | OFlags::CLOEXEC, Mode::RUSR | Mode::WUSR)?);
        self.prepare(&file)?;
        Ok(Box::new(OsHandle(file)))
    }

    fn file_len(&self, name: &str) -> io::Result<u64> {
        Ok(fs::metadata(self.root.join(name))?.len())
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        fs::rename(self.writable(from)?, self.writable(to)?)
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        fs::remove_file(self.writable(name)?)
    }

    fn driver(&self, depth: usize) -> io::Result<Box<dyn Driver>> {
        if self.uring.load(Relaxed) {
            match UringDriver::new(depth, self.lock.fence()) {
                Ok(driver) => return Ok(Box::new(driver)),
                Err(error) if self.options.io == IoMode::Uring => {
                    let text = format!("io_uring is refused ({error}); use the I/O mode auto or threads");
                    return Err(io::Error::new(ErrorKind::Unsupported, text));
                }
                Err(error) => {
                    if self.uring.swap(false, Relaxed) {
                        tracing::warn!(%error, "io_uring is refused; using a thread pool");
                    }
                }
            }
        }
        Ok(self.pool.driver())
    }
}

fn create_dir(path: &Path) -> io::Result<()> {
    match DirBuilder::new().mode(0o700).create(path) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists && path.is_dir() => Ok(()),
        other => other,
    }
}

/// Creates the missing directories of `root`, outermost first, and syncs each into its parent.
fn create_durably(root: &Path) -> io::Result<()> {
    let sync_parent = |dir: &Path| fs::File::open(dir.join(".."))?.sync_all();
    let missing: Vec<_> = root.ancestors().take_while(|dir| !dir.exists()).collect();
    if let Some(innermost) = root.ancestors().nth(missing.len()) {
        // A process may have been killed between creating this one and syncing it. If its parent is
        // unreadable or read-only, that is not how it came to be.
        let _ = sync_parent(innermost);
    }
    missing.into_iter().rev().try_for_each(|dir| create_dir(dir).and_then(|()| sync_parent(dir)))
}
