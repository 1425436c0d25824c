//! What is stored, byte for byte.

pub(crate) mod directory;
pub(crate) mod keys;
pub(crate) mod message;
pub(crate) mod op;
