//! One directory tree, on whichever back end.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use std::{fmt, io};

use crate::backend::Volume;
use crate::handle::explain;
use crate::os::{OsVolume, system};
use crate::space::Space;
use crate::{DiskOptions, File, Ring};

/// One directory tree. Names are relative, like `"journal/head"`, and `""` is the root.
///
/// Errors keep the system's [`io::ErrorKind`], and name the path in their text. A lack of file descriptors
/// is [`io::ErrorKind::ResourceBusy`].
#[derive(Clone)]
pub struct Disk {
    volume: Arc<dyn Volume>,
    space: Arc<Space>,
    root: Arc<Path>,
    may_unlock: bool,
}

impl Disk {
    /// Opens `path`, first creating it and its parents durably unless `read_only`. Changes nothing in it.
    pub fn open(path: &Path, options: DiskOptions) -> io::Result<Disk> {
        let volume = OsVolume::open(path, options).map_err(|error| explain("open", path, error))?;
        Ok(Self::on(volume, path))
    }

    pub(crate) fn on(volume: impl Volume + 'static, root: &Path) -> Disk {
        Disk { volume: Arc::new(volume), space: Arc::new(Space::new()), root: root.into(), may_unlock: true }
    }

    /// Locks the tree, or fails at once with [`io::ErrorKind::WouldBlock`] if another holder has it.
    ///
    /// If the last holder was killed, this first waits for the kernel to finish its writes. Clones are one
    /// holder, so locking again succeeds. The lock is on the file `stowlog.lock`, which listings leave out, and it
    /// holds across machines. Once that file is removed or another process has taken it, every change fails.
    pub fn lock(&self) -> io::Result<()> {
        self.explained("lock", "", self.volume.lock())
    }

    /// Releases the lock; finish all writes first. It is also released with the last clone and ring.
    pub fn unlock(&self) {
        if self.may_unlock {
            self.volume.unlock();
        }
    }

    /// A clone whose [`unlock`](Self::unlock) does nothing, for a user that must leave the lock with its caller.
    pub fn keeping_the_lock(&self) -> Disk {
        Disk { may_unlock: false, ..self.clone() }
    }

    /// From now on, growth past this total of file sizes fails exactly as it does on a full disk.
    pub fn set_quota(&self, max_bytes: u64) -> io::Result<()> {
        self.used_bytes().map(|_| self.space.set_quota(max_bytes))
    }

    /// Calls `make_room` when a write finds no space, and repeats the write for as long as it returns true.
    ///
    /// A copy-on-write file system needs new space even to overwrite a block, so allocating ahead does not help.
    pub fn on_write_without_room(&self, make_room: impl Fn() -> bool + Send + Sync + 'static) {
        *self.space.make_room.lock() = Some(Arc::new(make_room));
    }

    /// The total of file sizes. The first call counts them; later ones follow this disk's own changes.
    pub fn used_bytes(&self) -> io::Result<u64> {
        self.explained("measure", "", self.space.used(|| self.volume.total_bytes()))
    }

    /// The lesser of the file system's room and the quota's.
    pub fn available_bytes(&self) -> io::Result<u64> {
        Ok(self.explained("measure", "", self.volume.free_bytes())?.min(self.space.room()))
    }

    /// The full path of `name`, for messages.
    pub fn path(&self, name: &str) -> PathBuf {
        if name.is_empty() { self.root.to_path_buf() } else { self.root.join(name) }
    }

    /// The I/O path in use, such as "io_uring, direct I/O".
    pub fn describe(&self) -> String {
        self.volume.describe()
    }

    /// The sorted names of the files and directories in `dir`.
    pub fn list(&self, dir: &str) -> io::Result<Vec<String>> {
        let mut names = self.explained("list", dir, self.volume.list(dir))?;
        names.sort_unstable();
        Ok(names)
    }

    /// Creates `dir` with mode 0700, unless it exists. It is durable once its parent is synced.
    pub fn create_dir(&self, dir: &str) -> io::Result<()> {
        self.explained("create", dir, self.volume.create_dir(dir))
    }

    /// Makes the creations, renames and removals in `dir` durable.
    pub fn sync_dir(&self, dir: &str) -> io::Result<()> {
        self.explained("sync", dir, self.volume.sync_dir(dir))
    }

    /// Creates a file with mode 0600, or empties the one that is there.
    pub fn create(&self, name: &str) -> io::Result<File> {
        self.explained("create", name, self.replacing(name, || self.file(name, true)))
    }

    /// Opens a file that exists.
    pub fn open_file(&self, name: &str) -> io::Result<File> {
        self.explained("open", name, self.file(name, false))
    }

    /// The length of a file, without opening it.
    pub fn file_len(&self, name: &str) -> io::Result<u64> {
        self.explained("measure", name, self.volume.file_len(name))
    }

    /// Renames a file atomically, replacing any file at `to`.
    pub fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        let rename = || self.volume.rename(from, to);
        self.explained("rename", from, if from == to { rename() } else { self.replacing(to, rename) })
    }

    /// Removes a file. Handles that are open on it stay usable.
    pub fn remove(&self, name: &str) -> io::Result<()> {
        self.explained("remove", name, self.replacing(name, || self.volume.remove(name)))
    }

    /// A queue for up to `depth` requests at a time, on this disk's files.
    pub fn ring(&self, depth: usize) -> io::Result<Ring> {
        let depth = depth.clamp(1, Ring::MAX_DEPTH);
        let driver = self.explained("start I/O on", "", self.volume.driver(depth))?;
        Ok(Ring::new(driver, depth, self.volume.clone()))
    }

    fn file(&self, name: &str, create: bool) -> io::Result<File> {
        File::new(self.volume.open(name, create)?, self.path(name), self.space.clone())
    }

    /// Runs an action that does away with whatever `name` holds now.
    fn replacing<T>(&self, name: &str, action: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        self.space.change(|| {
            let freed = match self.volume.file_len(name) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => 0,
                len => len?,
            };
            Ok((action()?, -freed.cast_signed()))
        })
    }

    fn explained<T>(&self, action: &str, name: &str, result: io::Result<T>) -> io::Result<T> {
        result.map_err(|error| {
            let error = if system::is_shortage(&error) {
                io::Error::new(io::ErrorKind::ResourceBusy, error)
            } else {
                error
            };
            explain(action, &self.path(name), error)
        })
    }
}

impl fmt::Debug for Disk {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Disk").field(&self.root).finish()
    }
}
