//! A bounded cache of pages whose checksums have already been verified.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;
use lru::LruCache;
use rustc_hash::FxBuildHasher;
use stowlog_disk::sync::Mutex;

/// Enough locks that readers on different threads seldom meet.
const MAX_SHARDS: usize = 16;
/// A small cache takes fewer shards, so that each can hold a whole path through a tree.
const MIN_SHARD_BYTES: usize = 256 * 1024;
/// An estimate of what an entry costs besides its page: list node, table slot and reference count.
const ENTRY_OVERHEAD_BYTES: usize = 128;

/// Names one page of one file in a [`PageCache`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct PageKey {
    /// From [`PageCache::register_file`].
    pub file: u64,
    /// The page's number in that file.
    pub page: u64,
}

/// A least-recently-used cache of pages, bounded in bytes. Clones share their contents.
#[derive(Clone)]
pub struct PageCache(Arc<Shared>);

struct Shared {
    shards: Box<[Mutex<Shard>]>,
    shard_bytes: usize,
    next_file: AtomicU64,
}

struct Shard {
    pages: LruCache<PageKey, (u64, Bytes), FxBuildHasher>,
    bytes: usize,
}

impl PageCache {
    /// A cache of at most `bytes`, bookkeeping included. It takes memory only as it fills.
    pub fn new(bytes: usize) -> Self {
        let count = (bytes / MIN_SHARD_BYTES).clamp(1, MAX_SHARDS);
        let shard = |_| Mutex::new(Shard { pages: LruCache::unbounded_with_hasher(FxBuildHasher), bytes: 0 });
        let shards = (0..count).map(shard).collect();
        Self(Arc::new(Shared { shards, shard_bytes: bytes / count, next_file: AtomicU64::new(0) }))
    }

    /// A number for [`PageKey::file`] that no other user of this cache has.
    pub fn register_file(&self) -> u64 {
        self.0.next_file.fetch_add(1, Ordering::Relaxed)
    }

    /// The page, if it is cached and was inserted with this `stamp`.
    pub fn get(&self, key: PageKey, stamp: u64) -> Option<Bytes> {
        let mut shard = self.shard(key).lock();
        shard.pages.get(&key).filter(|(held, _)| *held == stamp).map(|(_, page)| page.clone())
    }

    /// Replaces what is cached under `key`. The `stamp`, such as a checksum, tells a page's contents apart.
    pub fn insert(&self, key: PageKey, stamp: u64, page: Bytes) {
        let mut shard = self.shard(key).lock();
        shard.bytes += cost(&page);
        if let Some((_, replaced)) = shard.pages.put(key, (stamp, page)) {
            shard.bytes -= cost(&replaced);
        }
        while shard.bytes > self.0.shard_bytes
            && let Some((_, (_, evicted))) = shard.pages.pop_lru()
        {
            shard.bytes -= cost(&evicted);
        }
    }

    /// The memory in use now.
    pub fn used_bytes(&self) -> usize {
        self.0.shards.iter().map(|shard| shard.lock().bytes).sum()
    }

    fn shard(&self, key: PageKey) -> &Mutex<Shard> {
        &self.0.shards[key.page.wrapping_add(key.file) as usize % self.0.shards.len()]
    }
}

fn cost(page: &Bytes) -> usize {
    page.len() + ENTRY_OVERHEAD_BYTES
}

impl fmt::Debug for PageCache {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("PageCache").field("used_bytes", &self.used_bytes()).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key(page: u64) -> PageKey {
        PageKey { file: 0, page }
    }

    #[test]
    fn a_page_in_use_outlasts_a_scan_within_the_bound() {
        let cache = PageCache::new(64 * 1024);
        for page in 0..100 {
            cache.insert(key(page), 0, vec![0; 4096].into());
            assert!(cache.get(key(0), 0).is_some());
            assert!(cache.used_bytes() <= 64 * 1024);
        }
        assert_eq!(cache.get(key(1), 0), None);
    }

    #[test]
    fn a_rewritten_page_replaces_the_old_one() {
        let cache = PageCache::new(64 * 1024);
        cache.insert(key(7), 1, "old".into());
        cache.insert(key(7), 2, "new".into());
        assert_eq!(cache.get(key(7), 1), None);
        assert_eq!(cache.get(key(7), 2), Some("new".into()));
        assert_eq!(cache.used_bytes(), cost(&"new".into()));
    }
}
