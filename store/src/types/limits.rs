use crate::{Error, Invalid, Result};

/// The longest name of a destination or a subscription, and the longest key of metadata.
pub const MAX_NAME_BYTES: usize = 512;
/// The longest duplicate key, last-value key or transaction id.
pub const MAX_KEY_BYTES: usize = 256;
/// The most that a message's headers and body may hold together.
pub const MAX_MESSAGE_BYTES: usize = 256 << 20;
/// The longest note kept with a subscription, and the longest value of metadata.
pub const MAX_NOTE_BYTES: usize = 16 << 10;
/// The highest priority. The lowest is zero.
pub const MAX_PRIORITY: u8 = 9;
/// A commit reports the ids of this many of its sends, at most.
pub const MAX_REPORTED_SENDS: usize = 65_536;

pub(crate) fn check_name(name: &str) -> Result<()> {
    if name.is_empty() {
        Err(Invalid::EmptyName.into())
    } else {
        Error::check_length("the name", name.len(), MAX_NAME_BYTES)
    }
}
