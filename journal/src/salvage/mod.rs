//! Reads a journal that may be too damaged to open, and gives it a new start.
//!
//! Recovery stops at the first damage. These readers carry on, and report it as part of their result.

mod chain;
mod image;
mod inventory;
mod reader;
mod rewriter;

pub use self::chain::{Chain, Orphan};
pub use self::image::{Image, Part, Piece, find_intact};
pub use self::inventory::Inventory;
pub use self::rewriter::Rewriter;
