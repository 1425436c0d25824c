use std::path::Path;

use stowlog_disk::{Disk, DiskOptions};

use crate::{BackupStats, Result, Store};

impl Store {
    /// Makes `directory` a copy of the store, with every write that was confirmed before the call. It
    /// blocks until the copy is durable, while writers carry on.
    ///
    /// The directory must be missing, empty, or an earlier backup of this store that has not been opened
    /// for writing. Only the segments that have changed since that are copied, and after a failure or a
    /// crash the directory holds the earlier copy or the new one. A copy has no index, and builds one
    /// when it is opened.
    pub fn backup(&self, directory: impl AsRef<Path>) -> Result<BackupStats> {
        self.backup_with_progress(directory, |_, _| {})
    }

    /// As [`Store::backup`], and calls `progress` with the bytes dealt with so far, and their total.
    pub fn backup_with_progress(
        &self,
        directory: impl AsRef<Path>,
        progress: impl FnMut(u64, u64),
    ) -> Result<BackupStats> {
        self.health()?;
        self.backup_on(&Disk::open(directory.as_ref(), DiskOptions::default())?, progress)
    }

    #[doc(hidden)]
    pub fn backup_on(&self, target: &Disk, progress: impl FnMut(u64, u64)) -> Result<BackupStats> {
        Ok(self.core().journal.backup(target, progress)?)
    }
}
