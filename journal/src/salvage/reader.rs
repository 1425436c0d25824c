//! Brings whole segments into memory, the next few while one is being checked.

use std::collections::BTreeMap;

use stowlog_disk::{Buffer, Request, SlabPool};

use super::inventory::read_start;
use super::{Image, Inventory, Part};
use crate::{Error, Result, staging};

const MAX_READS: usize = 4;
/// Fewer are in flight where they would take more memory than this.
const WINDOW_BYTES: usize = 128 << 20;
/// A longer segment has a buffer of its own, and is read alone.
const MAX_SLAB_BYTES: usize = WINDOW_BYTES / 2;

impl Inventory {
    /// How much [`Inventory::read`] reads for `part`.
    pub fn length(&self, part: &Part) -> usize {
        let there = self.files.get(&part.id.slot).map_or(0, |(bytes, _)| *bytes);
        there.min(part.end.unwrap_or(part.id.bytes).into()) as usize / self.block_bytes * self.block_bytes
    }

    /// Visits the parts in order. One whose file is missing has an empty image.
    pub fn read<E: From<Error>>(
        &self,
        parts: &[Part],
        mut visit: impl FnMut(&Image) -> Result<(), E>,
    ) -> Result<(), E> {
        let longest = parts.iter().map(|part| self.length(part)).max().unwrap_or(0);
        let slab_bytes = longest.min(MAX_SLAB_BYTES);
        let depth = (WINDOW_BYTES / slab_bytes.max(1)).min(MAX_READS);
        let slabs = SlabPool::new(slab_bytes, depth);
        let open = |part: &Part| staging::open(&self.disk, &part.file_name()).map_err(Error::from);
        let mut ring = self.disk.ring(depth).map_err(Error::from)?;
        let (mut started, mut finished) = (0, BTreeMap::new());
        for (turn, part) in parts.iter().enumerate() {
            while let Some(next) = parts.get(started).filter(|_| started < turn + depth) {
                let buffer = match self.length(next) {
                    0 => Buffer::default(),
                    bytes if bytes <= slab_bytes => slabs.take().split_to(bytes),
                    bytes if started == turn => Buffer::zeroed(bytes),
                    _ => break,
                };
                if buffer.is_empty() {
                    finished.insert(started, Some(buffer));
                } else {
                    ring.push(started as u64, Request::Read { file: open(next)?, offset: 0, buffer });
                }
                started += 1;
            }
            ring.start();
            while !finished.contains_key(&turn) {
                let done = ring.wait().expect("the read is in flight");
                finished.insert(
                    done.token as usize,
                    done.result.ok().flatten().filter(|_| done.unreadable.is_empty()),
                );
            }
            let (bytes, unreadable) = match finished.remove(&turn).flatten() {
                Some(buffer) => (buffer, None),
                None => read_start(&open(part)?, self.length(part), self.block_bytes),
            };
            // Nothing says how much a file held beyond where it has been cut.
            let is_cut = self.length(part) < part.id.bytes as usize;
            let end = part.end.or(is_cut.then_some(part.id.bytes));
            visit(&Image { part: *part, end, bytes, unreadable, block_bytes: self.block_bytes })?;
        }
        Ok(())
    }

    /// Copies a file of the journal or beside it durably, with zeros for what cannot be read.
    pub fn copy_file(&self, from: &str, to: &str) -> Result<()> {
        let (from, to) = (staging::open(&self.disk, from)?, self.disk.create(to)?);
        let (bytes, _) = read_start(&from, usize::MAX, self.block_bytes);
        to.allocate(bytes.len() as u64)?;
        to.write_at(&bytes, 0, false)?;
        Ok(to.sync()?)
    }
}
