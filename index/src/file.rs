//! Reads checked pages, through the cache or around it.

use bytes::Bytes;
use stowlog_disk::{Buffer, File};
use stowlog_pager::{PageCache, PageKey};

use crate::link::{Link, OVERFLOW, checksum};
use crate::node::Node;
use crate::space::MAX_PAGES;
use crate::{Damage, Error, Result};

pub struct PageFile {
    pub file: File,
    pub page_bytes: usize,
    cache: PageCache,
    cache_id: u64,
}

impl PageFile {
    pub fn new(file: File, page_bytes: usize, cache: PageCache) -> Self {
        Self { file, page_bytes, cache_id: cache.register_file(), cache }
    }

    pub fn offset(&self, page: u32) -> u64 {
        u64::from(page) * self.page_bytes as u64
    }

    /// The length of the file in pages.
    pub fn pages(&self) -> u32 {
        (self.file.len() / self.page_bytes as u64).min(MAX_PAGES.into()) as u32
    }

    pub fn damaged(&self, page: u32, cause: Damage) -> Error {
        Error::Damaged { path: self.file.path().to_owned(), offset: self.offset(page), cause }
    }

    /// Reads a page from the disk and compares its checksum.
    pub fn read(&self, page: u32, expected: u32) -> Result<Buffer> {
        if page >= self.pages() {
            return Err(self.damaged(page, Damage::Truncated));
        }
        let mut buffer = Buffer::zeroed(self.page_bytes);
        self.file.read_at(&mut buffer, self.offset(page))?;
        if checksum(page, &buffer) != expected {
            return Err(self.damaged(page, Damage::Checksum));
        }
        Ok(buffer)
    }

    /// Reads a page of the tree from the disk, and checks that it is all that its link says.
    pub fn read_linked(&self, link: Link) -> Result<Buffer> {
        let (page, sum) = (link.page.get(), link.checksum.get());
        let node = Node(self.read(page, sum)?);
        let sound = link.level == OVERFLOW
            || node.is_well_formed(link.level) && Link::stored(page, sum, link.level, node.links()) == link;
        if sound { Ok(node.0) } else { Err(self.damaged(page, Damage::Malformed)) }
    }

    /// A page of the tree, from the cache if it is there.
    pub fn load(&self, link: Link) -> Result<Bytes> {
        let (key, stamp) = self.cache_entry(link);
        if let Some(page) = self.cache.get(key, stamp) {
            return Ok(page);
        }
        // Aligned memory costs the allocator up to twice its size, so the cache keeps a plain copy.
        let page = Bytes::copy_from_slice(&self.read_linked(link)?);
        self.remember(link, page.clone());
        Ok(page)
    }

    /// Every page written must pass through here, to displace what the cache held for that place.
    pub fn remember(&self, link: Link, page: Bytes) {
        let (key, stamp) = self.cache_entry(link);
        self.cache.insert(key, stamp, page);
    }

    fn cache_entry(&self, link: Link) -> (PageKey, u64) {
        let key = PageKey { file: self.cache_id, page: link.page.get().into() };
        (key, u64::from(link.level) << u32::BITS | u64::from(link.checksum.get()))
    }
}
