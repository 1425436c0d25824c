//! Changing a tree.

use std::io;

use bytes::Bytes;

use crate::draft::Draft;
use crate::{Error, MAX_KEY_BYTES, MAX_VALUE_BYTES, Result, Tree, Version};

/// Changes that take effect together, at [`commit`](Self::commit). Dropping it discards them.
///
/// Once a change has failed with anything but [`Error::TooLarge`], every later call fails too.
pub struct Transaction<'tree> {
    tree: &'tree mut Tree,
    /// `None` once a change has stopped half way.
    draft: Option<Draft>,
}

impl<'tree> Transaction<'tree> {
    pub(crate) fn new(tree: &'tree mut Tree, draft: Draft) -> Self {
        Self { tree, draft: Some(draft) }
    }

    /// The value under `key`, with this transaction's changes applied.
    pub fn get(&mut self, key: &[u8]) -> Result<Option<Bytes>> {
        let draft = self.draft.as_ref().ok_or_else(abandoned)?;
        draft.view().get(draft.top, key)
    }

    /// The first key that is not below `from`, and its value, with this transaction's changes applied.
    pub fn seek(&mut self, from: &[u8]) -> Result<Option<(Bytes, Bytes)>> {
        let draft = self.draft.as_ref().ok_or_else(abandoned)?;
        draft.view().seek(draft.top, from)
    }

    /// Sets the value under `key`.
    pub fn put(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        within("key", key, MAX_KEY_BYTES)?;
        within("value", value, MAX_VALUE_BYTES)?;
        self.change(|draft| draft.put(key, value))
    }

    /// Removes `key`, if it is there.
    pub fn delete(&mut self, key: &[u8]) -> Result<()> {
        self.change(|draft| draft.delete(key))
    }

    /// Removes the keys from `from` up to but not including `to`.
    ///
    /// Leaves wholly inside the range are freed without being read, unless they hold long values.
    pub fn delete_range(&mut self, from: &[u8], to: &[u8]) -> Result<()> {
        self.change(|draft| draft.delete_range(from, to))
    }

    /// Makes the changes durable under the name `version`, and leaves the previous commit whole.
    ///
    /// After [`Error::Io`] the commit may or may not be on the disk.
    pub fn commit(self, version: Version) -> Result<()> {
        self.tree.commit(self.draft.ok_or_else(abandoned)?, version)
    }

    fn change(&mut self, edit: impl FnOnce(&mut Draft) -> Result<()>) -> Result<()> {
        let draft = self.draft.as_mut().ok_or_else(abandoned)?;
        edit(draft).and_then(|()| self.tree.flush_if_large(draft)).inspect_err(|_| self.draft = None)
    }
}

fn within(what: &'static str, bytes: &[u8], limit_bytes: usize) -> Result<()> {
    if bytes.len() > limit_bytes {
        Err(Error::TooLarge { what, bytes: bytes.len(), limit_bytes })
    } else {
        Ok(())
    }
}

fn abandoned() -> Error {
    io::Error::other("an earlier change in this transaction failed; drop it and begin another").into()
}
