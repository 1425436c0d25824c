//! The public handles. They check their arguments, and then ask the state, submit a plan or start a reader.

pub(crate) mod browser;
pub(crate) mod consumer;
pub(crate) mod cursor;
pub(crate) mod delayed;
pub(crate) mod deliveries;
pub(crate) mod delivery;
pub(crate) mod destination;
pub(crate) mod intent;
mod open;
pub(crate) mod payload;
pub(crate) mod prepared;
pub(crate) mod queue;
pub(crate) mod store;
pub(crate) mod topic;
pub(crate) mod transaction;
