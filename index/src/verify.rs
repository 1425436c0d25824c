//! Checks a whole commit as it is on the disk.

use crate::file::PageFile;
use crate::link::{LEAF, Link, OVERFLOW};
use crate::node::Node;
use crate::root::Root;
use crate::space::{GROUP_PAGES, PageSet, RESERVED_PAGES};
use crate::{Damage, Result};

pub fn verify(file: &PageFile, root: &Root) -> Result<()> {
    if !Root::read_all(&file.file)?.iter().any(|(_, stored)| stored == root) {
        return Err(file.damaged(0, Damage::NoRoot));
    }
    let used = root.read_used(file)?;
    let mut reached = PageSet::default();
    if let Some(top) = root.top() {
        walk(file, top, &[], None, &mut reached)?;
    }
    used.first_difference(&reached).map_or(Ok(()), |page| Err(file.damaged(page, Damage::Allocation)))
}

/// Checks a subtree whose keys belong from `from` up to but not including `to`.
fn walk(file: &PageFile, link: Link, from: &[u8], to: Option<&[u8]>, reached: &mut PageSet) -> Result<()> {
    let page = link.page.get();
    let node = Node(file.read_linked(link)?);
    if page % GROUP_PAGES < RESERVED_PAGES || !reached.set(page, true) {
        return Err(file.damaged(page, Damage::Allocation));
    }
    if link.level == OVERFLOW {
        return Ok(());
    }
    for (index, cell) in node.cells().enumerate() {
        let key = if index == 0 && link.level > LEAF { from } else { cell.key };
        if key < from || to.is_some_and(|to| key >= to) {
            return Err(file.damaged(page, Damage::Order));
        }
        let next = if index + 1 < node.count() { Some(node.key(index + 1)) } else { to };
        cell.links().try_for_each(|child| walk(file, child, key, next, reached))?;
    }
    Ok(())
}
