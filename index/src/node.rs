//! The slotted page that serves as both leaf and branch.
//!
//! ```text
//! page  | count | heap | garbage | run | flags | offset of each cell ... free ... cell 1 | cell 0 |
//! cell  | key length | payload length, and LINKED | key | payload |
//! ```
//!
//! Every number is a little-endian `u16`. A branch's payload is one link, and its first key is empty. A
//! leaf's is the value, or links to overflow pages followed by the value's length as a `u32`.

use std::cmp::Ordering;
use std::iter::StepBy;
use std::ops::Range;

use zerocopy::IntoBytes;

use crate::link::{LEAF, LINK_BYTES, Link};
use crate::{MAX_KEY_BYTES, MAX_VALUE_BYTES};

/// The longest value that is kept in its leaf.
pub const MAX_INLINE_BYTES: usize = 1024;

const COUNT: usize = 0;
/// Bytes from the lowest cell to the end of the page.
const HEAP: usize = 2;
/// Bytes of removed cells within the heap. Zero on disk.
const GARBAGE: usize = 4;
/// The position after the latest insert. The next one landing there reveals an ascending run.
const RUN: usize = 6;
/// What has happened since the page was read. Zero on disk.
const FLAGS: usize = 8;
/// A cell was removed.
const SHRANK: usize = 1;
/// A cell was added before another, so the heap is out of order.
const UNORDERED: usize = 2;
/// The page took keys in no order, as its neighbours did.
const SCATTERED: usize = 4;
const HEADER_BYTES: usize = 10;
const OFFSET_BYTES: usize = 2;
const CELL_HEADER_BYTES: usize = 4;
const LINKED: usize = 0x8000;
const CACHE_LINE_BYTES: usize = 64;

// A split in two always succeeds only if any two cells fit in a page.
const _: () = assert!(
    HEADER_BYTES + 2 * (OFFSET_BYTES + CELL_HEADER_BYTES + MAX_KEY_BYTES + MAX_INLINE_BYTES)
        <= stowlog_disk::BLOCK_BYTES
);

#[derive(Clone, Copy)]
pub struct Cell<'a> {
    pub key: &'a [u8],
    pub payload: &'a [u8],
    /// Whether the payload starts with links.
    pub linked: bool,
}

impl<'a> Cell<'a> {
    pub fn child(key: &'a [u8], link: &'a Link) -> Self {
        Self { key, payload: link.as_bytes(), linked: true }
    }

    pub fn links(self) -> impl Iterator<Item = Link> + 'a {
        let links = if self.linked { self.payload } else { &[] };
        links.chunks_exact(LINK_BYTES).map(Link::read)
    }

    /// The length of a value that lies in overflow pages.
    pub fn overflow_bytes(self) -> usize {
        self.payload.last_chunk().map_or(0, |length| u32::from_le_bytes(*length) as usize)
    }

    fn heap_bytes(self) -> usize {
        CELL_HEADER_BYTES + self.key.len() + self.payload.len()
    }

    fn bytes(self) -> usize {
        OFFSET_BYTES + self.heap_bytes()
    }

    fn is_well_formed(self, level: u8, page_bytes: usize) -> bool {
        let payload_fits = match (level, self.linked) {
            (LEAF, false) => self.payload.len() <= MAX_INLINE_BYTES,
            (LEAF, true) => {
                let length = self.overflow_bytes();
                length <= MAX_VALUE_BYTES
                    && self.payload.len() == length.div_ceil(page_bytes) * LINK_BYTES + size_of::<u32>()
            }
            (_, linked) => linked && self.payload.len() == LINK_BYTES,
        };
        payload_fits
            && self.key.len() <= MAX_KEY_BYTES
            && self.links().all(|link| link.level == level - 1 && link.dirty_slot().is_none())
    }
}

/// A page that was built here or has passed [`Node::is_well_formed`].
pub struct Node<B>(pub B);

impl<B: AsRef<[u8]>> Node<B> {
    fn number(&self, at: usize) -> usize {
        let bytes = &self.0.as_ref()[at..at + 2];
        u16::from_le_bytes([bytes[0], bytes[1]]).into()
    }

    fn offset(&self, index: usize) -> usize {
        self.number(HEADER_BYTES + index * OFFSET_BYTES)
    }

    fn page_bytes(&self) -> usize {
        self.0.as_ref().len()
    }

    pub fn count(&self) -> usize {
        self.number(COUNT)
    }

    pub fn key(&self, index: usize) -> &[u8] {
        let at = self.offset(index);
        &self.0.as_ref()[at + CELL_HEADER_BYTES..][..self.number(at)]
    }

    fn payload_span(&self, index: usize) -> (Range<usize>, bool) {
        let at = self.offset(index);
        let (start, length) = (at + CELL_HEADER_BYTES + self.number(at), self.number(at + 2));
        (start..start + (length & !LINKED), length & LINKED != 0)
    }

    pub fn cell(&self, index: usize) -> Cell<'_> {
        let (span, linked) = self.payload_span(index);
        Cell { key: self.key(index), payload: &self.0.as_ref()[span], linked }
    }

    pub fn cells(&self) -> impl Iterator<Item = Cell<'_>> {
        (0..self.count()).map(|index| self.cell(index))
    }

    pub fn links(&self) -> impl Iterator<Item = Link> {
        self.cells().flat_map(Cell::links)
    }

    pub fn has_links(&self) -> bool {
        (0..self.count()).any(|index| self.number(self.offset(index) + 2) & LINKED != 0)
    }

    /// Where in the page the links of one cell lie.
    pub fn link_offsets(&self, index: usize) -> StepBy<Range<usize>> {
        let (span, linked) = self.payload_span(index);
        let end = if linked { span.end - span.len() % LINK_BYTES } else { span.start };
        (span.start..end).step_by(LINK_BYTES)
    }

    pub fn link_at(&self, offset: usize) -> Link {
        Link::read(&self.0.as_ref()[offset..])
    }

    pub fn child(&self, index: usize) -> Link {
        self.link_at(self.payload_span(index).0.start)
    }

    /// Has the processor fetch the whole page at once, where a search would wait for one line after another.
    pub fn prefetched(&self) -> &Self {
        std::hint::black_box(
            self.0.as_ref().iter().step_by(CACHE_LINE_BYTES).fold(0, |sum, byte| sum ^ byte),
        );
        self
    }

    /// The key's position, or else where it would go.
    pub fn search(&self, key: &[u8]) -> Result<usize, usize> {
        self.search_from(0, key)
    }

    /// As [`Self::search`], among the cells from `low` on.
    pub fn search_from(&self, mut low: usize, key: &[u8]) -> Result<usize, usize> {
        let (node, mut high) = (Node(self.0.as_ref()), self.count());
        while low < high {
            let middle = (low + high) / 2;
            match compare_keys(node.key(middle), key) {
                Ordering::Less => low = middle + 1,
                Ordering::Equal => return Ok(middle),
                Ordering::Greater => high = middle,
            }
        }
        Err(low)
    }

    /// The position of the first key that is not below `key`.
    pub fn lower_bound(&self, key: &[u8]) -> usize {
        self.search(key).unwrap_or_else(|index| index)
    }

    /// The position of the child that covers `key`.
    pub fn route(&self, key: &[u8]) -> usize {
        self.search(key).unwrap_or_else(|index| index.saturating_sub(1))
    }

    pub fn capacity(&self) -> usize {
        self.page_bytes() - HEADER_BYTES
    }

    pub fn used_bytes(&self) -> usize {
        self.count() * OFFSET_BYTES + self.number(HEAP) - self.number(GARBAGE)
    }

    /// Whether removals have left so little that it is worth reading a neighbour to merge with.
    pub fn is_underfull(&self) -> bool {
        self.number(FLAGS) & SHRANK != 0 && self.used_bytes() < self.capacity() / 3
    }

    pub fn is_scattered(&self) -> bool {
        self.number(FLAGS) & SCATTERED != 0
    }

    /// A copy in the stored form: cells in order with no gaps, and free space zeroed.
    fn packed(&self) -> Node<Vec<u8>> {
        let mut packed = Node::from_cells(self.page_bytes(), self.cells());
        packed.set_number(RUN, self.number(RUN));
        packed
    }

    /// Accepts only the stored form, in which cells cannot overlap, so no later read or edit can panic.
    pub fn is_well_formed(&self, level: u8) -> bool {
        let floor = HEADER_BYTES + self.count() * OFFSET_BYTES;
        let mut end = self.page_bytes();
        if self.count() == 0 || floor > end {
            return false;
        }
        for index in 0..self.count() {
            let at = self.offset(index);
            let sound = at >= floor
                && at + CELL_HEADER_BYTES <= end
                && self.payload_span(index).0.end == end
                && self.cell(index).is_well_formed(level, self.page_bytes())
                && (index == 0 || self.key(index - 1) < self.key(index));
            if !sound {
                return false;
            }
            end = at;
        }
        self.number(HEAP) == self.page_bytes() - end
            && self.number(GARBAGE) == 0
            && (level == LEAF || self.key(0).is_empty())
    }
}

impl Node<Vec<u8>> {
    /// The cells must fit.
    pub fn from_cells<'a>(page_bytes: usize, cells: impl IntoIterator<Item = Cell<'a>>) -> Self {
        let mut node = Self(vec![0; page_bytes]);
        for cell in cells {
            node.place(node.count(), cell);
        }
        node
    }

    fn set_number(&mut self, at: usize, value: usize) {
        self.0[at..at + 2].copy_from_slice(&(value as u16).to_le_bytes());
    }

    fn set_flag(&mut self, flag: usize) {
        self.set_number(FLAGS, self.number(FLAGS) | flag);
    }

    pub fn mark_scattered(&mut self, is_scattered: bool) {
        self.set_flag(if is_scattered { SCATTERED } else { 0 });
    }

    pub fn into_stored(mut self) -> Self {
        if self.number(FLAGS) & (SHRANK | UNORDERED) != 0 {
            return self.packed();
        }
        self.set_number(FLAGS, 0);
        self
    }

    /// Adds as many as fit of these cells of `source`, which is in the stored form. Returns how many.
    pub fn extend(&mut self, source: &Node<&[u8]>, cells: Range<usize>) -> usize {
        let end = cells.start.checked_sub(1).map_or(source.page_bytes(), |before| source.offset(before));
        let (room, count) = (self.capacity() - self.used_bytes(), self.count());
        let floor = self.page_bytes() - self.number(HEAP);
        let (mut start, mut added) = (end, 0);
        for at in cells.map(|index| source.offset(index)) {
            if end - at + (added + 1) * OFFSET_BYTES > room {
                break;
            }
            self.set_number(HEADER_BYTES + (count + added) * OFFSET_BYTES, floor - (end - at));
            (start, added) = (at, added + 1);
        }
        self.0[floor - (end - start)..floor].copy_from_slice(&source.0[start..end]);
        self.set_number(COUNT, count + added);
        self.set_number(HEAP, self.number(HEAP) + end - start);
        added
    }

    pub fn set_link_at(&mut self, offset: usize, link: Link) {
        self.0[offset..offset + LINK_BYTES].copy_from_slice(link.as_bytes());
    }

    pub fn set_child(&mut self, index: usize, link: Link) {
        self.set_link_at(self.payload_span(index).0.start, link);
    }

    /// Replaces a payload in place, if the new one has the same shape.
    pub fn overwrite(&mut self, index: usize, cell: Cell) -> bool {
        let (span, linked) = self.payload_span(index);
        let same = span.len() == cell.payload.len() && linked == cell.linked;
        if same {
            self.0[span].copy_from_slice(cell.payload);
        }
        same
    }

    /// Adds a cell, unless the page is too full.
    pub fn insert(&mut self, index: usize, cell: Cell) -> bool {
        let needed = self.used_bytes() + cell.bytes();
        if needed > self.capacity() {
            return false;
        }
        if needed + self.number(GARBAGE) > self.capacity() {
            *self = self.packed();
        }
        self.place(index, cell);
        self.set_number(RUN, index + 1);
        true
    }

    fn place(&mut self, index: usize, cell: Cell) {
        let (count, heap) = (self.count(), self.number(HEAP) + cell.heap_bytes());
        let at = self.page_bytes() - heap;
        self.set_number(at, cell.key.len());
        self.set_number(at + 2, cell.payload.len() | if cell.linked { LINKED } else { 0 });
        let (key, rest) = self.0[at + CELL_HEADER_BYTES..].split_at_mut(cell.key.len());
        key.copy_from_slice(cell.key);
        rest[..cell.payload.len()].copy_from_slice(cell.payload);
        let slot = HEADER_BYTES + index * OFFSET_BYTES;
        if index < count {
            self.0.copy_within(slot..HEADER_BYTES + count * OFFSET_BYTES, slot + OFFSET_BYTES);
            self.set_flag(UNORDERED);
        }
        self.set_number(slot, at);
        self.set_number(COUNT, count + 1);
        self.set_number(HEAP, heap);
    }

    pub fn remove(&mut self, index: usize) {
        let (count, run) = (self.count(), self.number(RUN));
        self.set_number(GARBAGE, self.number(GARBAGE) + self.cell(index).heap_bytes());
        let slot = HEADER_BYTES + index * OFFSET_BYTES;
        self.0.copy_within(slot + OFFSET_BYTES..HEADER_BYTES + count * OFFSET_BYTES, slot);
        self.set_number(COUNT, count - 1);
        self.set_number(RUN, run - usize::from(index < run));
        self.set_flag(SHRANK);
    }

    /// Points a branch's cell at what is left of its child, or removes it when nothing is.
    pub fn replace_child(&mut self, index: usize, child: Option<Link>) {
        match child {
            Some(link) => self.set_child(index, link),
            // The second child takes over the first cell, whose key must stay empty.
            None if index == 0 && self.count() > 1 => {
                self.set_child(0, self.child(1));
                self.remove(1);
            }
            None => self.remove(index),
        }
    }

    /// Adds a cell that does not fit. Returns the new right sibling, and the key that divides the two.
    pub fn split(&mut self, level: u8, index: usize, cell: Cell) -> (Vec<u8>, Self) {
        let mut cells: Vec<Cell> = self.cells().collect();
        cells.insert(index, cell);
        let half = (self.used_bytes() + cell.bytes()) / 2;
        // An ascending run never comes back, so what lies behind it is left as full as it can be.
        let ascending = index == self.number(RUN);
        let (mut cut, mut left_bytes) = (0, 0);
        while cut < self.count()
            && left_bytes + cells[cut].bytes() <= self.capacity()
            && (left_bytes < half || ascending && cut <= index)
        {
            left_bytes += cells[cut].bytes();
            cut += 1;
        }
        let mut left = Self::from_cells(self.page_bytes(), cells[..cut].iter().copied());
        let separator = if level == LEAF {
            separator(&left, cells[cut].key)
        } else {
            std::mem::take(&mut cells[cut].key).to_vec()
        };
        let mut right = Self::from_cells(self.page_bytes(), cells[cut..].iter().copied());
        match index.checked_sub(cut) {
            Some(index) => right.set_number(RUN, index + 1),
            None => left.set_number(RUN, index + 1),
        }
        *self = left;
        (separator, right)
    }
}

/// The shortest key that is above all of `leaf`, and not above `next`.
pub fn separator(leaf: &Node<Vec<u8>>, next: &[u8]) -> Vec<u8> {
    let shared = leaf.key(leaf.count() - 1).iter().zip(next).take_while(|(a, b)| a == b).count();
    next[..next.len().min(shared + 1)].to_vec()
}

/// The order of keys, which is that of slices. For short ones this is quicker than calling `memcmp`.
#[inline]
pub fn compare_keys(mut left: &[u8], mut right: &[u8]) -> Ordering {
    while let (Some((a, more_left)), Some((b, more_right))) =
        (left.split_first_chunk(), right.split_first_chunk())
    {
        if a != b {
            return u64::from_be_bytes(*a).cmp(&u64::from_be_bytes(*b));
        }
        (left, right) = (more_left, more_right);
    }
    left.iter().cmp(right)
}
