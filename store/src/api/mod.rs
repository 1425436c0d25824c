//! The public handles.

pub(crate) mod browser;
pub(crate) mod consumer;
pub(crate) mod cursor;
pub(crate) mod delayed;
pub(crate) mod delivery;
pub(crate) mod destination;
pub(crate) mod intent;
pub(crate) mod options;
pub(crate) mod prepared;
pub(crate) mod queue;
pub(crate) mod store;
pub(crate) mod topic;
pub(crate) mod transaction;
