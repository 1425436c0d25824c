//! Opening a store, and closing it.

mod load;
mod rebuild;
mod running;

pub(crate) use self::load::open;
pub(crate) use self::running::Running;
