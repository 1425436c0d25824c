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

/// The bits of `range` in the word that starts at sequence `first`.
#[inline]
fn word_of_range(first: u64, range: &Range<u64>) -> u64 {
    let below = |bound: u64| !u64::MAX.unbounded_shl(bound.saturating_sub(first).min(64) as u32);
    below(range.end) & !below(range.start)
}

/// The numbers of the chunks or words, of `width` sequences each, that `range` touches.
#[inline]
fn touched(range: &Range<u64>, width: u64) -> Range<u64> {
    if range.is_empty() { 0..0 } else { range.start / width..range.end.div_ceil(width) }
}

/// It is stored without its trailing zero bytes, a full one as an empty value, and an empty one not at all.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Chunk(pub [u64; WORDS]);

impl Chunk {
    pub const EMPTY: Self = Self([0; WORDS]);
    const FULL: Self = Self([u64::MAX; WORDS]);

    /// The part of `range` that falls in chunk number `index`.
    pub fn of_range(index: u64, range: Range<u64>) -> Self {
        Self(std::array::from_fn(|word| word_of_range(index * CHUNK + word as u64 * 64, &range)))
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

    pub fn len(&self) -> u64 {
        self.0.iter().map(|word| u64::from(word.count_ones())).sum()
    }

    pub fn union(self, other: Self) -> Self {
        Self(std::array::from_fn(|word| self.0[word] | other.0[word]))
    }

    pub fn without(self, other: Self) -> Self {
        Self(std::array::from_fn(|word| self.0[word] & !other.0[word]))
    }

    /// The first sequence from `from` to `end`, both in this chunk, that is or is not in the set. Else `end`.
    fn find(&self, is_in: bool, mut from: u64, end: u64) -> u64 {
        while from < end {
            let word = self.0[(from % CHUNK / 64) as usize];
            match (if is_in { word } else { !word }) >> (from % 64) {
                0 => from = (from / 64 + 1) * 64,
                bits => return end.min(from + u64::from(bits.trailing_zeros())),
            }
        }
        end
    }

    /// The stretches of consecutive sequences that this, as chunk number `index`, has within `range`.
    pub fn ranges(self, index: u64, range: Range<u64>) -> impl Iterator<Item = Range<u64>> {
        let (mut from, end) = (range.start.max(index * CHUNK), range.end.min((index + 1) * CHUNK));
        std::iter::from_fn(move || {
            let first = self.find(true, from, end);
            from = self.find(false, first, end);
            (first < from).then_some(first..from)
        })
    }

    /// The sequences in this, as chunk number `index`.
    pub fn sequences(self, index: u64) -> impl Iterator<Item = u64> {
        self.ranges(index, 0..u64::MAX).flatten()
    }
}

/// A set in the table. Its size is kept beside it, so that an empty one costs no look-up.
#[derive(Clone, Copy)]
pub(crate) struct StoredSet {
    pub tag: Tag,
    pub id: AckStateId,
    pub count: u64,
}

impl StoredSet {
    fn key(&self, index: u64) -> Key {
        self.tag.ack_state(self.id).number(index)
    }

    #[inline]
    pub fn chunk(&self, table: &Table, index: u64) -> Result<Chunk> {
        if self.count == 0 {
            return Ok(Chunk::EMPTY);
        }
        Ok(table.get(&self.key(index))?.map_or(Chunk::EMPTY, |value| Chunk::decode(&value)))
    }

    #[inline]
    pub fn contains(&self, table: &Table, sequence: u64) -> Result<bool> {
        if self.count == 0 {
            return Ok(false);
        }
        let has = |bytes: &[u8]| {
            bytes.get((sequence % CHUNK / 8) as usize).map_or(0, |byte| byte >> (sequence % 8) & 1)
        };
        Ok(table.get(&self.key(sequence / CHUNK))?.is_some_and(|value| value.is_empty() || has(&value) == 1))
    }

    /// The chunks that are not empty, from number `index` on.
    pub fn chunks<'a>(
        &self,
        table: &'a Table,
        index: u64,
    ) -> impl Iterator<Item = Result<(u64, Chunk)>> + use<'a> {
        let entries = table.range(&self.key(index), &self.tag.ack_state(self.id).prefix_end());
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

    /// Returns how many of `range` were not in the set.
    #[inline]
    pub fn insert(&self, table: &mut Table, range: Range<u64>) -> Result<u64> {
        let mut added = 0;
        for index in touched(&range, CHUNK) {
            let old = self.chunk(table, index)?;
            let new = old.union(Chunk::of_range(index, range.clone()));
            added += new.len() - old.len();
            self.store(table, index, new);
        }
        Ok(added)
    }

    /// Returns how many of `range` were in the set.
    #[inline]
    pub fn remove(&self, table: &mut Table, range: Range<u64>) -> Result<u64> {
        if self.count == 0 || range.is_empty() { Ok(0) } else { self.remove_some(table, range) }
    }

    fn remove_some(&self, table: &mut Table, range: Range<u64>) -> Result<u64> {
        // Acknowledgements in random order come one at a time, and mostly leave their chunk's length as it is.
        let (at, bit) = ((range.start % CHUNK / 8) as usize, 1 << (range.start % 8));
        if range.end - range.start == 1
            && let Some([earlier @ .., _]) = table.changed_mut(&self.key(range.start / CHUNK))
            && let Some(byte) = earlier.get_mut(at)
        {
            return Ok((std::mem::replace(byte, *byte & !bit) & bit != 0).into());
        }
        let mut removed = 0;
        for index in touched(&range, CHUNK) {
            let old = self.chunk(table, index)?;
            let new = old.without(Chunk::of_range(index, range.clone()));
            if new != old {
                removed += old.len() - new.len();
                self.store(table, index, new);
            }
        }
        Ok(removed)
    }

    pub fn clear(&self, table: &mut Table) {
        if self.count > 0 {
            table.clear(self.tag.ack_state(self.id));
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
    pub const fn empty() -> &'static Self {
        const { &Self { words: BTreeMap::new(), count: 0 } }
    }

    pub fn len(&self) -> u64 {
        self.count
    }

    pub fn chunk(&self, index: u64) -> Chunk {
        let mut chunk = Chunk::EMPTY;
        for (at, word) in self.words.range(index * WORDS as u64..(index + 1) * WORDS as u64) {
            chunk.0[*at as usize % WORDS] = *word;
        }
        chunk
    }

    #[inline]
    pub fn contains(&self, sequence: u64) -> bool {
        self.count > 0
            && self.words.get(&(sequence / 64)).is_some_and(|word| word >> (sequence % 64) & 1 == 1)
    }

    /// The first stretch of consecutive sequences. The next may follow it at once.
    #[inline]
    pub fn first(&self) -> Option<Range<u64>> {
        let (at, word) = self.words.first_key_value()?;
        let first = at * 64 + u64::from(word.trailing_zeros());
        Some(first..first + u64::from((word >> word.trailing_zeros()).trailing_ones()))
    }

    /// Whether all of the set lies below `sequence`.
    #[inline]
    pub fn is_below(&self, sequence: u64) -> bool {
        self.words.last_key_value().is_none_or(|(at, word)| at * 64 + u64::from(word.ilog2()) < sequence)
    }

    #[inline]
    pub fn insert(&mut self, range: Range<u64>) {
        for at in touched(&range, 64) {
            let (word, bits) = (self.words.entry(at).or_default(), word_of_range(at * 64, &range));
            self.count += u64::from((bits & !*word).count_ones());
            *word |= bits;
        }
    }

    /// Returns how many of `range` were in the set.
    #[inline]
    pub fn remove(&mut self, range: Range<u64>) -> u64 {
        let before = self.count;
        for at in touched(&range, 64).take_while(|_| before > 0) {
            if let std::collections::btree_map::Entry::Occupied(mut word) = self.words.entry(at) {
                let bits = *word.get() & word_of_range(at * 64, &range);
                self.count -= u64::from(bits.count_ones());
                *word.get_mut() &= !bits;
                if *word.get() == 0 {
                    word.remove();
                }
            }
        }
        before - self.count
    }
}
