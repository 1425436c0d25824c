//! Look-ups and scans, shared by snapshots and transactions.

use bytes::Bytes;

use crate::Result;
use crate::file::PageFile;
use crate::link::{LEAF, Link};
use crate::node::Node;

pub enum Page<'a> {
    Stored(Bytes),
    Dirty(&'a [u8]),
}

impl AsRef<[u8]> for Page<'_> {
    fn as_ref(&self) -> &[u8] {
        match self {
            Self::Stored(bytes) => bytes,
            Self::Dirty(bytes) => bytes,
        }
    }
}

impl Page<'_> {
    /// Keeps a part of this page, with no copy unless the page may still change.
    fn keep(&self, part: &[u8]) -> Bytes {
        match self {
            Self::Stored(bytes) => bytes.slice_ref(part),
            Self::Dirty(_) => Bytes::copy_from_slice(part),
        }
    }
}

/// The stored pages, and a transaction's dirty ones if there is one.
#[derive(Clone, Copy)]
pub struct View<'file, 'dirty> {
    pub file: &'file PageFile,
    pub dirty: &'dirty [Node<Vec<u8>>],
}

impl<'dirty> View<'_, 'dirty> {
    pub fn node(self, link: Link) -> Result<Node<Page<'dirty>>> {
        Ok(Node(match link.dirty_slot() {
            Some(slot) => Page::Dirty(&self.dirty[slot].0),
            None => Page::Stored(self.file.load(link)?),
        }))
    }

    /// The leaf that holds `key`, and its position there.
    pub fn find(self, mut link: Link, key: &[u8]) -> Result<Option<(Node<Page<'dirty>>, usize)>> {
        loop {
            let node = self.node(link)?;
            if link.level == LEAF {
                return Ok(node.search(key).ok().map(|index| (node, index)));
            }
            link = node.child(node.route(key));
        }
    }

    pub fn get(self, top: Option<Link>, key: &[u8]) -> Result<Option<Bytes>> {
        let Some(top) = top else { return Ok(None) };
        self.find(top, key)?.map(|(leaf, index)| self.value(&leaf, index)).transpose()
    }

    pub fn seek(self, top: Option<Link>, from: &[u8]) -> Result<Option<(Bytes, Bytes)>> {
        Cursor::new(self, top, from)?.next(self, None)
    }

    fn value(self, leaf: &Node<Page>, index: usize) -> Result<Bytes> {
        let cell = leaf.cell(index);
        if !cell.linked {
            return Ok(leaf.0.keep(cell.payload));
        }
        let mut value = Vec::with_capacity(cell.overflow_bytes());
        for link in cell.links() {
            let wanted = (cell.overflow_bytes() - value.len()).min(self.file.page_bytes);
            value.extend_from_slice(&self.node(link)?.0.as_ref()[..wanted]);
        }
        Ok(value.into())
    }
}

struct Step<'dirty> {
    node: Node<Page<'dirty>>,
    level: u8,
    /// The next cell to visit.
    index: usize,
}

/// A position in key order: the path from the top of the tree.
pub struct Cursor<'dirty>(Vec<Step<'dirty>>);

impl<'dirty> Cursor<'dirty> {
    /// Stands before the first key that is not below `from`.
    pub fn new(view: View<'_, 'dirty>, top: Option<Link>, from: &[u8]) -> Result<Self> {
        let mut path = Vec::new();
        let mut next = top;
        while let Some(link) = next {
            let node = view.node(link)?;
            let index = if link.level == LEAF { node.lower_bound(from) } else { node.route(from) + 1 };
            next = (link.level > LEAF).then(|| node.child(index - 1));
            path.push(Step { node, level: link.level, index });
        }
        Ok(Self(path))
    }

    /// Moves to the leaf that holds the next key, and says whether there is such a key below `to`.
    pub fn has_next(&mut self, view: View<'_, 'dirty>, to: Option<&[u8]>) -> Result<bool> {
        while let Some(step) = self.0.last_mut() {
            if step.index == step.node.count() {
                self.0.pop();
            } else if to.is_some_and(|to| step.node.key(step.index) >= to) {
                break;
            } else if step.level == LEAF {
                return Ok(true);
            } else {
                let link = step.node.child(step.index);
                step.index += 1;
                self.0.push(Step { node: view.node(link)?, level: link.level, index: 0 });
            }
        }
        Ok(false)
    }

    pub fn next(&mut self, view: View<'_, 'dirty>, to: Option<&[u8]>) -> Result<Option<(Bytes, Bytes)>> {
        let found = self.has_next(view, to)?;
        let Some(Step { node, index, .. }) = self.0.last_mut().filter(|_| found) else { return Ok(None) };
        let entry = (node.0.keep(node.key(*index)), view.value(node, *index)?);
        *index += 1;
        Ok(Some(entry))
    }
}
