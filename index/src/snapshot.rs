//! Reading a committed state.

use std::sync::{Arc, OnceLock};

use bytes::Bytes;

use crate::Result;
use crate::file::PageFile;
use crate::link::Link;
use crate::space::PageSet;
use crate::view::{Cursor, View};

/// What one commit left, or a transaction part of the way.
pub struct State {
    pub file: Arc<PageFile>,
    pub top: Option<Link>,
    pub used: PageSet,
    /// The pages of the state that has replaced this one.
    pub successor: OnceLock<PageSet>,
}

impl State {
    pub fn new(file: &Arc<PageFile>, top: Option<Link>, used: PageSet) -> Arc<Self> {
        Arc::new(Self { file: file.clone(), top, used, successor: OnceLock::new() })
    }
}

impl Drop for State {
    /// The pages that have been replaced leave the cache with their last reader.
    fn drop(&mut self) {
        if let Some(successor) = self.successor.get() {
            self.used.without(successor).for_each(|page| self.file.forget(page));
        }
    }
}

/// One state, readable from any thread while the tree moves on.
///
/// It keeps exactly the pages that it can reach from being reused, so holding it costs at most its own size.
#[derive(Clone)]
pub struct Snapshot(pub(crate) Arc<State>);

impl Snapshot {
    /// The value under `key`.
    pub fn get(&self, key: &[u8]) -> Result<Option<Bytes>> {
        self.view().get(self.0.top, key)
    }

    /// The first key that is not below `from`, and its value.
    pub fn seek(&self, from: &[u8]) -> Result<Option<(Bytes, Bytes)>> {
        self.view().seek(self.0.top, from)
    }

    /// The entries from `from` up to but not including `to`, in key order.
    pub fn range(&self, from: &[u8], to: Option<&[u8]>) -> Range {
        let cursor = Cursor::new(self.view(), self.0.top, from);
        Range { snapshot: self.clone(), cursor: Some(cursor), to: to.map(Box::from) }
    }

    fn view(&self) -> View<'_, 'static> {
        View { file: &self.0.file, dirty: &[] }
    }
}

/// The keys and values of a [`Snapshot::range`]. It ends after an error.
///
/// They are slices of cached pages, so copy any that will be kept for long.
pub struct Range {
    snapshot: Snapshot,
    cursor: Option<Result<Cursor<'static>>>,
    to: Option<Box<[u8]>>,
}

impl Iterator for Range {
    type Item = Result<(Bytes, Bytes)>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        let Ok(cursor) = self.cursor.as_mut()? else { return self.cursor.take()?.err().map(Err) };
        let step = cursor.next(self.snapshot.view(), self.to.as_deref());
        if !matches!(step, Ok(Some(_))) {
            self.cursor = None;
        }
        step.transpose()
    }
}
