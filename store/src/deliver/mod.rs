//! The read path.

pub(crate) mod fetch;
pub(crate) mod read_ahead;
pub(crate) mod receiver;
pub(crate) mod scan;
pub(crate) mod walk;
