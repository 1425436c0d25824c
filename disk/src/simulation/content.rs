//! The bytes of one simulated file: what a read sees, and what a power cut may leave.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use fastrand::Rng;

use crate::BLOCK_BYTES;

const BLOCK: u64 = BLOCK_BYTES as u64;
const SECTOR_BYTES: usize = 512;
const ZEROS: [u8; BLOCK_BYTES] = [0; BLOCK_BYTES];

/// Shared between versions and between forks. `None` is a hole, which reads as zeros.
type Block = Option<Arc<[u8]>>;

/// Numbers the writes and changes of length in the order that they were issued.
pub(super) type ChangeId = u64;

/// The changes that a sync makes durable: those that had completed when it was issued.
pub(super) struct Cover {
    pub before: ChangeId,
    pub except: Vec<ChangeId>,
}

impl Cover {
    /// Drops from `changes` the last that is covered and all before it, and returns that one.
    fn take<T>(&self, changes: &mut Vec<(ChangeId, T)>) -> Option<T> {
        let last = changes.iter().rposition(|(id, _)| *id < self.before && !self.except.contains(id))?;
        changes.drain(..=last).next_back().map(|(_, value)| value)
    }
}

/// A durable value, and the changes since, oldest first.
#[derive(Clone, Default)]
struct History<T> {
    durable: T,
    unsynced: Vec<(ChangeId, T)>,
}

#[derive(Clone, Default)]
pub(super) struct Content {
    len: History<u64>,
    /// What a read sees, by block number.
    blocks: BTreeMap<u64, Arc<[u8]>>,
    /// The blocks that a power cut can still change.
    volatile: BTreeMap<u64, History<Block>>,
    /// The blocks that fail to be read.
    pub unreadable: BTreeSet<u64>,
}

impl Content {
    pub fn len(&self) -> u64 {
        self.len.unsynced.last().map_or(self.len.durable, |&(_, len)| len)
    }

    pub fn is_readable(&self, offset: u64, bytes: usize) -> bool {
        self.unreadable.range(offset / BLOCK..(offset + bytes as u64) / BLOCK).next().is_none()
    }

    /// Reads the whole blocks that lie inside the file, and returns how many bytes that was.
    pub fn read(&self, into: &mut [u8], offset: u64) -> usize {
        let bytes = self.whole_blocks(offset, into.len());
        for (number, chunk) in (offset / BLOCK..).zip(into[..bytes].chunks_mut(BLOCK_BYTES)) {
            chunk.copy_from_slice(self.blocks.get(&number).map_or(&ZEROS, |block| block));
        }
        bytes
    }

    /// Writes the whole blocks that lie inside the file. Without an id, the write is durable at once.
    pub fn write(&mut self, from: &[u8], offset: u64, id: Option<ChangeId>) -> usize {
        let bytes = self.whole_blocks(offset, from.len());
        for (number, chunk) in (offset / BLOCK..).zip(from[..bytes].chunks(BLOCK_BYTES)) {
            self.unreadable.remove(&number);
            self.put(number, (chunk != ZEROS).then(|| chunk.into()), id);
        }
        if id.is_none() && bytes > 0 {
            // A synced write saves just enough of the length to be read back.
            let History { durable, unsynced } = &mut self.len;
            for len in unsynced.iter_mut().map(|(_, len)| len).chain([durable]) {
                *len = (*len).max(offset + bytes as u64);
            }
        }
        bytes
    }

    /// Without an id, the change is durable at once.
    pub fn set_len(&mut self, len: u64, id: Option<ChangeId>) {
        self.cut(len, id);
        self.unreadable.retain(|number| number * BLOCK < len);
        match id {
            Some(id) => self.len.unsynced.push((id, len)),
            None => self.len = History { durable: len, unsynced: Vec::new() },
        }
    }

    pub fn sync(&mut self, cover: &Cover) {
        self.len.durable = cover.take(&mut self.len.unsynced).unwrap_or(self.len.durable);
        self.volatile.retain(|_, history| {
            if let Some(block) = cover.take(&mut history.unsynced) {
                history.durable = block;
            }
            !history.unsynced.is_empty()
        });
    }

    pub fn is_durable(&self) -> bool {
        self.volatile.is_empty() && self.len.unsynced.is_empty()
    }

    /// Settles every unsynced sector as kept, dropped or garbled.
    pub fn lose_writes(&mut self, rng: &mut Rng) {
        let salt = rng.u64(..);
        while let Some((number, History { mut durable, unsynced })) = self.volatile.pop_first() {
            for (id, written) in unsynced {
                // One outcome for a whole write, or a long one would never survive intact.
                durable = match Rng::with_seed(salt ^ id).u8(..6) {
                    0 | 1 => durable,
                    2 | 3 => written,
                    4 => tear(&durable, &written, 2, rng),
                    _ => tear(&durable, &written, 16, rng),
                };
            }
            self.put(number, durable, None);
        }
        self.cut(self.len(), None);
    }

    pub fn cut_power(&mut self, rng: &mut Rng) {
        let kept = rng.usize(..=self.len.unsynced.len());
        self.len.unsynced.truncate(kept);
        self.lose_writes(rng);
        self.set_len(self.len(), None);
    }

    /// Damages the medium, so every version of the block shows it.
    pub fn flip_bit(&mut self, bit: u64) {
        let (number, byte) = (bit / 8 / BLOCK, (bit / 8 % BLOCK) as usize);
        let flip = |block: &mut Block| *block = edit(block, |bytes| bytes[byte] ^= 1 << (bit % 8));
        let mut visible = self.blocks.remove(&number);
        flip(&mut visible);
        self.blocks.extend(visible.map(|block| (number, block)));
        if let Some(History { durable, unsynced }) = self.volatile.get_mut(&number) {
            unsynced.iter_mut().map(|(_, block)| block).chain([durable]).for_each(flip);
        }
    }

    fn whole_blocks(&self, offset: u64, bytes: usize) -> usize {
        (self.len().saturating_sub(offset) / BLOCK * BLOCK).min(bytes as u64) as usize
    }

    /// Zeroes everything from `len` on.
    fn cut(&mut self, len: u64, id: Option<ChangeId>) {
        let beyond: Vec<_> = self.blocks.range(len / BLOCK..).map(|(&n, block)| (n, block.clone())).collect();
        for (number, block) in beyond {
            let keep = len.saturating_sub(number * BLOCK) as usize;
            let block = if keep == 0 { None } else { edit(&Some(block), |bytes| bytes[keep..].fill(0)) };
            self.put(number, block, id);
        }
    }

    fn put(&mut self, number: u64, block: Block, id: Option<ChangeId>) {
        let durable = match block.clone() {
            Some(block) => self.blocks.insert(number, block),
            None => self.blocks.remove(&number),
        };
        match id {
            Some(id) => {
                let history =
                    self.volatile.entry(number).or_insert(History { durable, unsynced: Vec::new() });
                history.unsynced.push((id, block));
            }
            None => _ = self.volatile.remove(&number),
        }
    }
}

fn edit(block: &Block, change: impl FnOnce(&mut [u8])) -> Block {
    let mut copy = Arc::from(block.as_deref().unwrap_or(&ZEROS));
    change(Arc::make_mut(&mut copy));
    Some(copy)
}

/// The new block, except that one sector in `odds` is left old or is garbled.
fn tear(old: &Block, new: &Block, odds: u8, rng: &mut Rng) -> Block {
    let old = old.as_deref().unwrap_or(&ZEROS);
    edit(new, |bytes| {
        for (sector, old) in bytes.chunks_mut(SECTOR_BYTES).zip(old.chunks(SECTOR_BYTES)) {
            match rng.u8(..2 * odds) {
                0 => sector.copy_from_slice(old),
                1 => rng.fill(sector),
                _ => {}
            }
        }
    })
}
