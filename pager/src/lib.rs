//! The memory budget of a stowlog store, and the things that live within it: the cache of index
//! pages, the cache that read-ahead fills, and the spill files for data that is never journaled.

mod budget;
mod pages;
mod reads;
mod spill;

pub use budget::Budget;
pub use pages::{Access, Loan, PageCache, PageKey};
pub use reads::{Extent, ReadCache, Source, Span};
pub use spill::{SPILL_DIRECTORY, Spill};
