//! The directory that a benchmark works in. It is removed at the end, also after an error or a signal.

use std::path::Path;
use std::sync::Mutex;

use anyhow::Context;
use stowlog_disk::{Disk, DiskOptions, IoMode};
use tempfile::TempDir;

const INTERRUPTED_EXIT_CODE: i32 = 130;
/// A running store may add a file while its directory is being removed.
const REMOVAL_TRIES: usize = 100;
#[cfg(target_os = "linux")]
const TMPFS_MAGIC: rustix::fs::FsWord = 0x0102_1994;

/// Held from a signal until the exit, so that the failing benchmark cannot end the process first.
static REMOVING: Mutex<()> = Mutex::new(());

pub struct Scratch(TempDir);

impl Scratch {
    pub fn new(parent: &Path) -> anyhow::Result<Self> {
        let directory = TempDir::with_prefix_in("stowlog-bench-", parent)
            .with_context(|| format!("cannot create a temporary directory in {}", parent.display()))?;
        let path = directory.path().to_owned();
        ctrlc::set_handler(move || {
            let _removing = REMOVING.lock();
            (0..REMOVAL_TRIES).any(|_| std::fs::remove_dir_all(&path).is_ok());
            std::process::exit(INTERRUPTED_EXIT_CODE);
        })?;
        Ok(Self(directory))
    }

    /// An empty directory for one measurement.
    pub fn directory(&self) -> anyhow::Result<TempDir> {
        Ok(TempDir::new_in(&self.0)?)
    }

    /// Runs `measure` on an empty disk, which is then removed.
    pub fn with_disk<T>(
        &self,
        io: IoMode,
        measure: impl FnOnce(&Disk) -> anyhow::Result<T>,
    ) -> anyhow::Result<T> {
        let directory = self.directory()?;
        measure(&Disk::open(directory.path(), DiskOptions { io, read_only: false })?)
    }

    pub fn is_tmpfs(&self) -> anyhow::Result<bool> {
        #[cfg(target_os = "linux")]
        return Ok(rustix::fs::statfs(self.0.path())?.f_type == TMPFS_MAGIC);
        #[cfg(not(target_os = "linux"))]
        Ok(false)
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        drop(REMOVING.lock());
    }
}
