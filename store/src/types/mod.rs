//! Plain public types, which depend on nothing else in the crate.

pub(crate) mod error;
pub(crate) mod event;
pub(crate) mod id;
pub(crate) mod limits;
pub(crate) mod message;
pub(crate) mod policy;
pub(crate) mod time;
