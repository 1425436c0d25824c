//! Applies changes that come in key order. Where they touch a run of adjacent leaves, the run is written
//! afresh in one pass, into full pages. Leaves that are not cached are read many at a time.

use std::ops::Range;

use bytes::Bytes;
use stowlog_pager::Access;

use super::{Change, Draft};
use crate::file::MAX_PAGES_READ_TOGETHER;
use crate::link::{LEAF, Link};
use crate::node::{Cell, MAX_INLINE_BYTES, Node, separator};
use crate::writer::Writer;
use crate::{Damage, Result};

/// A shorter run is changed key by key, because rewriting it could leave most of a page empty.
const MIN_RUN_LEAVES: usize = 3;
/// One step takes about this many pages of new keys and values at most.
const MAX_ADDED_PAGES: usize = 8;

/// A leaf that some changes fall in.
struct Touched {
    /// Its position in its parent.
    index: usize,
    link: Link,
    changes: Range<usize>,
}

impl Draft {
    /// Applies the first few of `changes`, which ascend, and returns how many that was.
    pub fn apply_sorted(
        &mut self,
        changes: &[Change],
        most_leaves: usize,
        writer: &mut Writer,
    ) -> Result<usize> {
        let touched = self.touched(changes, most_leaves.clamp(MIN_RUN_LEAVES, MAX_PAGES_READ_TOGETHER))?;
        let Some(last) = touched.last() else { return self.apply_each(&changes[..1]).map(|()| 1) };
        self.file.prefetch(touched.iter().map(|leaf| leaf.link), || writer.ring())?;
        for run in touched.chunk_by(|left, right| left.index + 1 == right.index) {
            let changes = &changes[run[0].changes.start..run[run.len() - 1].changes.end];
            let is_worthwhile = run.len() >= MIN_RUN_LEAVES
                || changes.iter().map(size).sum::<usize>() >= MIN_RUN_LEAVES * self.file.page_bytes;
            if is_worthwhile { self.rewrite(changes)? } else { self.apply_each(changes)? }
        }
        Ok(last.changes.end)
    }

    fn apply_each(&mut self, changes: &[Change]) -> Result<()> {
        changes.iter().try_for_each(|&(key, value)| match value {
            Some(value) => self.put(key, value),
            None => self.delete(key),
        })
    }

    /// The leaves of one parent that the first changes fall in, up to any change with a long value.
    fn touched(&self, changes: &[Change], most_leaves: usize) -> Result<Vec<Touched>> {
        let Some(mut link) = self.top.filter(|top| top.level > LEAF) else { return Ok(Vec::new()) };
        let (mut parent, mut changes) = (self.view().node(link)?, changes);
        while link.level > LEAF + 1 {
            let index;
            (index, changes) = first_child(&parent, changes);
            link = parent.child(index);
            parent = self.view().node(link)?;
        }
        let (mut touched, mut start, mut added_bytes) = (Vec::new(), 0, 0);
        let mut fits = |change: &&Change| {
            let had_room = added_bytes < MAX_ADDED_PAGES * self.file.page_bytes;
            added_bytes += size(change);
            had_room && change.1.is_none_or(|value| value.len() <= MAX_INLINE_BYTES)
        };
        while start < changes.len() && touched.len() < most_leaves {
            let (index, inside) = first_child(&parent, &changes[start..]);
            let count = inside.iter().take_while(&mut fits).count();
            if count > 0 {
                touched.push(Touched { index, link: parent.child(index), changes: start..start + count });
            }
            if count < inside.len() {
                break;
            }
            start += count;
        }
        Ok(touched)
    }

    /// Merges changes with inline values into the leaves from that of the first to that of the last.
    fn rewrite(&mut self, mut changes: &[Change]) -> Result<()> {
        // An earlier run may have split the parent, or emptied the tree.
        while !changes.is_empty() {
            let Some(top) = self.top.filter(|top| top.level > LEAF) else { return self.apply_each(changes) };
            let mut added = Vec::new();
            let (top, count) = self.rewrite_below(top, changes, &mut added)?;
            if count == 0 {
                return Err(self.file.damaged(0, Damage::Order));
            }
            (self.top, changes) = (top, &changes[count..]);
            added.iter().try_for_each(|(key, leaf)| self.insert_at(LEAF + 1, Cell::child(key, leaf)))?;
        }
        Ok(())
    }

    /// Rewrites the run below one parent, which is left with only its first leaf. The others go to `added`.
    /// Returns what is left of the subtree, and how many changes it took.
    fn rewrite_below(
        &mut self,
        link: Link,
        changes: &[Change],
        added: &mut Vec<(Vec<u8>, Link)>,
    ) -> Result<(Option<Link>, usize)> {
        let slot = self.make_dirty(link)?;
        let (mut first, inside) = first_child(&self.dirty[slot], changes);
        let (rest, count) = if link.level > LEAF + 1 {
            self.rewrite_below(self.dirty[slot].child(first), inside, added)?
        } else {
            let last = self.dirty[slot].route(changes[changes.len() - 1].0).max(first);
            let is_scattered = last + 1 - first >= MIN_RUN_LEAVES;
            // The step before may have left this one partly filled.
            first -= usize::from(first > 0 && self.dirty[slot].child(first - 1).dirty_slot().is_some());
            let (mut leaves, mut rest) = (Vec::new(), changes);
            for index in first..=last {
                let (inside, beyond) = rest.split_at(count_below(&self.dirty[slot], index, rest));
                self.merge_leaf(self.dirty[slot].child(index), inside, &mut leaves)?;
                rest = beyond;
            }
            (first + 1..=last).rev().for_each(|index| self.dirty[slot].remove(index));
            let keys: Vec<_> = leaves.windows(2).map(|pair| separator(&pair[0], pair[1].key(0))).collect();
            let mut links = leaves.into_iter().map(|mut leaf| {
                leaf.mark_scattered(is_scattered);
                Link::dirty(self.add(leaf), LEAF)
            });
            let kept = links.next();
            added.extend(keys.into_iter().zip(links));
            (kept, changes.len() - rest.len())
        };
        self.dirty[slot].replace_child(first, rest);
        Ok((self.unless_empty(slot, link.level), count))
    }

    /// Frees a leaf, and adds what `changes` make of its cells to the end of `leaves`.
    fn merge_leaf(&mut self, link: Link, changes: &[Change], leaves: &mut Vec<Node<Vec<u8>>>) -> Result<()> {
        let old = Node(match link.dirty_slot() {
            Some(slot) => Bytes::from(self.take(slot).into_stored().0),
            None => self.free_page(link).and_then(|()| self.file.load(link, Access::Sequential))?,
        });
        let (old, page_bytes, mut copied) = (Node(&old.0[..]), self.file.page_bytes, 0);
        old.prefetched();
        let copy = |leaves: &mut Vec<Node<Vec<u8>>>, mut cells: Range<usize>| {
            while !cells.is_empty() {
                cells.start += leaves.last_mut().map_or(0, |leaf| leaf.extend(&old, cells.clone()));
                leaves.extend((!cells.is_empty()).then(|| Node::from_cells(page_bytes, [])));
            }
        };
        for &(key, value) in changes {
            let found = old.search_from(copied, key);
            let position = found.unwrap_or_else(|position| position);
            copy(leaves, copied..position);
            copied = position + usize::from(found.is_ok());
            if found.is_ok() {
                old.cell(position).links().try_for_each(|page| self.free_page(page))?;
            }
            if let Some(cell) = value.map(|payload| Cell { key, payload, linked: false })
                && !leaves.last_mut().is_some_and(|leaf| leaf.insert(leaf.count(), cell))
            {
                leaves.push(Node::from_cells(page_bytes, [cell]));
            }
        }
        copy(leaves, copied..old.count());
        Ok(())
    }
}

fn size((key, value): &Change) -> usize {
    key.len() + value.map_or(0, <[u8]>::len)
}

/// The child that the first change falls in, and all the changes that do.
fn first_child<'a, 'b>(
    branch: &Node<impl AsRef<[u8]>>,
    changes: &'a [Change<'b>],
) -> (usize, &'a [Change<'b>]) {
    let index = branch.route(changes[0].0);
    // Only in a forged tree could there be none.
    (index, &changes[..count_below(branch, index, changes).max(1)])
}

/// How many of `changes` come before the child after this one.
fn count_below(branch: &Node<impl AsRef<[u8]>>, index: usize, changes: &[Change]) -> usize {
    if index + 1 == branch.count() {
        return changes.len();
    }
    // There are usually few, so the search widens from the front.
    let is_below = |(key, _): &Change| *key < branch.key(index + 1);
    let mut reach = 4;
    while changes.get(reach).is_some_and(is_below) {
        reach *= 4;
    }
    changes[..reach.min(changes.len())].partition_point(is_below)
}
