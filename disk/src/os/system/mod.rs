//! What differs between Unix and Windows.

#[cfg_attr(unix, path = "unix.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod calls;

pub(crate) use self::calls::*;

/// What tells one state of a lock file from another.
#[derive(PartialEq)]
pub(crate) struct Stamp {
    pub id: u64,
    pub len: u64,
    pub modified: i128,
}
