//! Builds the result of an import in a scratch directory, and puts it in place only once it is whole.

use std::fs;
use std::io::{self, BufRead};
use std::path::Path;

use stowlog_disk::{Disk, DiskOptions, Runtime};
use stowlog_journal::DIRECTORY;

use super::line::TransferStats;
use super::parse::load;
use crate::format::directory::{self, INDEX_FILE, SCRATCH_DIRECTORY};
use crate::{Options, Result, Store};

impl Options {
    /// Adds the JSON Lines of an [export](Store::export) to the store in `directory`, which must not be open.
    /// A missing or empty directory becomes a new store.
    ///
    /// After an error or a crash the store has all of the lines or none. A line that cannot be taken gives
    /// [`Error::BadLine`](crate::Error::BadLine). Adding to an existing store needs room for two more copies of it meanwhile.
    pub fn import(&self, directory: impl AsRef<Path>, input: impl BufRead) -> Result<TransferStats> {
        let (path, existed) = (directory.as_ref(), directory.as_ref().try_exists()?);
        let target = Disk::open(path, DiskOptions { io: self.io, read_only: self.read_only })?;
        self.lock(&target)?;
        directory::check(&target, true)?;
        let scratch = Scratch::clear(&path.join(SCRATCH_DIRECTORY))
            .and_then(|scratch| self.build(&target, &scratch.0, input));
        if scratch.is_err() && !existed {
            target.unlock();
            fs::remove_dir(path).ok();
        }
        scratch
    }

    fn build(&self, target: &Disk, scratch: &Path, input: impl BufRead) -> Result<TransferStats> {
        let reading = self.clone().read_only(true);
        let is_store = target.list(DIRECTORY).is_ok_and(|entries| !entries.is_empty());
        if is_store {
            reading.open_on(target.keeping_the_lock(), Runtime::system())?.backup(scratch)?;
        }

        // Nothing may expire or fall due while later lines can still refer to it.
        let mut writing = self.clone().create(true);
        writing.runs_timers = false;
        let store = writing.open(scratch)?;
        let loaded = load(&store, input);
        let stats = loaded.and_then(|stats| store.flush().wait().and(store.close()).map(|()| stats))?;

        // Windows renames no directory that has open files.
        drop(store);
        if is_store {
            swap(&reading.open(scratch)?, target)?;
        } else {
            fs::rename(scratch.join(DIRECTORY), target.path(DIRECTORY))?;
            target.sync_dir("")?;
        }
        // Without it, the next opening builds an index.
        fs::rename(scratch.join("index"), target.path("index")).ok();
        Ok(stats)
    }
}

/// Puts the journal of `built` in the place of the one on `target`. After a crash it has one or the other.
fn swap(built: &Store, target: &Disk) -> Result<()> {
    // The old index could pass for one of the new journal's.
    target.create_dir("index")?;
    missing_is_fine(target.remove(INDEX_FILE))?;
    target.sync_dir("index")?;
    Ok(built.core().journal.replace(target)?)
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

#[cfg(test)]
mod tests {
    use stowlog_disk::Simulation;

    use super::*;

    fn open(machine: &Simulation, read_only: bool) -> Result<Store> {
        let options = Options::new().memory(4 << 20).read_only(read_only);
        options.tune(|tuning| tuning.segment_bytes = 64 << 10).open_on(machine.disk(), machine.runtime())
    }

    /// Sends a few segments' worth, and checkpoints.
    fn fill(machine: &Simulation, byte: u8) -> Result<()> {
        let store = open(machine, false)?;
        let queue = store.queue("jobs")?;
        (0..10).try_for_each(|_| queue.send(vec![byte; 9_000]).wait().map(drop))?;
        store.compact().wait()?;
        store.close()
    }

    fn contents(machine: &Simulation, read_only: bool) -> Result<Vec<u8>> {
        let queue = open(&machine.fork(0), read_only)?.queue("jobs")?;
        queue.browse().map(|message| Ok(message?.body()[0])).collect()
    }

    #[test]
    fn a_power_cut_or_a_kill_at_any_step_of_the_swap_leaves_all_of_the_import_or_none() -> Result<()> {
        let (original, scratch) = (Simulation::new(1), Simulation::new(2));
        fill(&original, 1)?;
        open(&original, true)?.backup_on(&scratch.disk(), |_, _| {})?;
        fill(&scratch, 2)?;
        let (built, none, all) = (open(&scratch, true)?, [1; 10], [[1; 10], [2; 10]].concat());

        let mut has_all = Vec::new();
        for (operation, kill) in (1..).flat_map(|operation| [(operation, false), (operation, true)]) {
            let target = original.fork(operation);
            if kill {
                target.kill_after(operation)
            } else {
                target.crash_after(operation)
            }
            let finished = swap(&built, &target.disk()).is_ok();
            if finished {
                target.crash();
            }
            target.restart();
            let found = contents(&target, true)?;
            assert!(found == all || found == none && !finished, "operation {operation}: {found:?}");
            assert_eq!(contents(&target, false)?, found, "operation {operation}");
            if finished {
                break;
            }
            has_all.push(found == all);
            swap(&built, &target.disk())?;
            assert_eq!(contents(&target, false)?, all, "operation {operation}, repeated");
        }
        assert!(has_all.contains(&false) && has_all.contains(&true));
        Ok(())
    }
}
