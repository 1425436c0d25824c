//! `journal/head`: where the log starts and ends, in two copies of one block each.
//!
//! An update writes both copies, one after the other. A crash tears at most one, and once an update
//! has returned, damage to either copy is harmless.

use std::io;

use serde::{Deserialize, Serialize};
use stowlog_disk::{BLOCK_BYTES, Buffer, Disk, File};

use crate::directory::Health;
use crate::names::{DIRECTORY, HEAD, HEAD_WHILE_CREATED};
use crate::{Error, Position, Result, SegmentId, sealed};

pub(crate) const MAGIC: [u8; 8] = *b"stowhead";
pub(crate) const MAX_BLOCK_BYTES: u64 = 1 << 20;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Contents {
    pub updates: u64,
    pub journal_id: u128,
    /// The last segment of the chain.
    pub newest: SegmentId,
    /// Where replay starts. A frame is known to be durable there.
    pub start: Position,
    /// The owner's record of its last checkpoint.
    pub anchor: Vec<u8>,
}

pub(crate) struct Head {
    file: File,
    pub contents: Contents,
    /// Which copies hold `contents`.
    current: [bool; 2],
}

impl Head {
    /// Writes the first head, which appears whole or not at all.
    pub fn create(disk: &Disk, name: &str, contents: &Contents, block_bytes: usize) -> Result<()> {
        let block = sealed::encode(MAGIC, contents, block_bytes)?;
        let file = disk.create(HEAD_WHILE_CREATED)?;
        file.allocate(2 * block.len() as u64)?;
        file.write_at(&block, 0, false)?;
        file.write_at(&block, block.len() as u64, false)?;
        file.sync()?;
        disk.rename(HEAD_WHILE_CREATED, name)?;
        Ok(disk.sync_dir(DIRECTORY)?)
    }

    pub fn read(disk: &Disk) -> Result<Self> {
        let file = crate::staging::open(disk, HEAD)?;
        let block_bytes = file.len() / 2;
        if !file.len().is_power_of_two() || !(BLOCK_BYTES as u64..=MAX_BLOCK_BYTES).contains(&block_bytes) {
            return Err(Error::corrupt(file.path(), file.len(), "the head has the wrong length"));
        }
        let mut both = Buffer::zeroed(file.len() as usize);
        file.read_around_errors(&mut both, 0).map_err(|error| {
            io::Error::new(
                error.kind(),
                format!("{error}; if that lasts, `stowlog repair` writes a new head"),
            )
        })?;
        let (first, second) = both.split_at(block_bytes as usize);
        let copies: [Option<Contents>; 2] =
            [sealed::decode(MAGIC, first, file.path())?, sealed::decode(MAGIC, second, file.path())?];
        let Some(contents) = copies.iter().flatten().max_by_key(|copy| copy.updates).cloned() else {
            return Err(Error::corrupt(file.path(), 0u32, "both copies of the head are damaged"));
        };
        // A copy of an older version is rewritten before anything else, so that an older release refuses the store.
        let current = [(first, &copies[0]), (second, &copies[1])]
            .map(|(block, copy)| copy.as_ref() == Some(&contents) && sealed::is_current(block));
        Ok(Self { file, contents, current })
    }

    /// The block that the journal was created with, and that its frames are padded to.
    pub fn block_bytes(&self) -> usize {
        (self.file.len() / 2) as usize
    }

    /// Makes both copies durably what was read, without touching a good one.
    pub fn restore_copies(&mut self, health: &Health) -> Result<()> {
        health.guard(|| self.file.sync())?;
        self.write_stale_copies(health)
    }

    pub fn update(&mut self, health: &Health, change: impl FnOnce(&mut Contents)) -> Result<()> {
        change(&mut self.contents);
        self.contents.updates += 1;
        self.current = [false; 2];
        self.write_stale_copies(health)
    }

    fn write_stale_copies(&mut self, health: &Health) -> Result<()> {
        let block = sealed::encode(MAGIC, &self.contents, self.block_bytes()).map_err(|e| health.stop(&e))?;
        for (copy, current) in self.current.iter_mut().enumerate().filter(|(_, current)| !**current) {
            health.guard(|| self.file.write_at(&block, (copy * block.len()) as u64, true))?;
            *current = true;
        }
        Ok(())
    }
}
