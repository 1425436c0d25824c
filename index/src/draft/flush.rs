//! Turns dirty pages into stored ones: merges underfull pages, then places children before their parents.

use stowlog_pager::Access;

use super::Draft;
use crate::link::{LEAF, Link, OVERFLOW, checksum};
use crate::node::{Cell, Node};
use crate::writer::Writer;
use crate::{Error, Result};

impl Draft {
    /// Writes every dirty page, and waits for the writes. Nothing is synced.
    pub fn flush(&mut self, writer: &mut Writer) -> Result<()> {
        let Some(mut top) = self.top.filter(|top| top.dirty_slot().is_some()) else { return Ok(()) };
        self.merge_below(top)?;
        while top.level > LEAF {
            let node = self.view().node(top)?;
            if node.count() > 1 {
                break;
            }
            let only_child = node.child(0);
            self.free_page(top)?;
            top = only_child;
        }
        self.top = Some(writer.batch(|writer| self.store(top, writer))?);
        Ok(())
    }

    /// Dirties up to `budget` pages at or beyond `limit`, with their ancestors, for a flush to place lower.
    pub fn relocate(&mut self, limit: u32, mut budget: usize) -> Result<()> {
        self.top = self.top.map(|top| self.dirty_beyond(top, limit, &mut budget)).transpose()?;
        Ok(())
    }

    fn dirty_beyond(&mut self, link: Link, limit: u32, budget: &mut usize) -> Result<Link> {
        if link.highest.get() < limit || *budget == 0 {
            return Ok(link);
        }
        *budget -= 1;
        let slot = self.make_dirty(link)?;
        if link.level != OVERFLOW {
            self.map_links(slot, |draft, child| draft.dirty_beyond(child, limit, budget))?;
        }
        Ok(Link::dirty(slot, link.level))
    }

    fn map_links(&mut self, slot: usize, mut map: impl FnMut(&mut Self, Link) -> Result<Link>) -> Result<()> {
        for index in 0..self.dirty[slot].count() {
            for at in self.dirty[slot].link_offsets(index) {
                let link = map(self, self.dirty[slot].link_at(at))?;
                self.dirty[slot].set_link_at(at, link);
            }
        }
        Ok(())
    }

    fn merge_below(&mut self, link: Link) -> Result<()> {
        let Some(slot) = link.dirty_slot().filter(|_| link.level > LEAF) else { return Ok(()) };
        for index in 0..self.dirty[slot].count() {
            self.merge_below(self.dirty[slot].child(index))?;
        }
        let mut index = 1;
        let mut underfull = self.is_underfull(self.dirty[slot].child(0));
        while index < self.dirty[slot].count() {
            let (left, right) = (self.dirty[slot].child(index - 1), self.dirty[slot].child(index));
            let right_underfull = self.is_underfull(right);
            let both_dirty = left.dirty_slot().is_some() && right.dirty_slot().is_some();
            if (both_dirty || underfull || right_underfull) && self.merge(slot, index)? {
                underfull |= right_underfull;
            } else {
                underfull = right_underfull;
                index += 1;
            }
        }
        Ok(())
    }

    fn is_underfull(&self, link: Link) -> bool {
        link.dirty_slot().is_some_and(|slot| self.dirty[slot].is_underfull())
    }

    /// Joins a child to the one before it, if they fit in one page.
    fn merge(&mut self, parent: usize, index: usize) -> Result<bool> {
        let links = [self.dirty[parent].child(index - 1), self.dirty[parent].child(index)];
        let level = links[0].level;
        let (left, right) = (self.view().node(links[0])?, self.view().node(links[1])?);
        // A branch's first key is empty, and gets its real value back from the parent.
        let key = if level == LEAF { right.key(0) } else { self.dirty[parent].key(index) };
        if left.used_bytes() + right.used_bytes() + key.len() - right.key(0).len() > left.capacity() {
            return Ok(false);
        }
        let cells = left.cells().chain([Cell { key, ..right.cell(0) }]).chain(right.cells().skip(1));
        let merged = Node::from_cells(self.file.page_bytes, cells);
        links.into_iter().try_for_each(|link| self.free_page(link))?;
        let merged = Link::dirty(self.add(merged), level);
        self.dirty[parent].set_child(index - 1, merged);
        self.dirty[parent].remove(index);
        Ok(true)
    }

    /// Pages are allocated in the order written, lowest first, so the writes come out sorted.
    fn store(&mut self, link: Link, writer: &mut Writer) -> Result<Link> {
        let Some(slot) = link.dirty_slot() else { return Ok(link) };
        let is_node = link.level != OVERFLOW;
        let has_links = is_node && self.dirty[slot].has_links();
        if has_links {
            self.map_links(slot, |draft, child| draft.store(child, writer))?;
        }
        let is_scattered = is_node && self.dirty[slot].is_scattered();
        let node = if is_node { self.take(slot).into_stored() } else { self.take(slot) };
        let page = self.space.allocate().ok_or(Error::Full)?;
        let children = has_links.then(|| node.links()).into_iter().flatten();
        let stored = Link::stored(page, checksum(page, &node.0), link.level, children);
        let access = if is_scattered { Access::Scattered } else { Access::Sequential };
        writer.write(page, self.file.remember(stored, &node.0, access))?;
        Ok(stored)
    }
}
