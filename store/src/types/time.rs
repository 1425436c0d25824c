//! The store keeps times as milliseconds since the Unix epoch.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

/// The end of the year 9999. Later times are taken as this one, so that no sum overflows.
const LATEST_MS: u64 = 253_402_300_799_999;

/// Rounds up, so that nothing happens early.
pub(crate) fn millis(duration: Duration) -> u64 {
    duration.as_nanos().div_ceil(1_000_000).min(LATEST_MS.into()) as u64
}

/// Never zero, which stands for "none".
pub(crate) fn to_unix_ms(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH).map_or(0, millis).max(1)
}

pub(crate) fn from_unix_ms(unix_ms: u64) -> SystemTime {
    UNIX_EPOCH + Duration::from_millis(unix_ms.min(LATEST_MS))
}
