//! Sets of sequence numbers: durable ones in the table, in chunks, and small ones in memory.

use std::collections::BTreeMap;
use std::ops::Range;

use super::table::Table;
use crate::Result;
use crate::format::keys::{self, Key, Tag};
use crate::types::id::AckStateId;

const WORDS: usize = 16;
/// The sequences that one chunk covers.
pub(crate) const CHUNK: u64 = WORDS as u64 * 64;

/// It is stored without its trailing zero bytes, a full one as an empty value, and an empty one not at all.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Chunk(pub [u64; WORDS]);

impl Chunk {
    pub const EMPTY: Self = Self([0; WORDS]);
    const FULL: Self = Self([u64::MAX; WORDS]);

    /// The part of `range` that falls in chunk number `index`.
    pub fn of_range(index: u64, range: Range<u64>) -> Self {
        let below =
            |bound: u64, first: u64| !u64::MAX.unbounded_shl(bound.saturating_sub(first).min(64) as u32);
        Self(std::array::from_fn(|word| {
            let first = index * CHUNK + word as u64 * 64;
            below(range.end, first) & !below(range.start, first)
        }))
    }

    fn decode(value: &[u8]) -> Self {
        if value.is_empty() {
            return Self::FULL;
        }
        let mut bytes = [0; WORDS * 8];
        let length = value.len().min(bytes.len());
        bytes[..length].copy_from_slice(&value[..length]);
        Self(std::array::from_fn(|word| u64::from_le_bytes(bytes.as_chunks().0[word])))
    }

    pub fn contains(&self, sequence: u64) -> bool {
        self.0[(sequence % CHUNK / 64) as usize] >> (sequence % 64) & 1 == 1
    }

    pub fn union(self, other: Self) -> Self {
        Self(std::array::from_fn(|word| self.0[word] | other.0[word]))
    }

    pub fn without(self, other: Self) -> Self {
        Self(std::array::from_fn(|word| self.0[word] & !other.0[word]))
    }
}

/// A set in the table. Its size is kept beside it, so that an empty one costs no look-up.
#[derive(Clone, Copy)]
pub(crate) struct StoredSet {
    pub tag: Tag,
    pub track: AckStateId,
    pub count: u64,
}

impl StoredSet {
    fn key(&self, index: u64) -> Key {
        self.tag.track(self.track).number(index)
    }

    pub fn chunk(&self, table: &Table, index: u64) -> Result<Chunk> {
        if self.count == 0 {
            return Ok(Chunk::EMPTY);
        }
        Ok(table.get(&self.key(index))?.map_or(Chunk::EMPTY, |value| Chunk::decode(&value)))
    }

    pub fn contains(&self, table: &Table, sequence: u64) -> Result<bool> {
        Ok(self.count > 0 && self.chunk(table, sequence / CHUNK)?.contains(sequence))
    }

    /// The chunks that are not empty, from number `index` on.
    pub fn chunks<'a>(
        &self,
        table: &'a Table,
        index: u64,
    ) -> impl Iterator<Item = Result<(u64, Chunk)>> + use<'a> {
        let entries = table.range(&self.key(index), &self.tag.track(self.track).prefix_end());
        entries.map(|entry| entry.map(|(key, value)| (keys::numbers::<3>(&key)[2], Chunk::decode(&value))))
    }

    pub fn store(&self, table: &mut Table, index: u64, chunk: Chunk) {
        let bytes = chunk.0.map(u64::to_le_bytes);
        let bytes = bytes.as_flattened();
        match bytes.iter().rposition(|byte| *byte != 0) {
            None => table.delete(&self.key(index)),
            Some(_) if chunk == Chunk::FULL => table.put(&self.key(index), &[]),
            Some(last) => table.put(&self.key(index), &bytes[..=last]),
        }
    }

    /// Adds sequences that are not in the set. Returns its new size.
    pub fn insert(&self, table: &mut Table, range: Range<u64>) -> Result<u64> {
        if !range.is_empty() {
            for index in range.start / CHUNK..range.end.div_ceil(CHUNK) {
                let added = Chunk::of_range(index, range.clone());
                let chunk = if added == Chunk::FULL { added } else { added.union(self.chunk(table, index)?) };
                self.store(table, index, chunk);
            }
        }
        Ok(self.count + (range.end - range.start))
    }

    /// Returns whether `sequence` was in the set.
    pub fn remove(&self, table: &mut Table, sequence: u64) -> Result<bool> {
        let mut chunk = self.chunk(table, sequence / CHUNK)?;
        let present = chunk.contains(sequence);
        if present {
            chunk.0[(sequence % CHUNK / 64) as usize] &= !(1 << (sequence % 64));
            self.store(table, sequence / CHUNK, chunk);
        }
        Ok(present)
    }

    pub fn clear(&self, table: &mut Table) {
        if self.count > 0 {
            table.clear(self.tag.track(self.track));
        }
    }
}

/// A set in memory, in words of 64 sequences.
#[derive(Clone, Default)]
pub(crate) struct SparseSet {
    words: BTreeMap<u64, u64>,
    count: u64,
}

impl SparseSet {
    pub fn len(&self) -> u64 {
        self.count
    }

    pub fn word(&self, index: u64) -> u64 {
        self.words.get(&index).copied().unwrap_or(0)
    }

    pub fn contains(&self, sequence: u64) -> bool {
        self.word(sequence / 64) >> (sequence % 64) & 1 == 1
    }

    pub fn insert(&mut self, sequence: u64) {
        let (word, bit) = (self.words.entry(sequence / 64).or_default(), 1 << (sequence % 64));
        self.count += u64::from(*word & bit == 0);
        *word |= bit;
    }

    pub fn remove(&mut self, sequence: u64) -> bool {
        let bit = 1 << (sequence % 64);
        let Some(word) = self.words.get_mut(&(sequence / 64)).filter(|word| **word & bit != 0) else {
            return false;
        };
        *word &= !bit;
        if *word == 0 {
            self.words.remove(&(sequence / 64));
        }
        self.count -= 1;
        true
    }
}
