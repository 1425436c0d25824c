//! Builds the result of an import in a scratch directory, and puts it in place only once it is whole.

use std::fs;
use std::io::{self, BufRead};
use std::path::Path;

use stowlog_disk::{Disk, DiskOptions, Runtime};
use stowlog_journal::DIRECTORY;

use super::line::TransferStats;
use super::parse::load;
use crate::engine::INDEX_FILE;
use crate::{Options, Result};

/// It lies below the store's directory, which may be the root of a file system.
pub(crate) const SCRATCH_DIRECTORY: &str = "import.tmp";

impl Options {
    /// Adds the JSON Lines of an [export](crate::Store::export) to the store in `directory`, which must not be open.
    /// A missing or empty directory becomes a new store.
    ///
    /// After an error or a crash the store has all of the lines or none. A line that cannot be taken gives
    /// [`Error::BadLine`](crate::Error::BadLine). Adding to an existing store needs room for two more copies of it meanwhile.
    pub fn import(&self, directory: impl AsRef<Path>, input: impl BufRead) -> Result<TransferStats> {
        let (path, existed) = (directory.as_ref(), directory.as_ref().try_exists()?);
        let target = Disk::open(path, DiskOptions::default())?;
        target.lock().map_err(|error| stowlog_journal::Error::from_lock(error, &target))?;
        crate::open::check_directory(&target, true)?;
        let scratch = Scratch::clear(&path.join(SCRATCH_DIRECTORY))
            .and_then(|scratch| self.build(&target, &scratch.0, input));
        if scratch.is_err() && !existed {
            fs::remove_dir(path).ok();
        }
        scratch
    }

    fn build(&self, target: &Disk, scratch: &Path, input: impl BufRead) -> Result<TransferStats> {
        let reading = self.clone().read_only(true);
        let is_store = target.list(DIRECTORY).is_ok_and(|entries| !entries.is_empty());
        // Closing it would release the lock, so it stays open to the end.
        let original = is_store.then(|| reading.open_on(target.clone(), Runtime::system())).transpose()?;
        original.as_ref().map(|original| original.backup(scratch)).transpose()?;

        // Nothing may expire or fall due while later lines can still refer to it.
        let mut writing = self.clone().create(true);
        writing.chores = false;
        let store = writing.open(scratch)?;
        let loaded = load(&store, input);
        let stats = loaded.and_then(|stats| store.flush().wait().and(store.close()).map(|()| stats))?;

        if is_store {
            // The old index could pass for one of the new journal's.
            target.create_dir("index")?;
            missing_is_fine(target.remove(INDEX_FILE))?;
            target.sync_dir("index")?;
            reading.open(scratch)?.running.journal.replace(target)?;
        } else {
            fs::rename(scratch.join(DIRECTORY), target.path(DIRECTORY))?;
            target.sync_dir("")?;
        }
        // Without it, the next opening builds an index.
        fs::rename(scratch.join("index"), target.path("index")).ok();
        Ok(stats)
    }
}

fn missing_is_fine(outcome: io::Result<()>) -> io::Result<()> {
    outcome.or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

/// Removes the scratch directory before and after.
struct Scratch(Box<Path>);

impl Scratch {
    fn clear(path: &Path) -> Result<Self> {
        missing_is_fine(fs::remove_dir_all(path))?;
        Ok(Self(path.into()))
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        // The next import removes what is left.
        fs::remove_dir_all(&self.0).ok();
    }
}
