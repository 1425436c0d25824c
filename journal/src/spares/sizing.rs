//! How long new segments are. They start small, grow with the size of the journal and with the rate of
//! writing, and shrink again once both have fallen.

use std::time::Duration;

use crate::Config;

/// An ordinary segment is about this share of the live data.
const SEGMENTS_IN_LIVE_DATA: u64 = 16;
/// A segment that fills within this time is followed by one twice as long.
const DOUBLE_WITHIN: Duration = Duration::from_secs(1);
/// Segments shrink after no new data has needed one for this long.
const SHRINK_AFTER: Duration = Duration::from_secs(5);
/// A checkpoint writes up to about this much for each byte of the log that it covers, and the reserves must hold that.
const CHECKPOINT_BYTES_PER_BYTE: u64 = 4;
/// Segments become large at this rate of writing, and stay so down to half of it.
const LARGE_FROM_BYTES_PER_MICROSECOND: u128 = 600;
/// Where syncs are slow, they become large once starting a segment takes this share of filling one.
const LARGE_FROM_START_SHARE: u128 = 8;

/// What the journal holds.
#[derive(Clone, Copy, Default)]
pub(crate) struct Usage {
    /// The frames in live segments. It need not be counted past [`Sizing::most_live_bytes`].
    pub live_bytes: u64,
    /// The frames since the last checkpoint.
    pub replay_bytes: u64,
}

#[derive(Default)]
pub(crate) struct Sizing {
    min_bytes: u32,
    max_bytes: u32,
    large_bytes: u32,
    /// The length that ordinary spares are made to have.
    pub target_bytes: u32,
    pub wants_large: bool,
    /// How many large segments a second takes at the latest pace.
    pub large_per_second: usize,
    /// When the last segment for new data was taken, and its length.
    last_growth: Option<(Duration, u32)>,
    shrink_at: Duration,
    /// How long the last two segments took to start. One slow start says nothing about the disk.
    starts: [Duration; 2],
}

impl Sizing {
    pub fn new(config: &Config, block_bytes: usize, now: Duration) -> Self {
        let (min_bytes, max_bytes) = (config.first_segment_bytes(block_bytes), config.segment_bytes);
        let (large_bytes, shrink_at) = (config.large_segment_bytes, now + SHRINK_AFTER);
        Self { min_bytes, max_bytes, large_bytes, target_bytes: min_bytes, shrink_at, ..Self::default() }
    }

    /// Beyond this, more live data does not make segments longer.
    pub fn most_live_bytes(config: &Config) -> u64 {
        SEGMENTS_IN_LIVE_DATA * u64::from(config.segment_bytes)
    }

    /// The nearest length of an ordinary segment that is not above `bytes`.
    pub fn ordinary(&self, bytes: u64) -> u32 {
        if bytes >= self.max_bytes.into() {
            self.max_bytes
        } else {
            (1 << bytes.max(1).ilog2()).max(self.min_bytes)
        }
    }

    pub fn is_large(&self, bytes: u32) -> bool {
        bytes == self.large_bytes && bytes > self.max_bytes
    }

    /// Whether a segment of this length wastes room at the present load.
    pub fn is_oversized(&self, bytes: u32) -> bool {
        !self.wants_large && (self.is_large(bytes) || bytes / 2 > self.target_bytes)
    }

    pub fn note_start(&mut self, took: Duration) {
        self.starts = [self.starts[1], took];
    }

    /// Follows the rate of writing, when new data has filled a segment and needs the next.
    pub fn note_filled(&mut self, now: Duration) {
        let Some((then, filled)) = self.last_growth else { return };
        let took = now.saturating_sub(then);
        if took < DOUBLE_WITHIN {
            self.target_bytes = self.target_bytes.max(self.ordinary(2 * u64::from(filled)));
        }
        let (took_us, start_us) = (took.as_micros().max(1), self.starts[0].min(self.starts[1]).as_micros());
        let is_long = filled >= self.max_bytes && self.large_bytes > self.max_bytes;
        let filled = u128::from(filled);
        let most_us = (filled / LARGE_FROM_BYTES_PER_MICROSECOND)
            .max(LARGE_FROM_START_SHARE * start_us * filled / u128::from(self.max_bytes));
        self.wants_large = (is_long || self.wants_large) && took_us <= most_us << u32::from(self.wants_large);
        self.large_per_second = (filled * 1_000_000 / took_us / u128::from(self.large_bytes)) as usize;
    }

    pub fn note_taken(&mut self, now: Duration, bytes: u32) {
        (self.last_growth, self.shrink_at) = (Some((now, bytes)), now + SHRINK_AFTER);
    }

    /// Forgets the rate of writing.
    pub fn reset_rate(&mut self) {
        (self.wants_large, self.last_growth, self.shrink_at) = (false, None, Duration::ZERO);
    }

    /// Follows the size of the journal. Returns when to ask again, if the target may then be lower.
    pub fn note_usage(&mut self, usage: Usage, now: Duration) -> Option<Duration> {
        let for_size = self.ordinary(usage.live_bytes / SEGMENTS_IN_LIVE_DATA);
        let for_checkpoint =
            self.ordinary((CHECKPOINT_BYTES_PER_BYTE * usage.replay_bytes).next_power_of_two());
        if now >= self.shrink_at {
            self.target_bytes = self.target_bytes.min(for_checkpoint);
        }
        self.target_bytes = self.target_bytes.max(for_size);
        self.shrink_at.checked_sub(now).filter(|wait| !wait.is_zero() && self.target_bytes > for_size)
    }
}
