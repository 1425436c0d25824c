//! The workers.

pub(crate) mod admission;
pub(crate) mod checkpointer;
pub(crate) mod delays;
pub(crate) mod expiry;
pub(crate) mod retention;
pub(crate) mod scrub;
pub(crate) mod timers;
pub(crate) mod transactions;

pub(crate) use self::delays::{Schedule, repeat_key};
pub(crate) use self::scrub::Scrubber;
pub(crate) use self::timers::Timers;
