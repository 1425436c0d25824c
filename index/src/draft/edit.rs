//! Puts and deletes. Empty pages go at once; underfull ones are merged in the flush.

use zerocopy::IntoBytes;

use super::Draft;
use crate::Result;
use crate::link::{LEAF, Link, OVERFLOW};
use crate::node::{Cell, MAX_INLINE_BYTES, Node};
use crate::view::Cursor;

/// The new right sibling of a page that has split, and the key that divides them.
type Split = Option<(Vec<u8>, Link)>;

impl Draft {
    pub fn put(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        let linked = value.len() > MAX_INLINE_BYTES;
        let cell = Cell { key, payload: if linked { &self.overflow(value) } else { value }, linked };
        self.insert_at(LEAF, cell)
    }

    /// Adds a cell to the page of this level that covers its key. Above the leaves, there must be one.
    pub(super) fn insert_at(&mut self, level: u8, cell: Cell) -> Result<()> {
        let Some(top) = self.top else {
            self.add_top(LEAF, [cell]);
            return Ok(());
        };
        let (top, split) = self.insert(top, level, cell)?;
        match split {
            Some((key, right)) => {
                self.add_top(top.level + 1, [Cell::child(&[], &top), Cell::child(&key, &right)])
            }
            None => self.top = Some(top),
        }
        Ok(())
    }

    fn add_top<'a>(&mut self, level: u8, cells: impl IntoIterator<Item = Cell<'a>>) {
        let slot = self.add(Node::from_cells(self.file.page_bytes, cells));
        self.top = Some(Link::dirty(slot, level));
    }

    /// Moves a long value to pages of its own, and returns the payload that stands for it.
    fn overflow(&mut self, value: &[u8]) -> Vec<u8> {
        let mut payload = Vec::new();
        for piece in value.chunks(self.file.page_bytes) {
            let mut page = vec![0; self.file.page_bytes];
            page[..piece.len()].copy_from_slice(piece);
            payload.extend_from_slice(Link::dirty(self.add(Node(page)), OVERFLOW).as_bytes());
        }
        payload.extend_from_slice(&(value.len() as u32).to_le_bytes());
        payload
    }

    fn insert(&mut self, link: Link, level: u8, cell: Cell) -> Result<(Link, Split)> {
        let slot = self.make_dirty(link)?;
        let split = if link.level == LEAF {
            self.insert_in_leaf(slot, cell)?
        } else if link.level == level {
            self.place(slot, level, self.dirty[slot].route(cell.key) + 1, cell)
        } else {
            let index = self.dirty[slot].route(cell.key);
            let (child, split) = self.insert(self.dirty[slot].child(index), level, cell)?;
            self.dirty[slot].set_child(index, child);
            split.and_then(|(key, right)| self.place(slot, link.level, index + 1, Cell::child(&key, &right)))
        };
        Ok((Link::dirty(slot, link.level), split))
    }

    fn insert_in_leaf(&mut self, slot: usize, cell: Cell) -> Result<Split> {
        let index = match self.dirty[slot].search(cell.key) {
            Ok(index) => {
                self.free_value(slot, index)?;
                if self.dirty[slot].overwrite(index, cell) {
                    return Ok(None);
                }
                self.dirty[slot].remove(index);
                index
            }
            Err(index) => index,
        };
        Ok(self.place(slot, LEAF, index, cell))
    }

    fn place(&mut self, slot: usize, level: u8, index: usize, cell: Cell) -> Split {
        if self.dirty[slot].insert(index, cell) {
            return None;
        }
        let (key, right) = self.dirty[slot].split(level, index, cell);
        Some((key, Link::dirty(self.add(right), level)))
    }

    fn free_value(&mut self, slot: usize, index: usize) -> Result<()> {
        self.dirty[slot].link_offsets(index).try_for_each(|at| self.free_page(self.dirty[slot].link_at(at)))
    }

    pub fn delete(&mut self, key: &[u8]) -> Result<()> {
        if let Some(top) = self.top {
            self.top = self.remove(top, key, false)?;
        }
        Ok(())
    }

    /// Returns what is left of the subtree. No page is dirtied until the key is known to be `present`.
    fn remove(&mut self, link: Link, key: &[u8], present: bool) -> Result<Option<Link>> {
        let stored = link.dirty_slot().is_none();
        if stored && !present && self.view().find(link, key, |_| ())?.is_none() {
            return Ok(Some(link));
        }
        let slot = self.make_dirty(link)?;
        if link.level > LEAF {
            let index = self.dirty[slot].route(key);
            let rest = self.remove(self.dirty[slot].child(index), key, stored)?;
            self.dirty[slot].replace_child(index, rest);
        } else if let Ok(index) = self.dirty[slot].search(key) {
            self.free_value(slot, index)?;
            self.dirty[slot].remove(index);
        }
        Ok(self.unless_empty(slot, link.level))
    }

    pub fn delete_range(&mut self, from: &[u8], to: &[u8]) -> Result<()> {
        if let Some(top) = self.top
            && Cursor::new(self.view(), self.top, from)?.has_next(self.view(), Some(to))?
        {
            self.top = self.remove_range(top, Some(from), Some(to))?;
        }
        Ok(())
    }

    /// A bound is `None` where it lies outside the subtree, so only the two edge paths are dirtied.
    fn remove_range(&mut self, link: Link, from: Option<&[u8]>, to: Option<&[u8]>) -> Result<Option<Link>> {
        if from.is_none() && to.is_none() {
            return self.free_subtree(link).map(|()| None);
        }
        let slot = self.make_dirty(link)?;
        let node = &self.dirty[slot];
        let end = to.map_or(node.count(), |to| node.lower_bound(to));
        if link.level == LEAF {
            for index in (from.map_or(0, |from| node.lower_bound(from))..end).rev() {
                self.free_value(slot, index)?;
                self.dirty[slot].remove(index);
            }
        } else {
            let first = from.map_or(0, |from| node.route(from));
            for index in (first..end).rev() {
                let (from, to) = (from.filter(|_| index == first), to.filter(|_| index + 1 == end));
                let rest = self.remove_range(self.dirty[slot].child(index), from, to)?;
                self.dirty[slot].replace_child(index, rest);
            }
        }
        Ok(self.unless_empty(slot, link.level))
    }

    pub(super) fn unless_empty(&mut self, slot: usize, level: u8) -> Option<Link> {
        if self.dirty[slot].count() == 0 {
            self.take(slot);
            return None;
        }
        Some(Link::dirty(slot, level))
    }
}
