//! The write path.

pub(crate) mod admission;
pub(crate) mod dead_letter;
pub(crate) mod delivery_bound;
pub(crate) mod send;
pub(crate) mod sequencer;
pub(crate) mod transaction;
