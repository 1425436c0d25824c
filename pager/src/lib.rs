//! The memory budget of a stowlog store: page cache, read-ahead and spill files.

mod pages;

pub use pages::{PageCache, PageKey};
