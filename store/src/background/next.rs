use std::time::Duration;

use crate::Completion;
use crate::engine::Core;

/// When a task of the timers' worker wants its next turn.
pub(super) enum Next {
    /// Once this has been admitted.
    After(Completion<()>),
    /// After this long, or sooner if there is new work.
    In(Duration),
    /// When there is new work.
    Never,
}

impl Next {
    pub const NOW: Self = Self::In(Duration::ZERO);

    /// At a time of the wall clock.
    pub fn at(core: &Core, unix_ms: u64) -> Self {
        Self::In(until(core, unix_ms))
    }
}

/// How long it is until a time of the wall clock. Intervals are timed by the monotonic clock, so that setting
/// the wall clock back holds nothing up.
pub(super) fn until(core: &Core, unix_ms: u64) -> Duration {
    Duration::from_millis(unix_ms.saturating_sub(core.runtime.unix_ms()))
}
