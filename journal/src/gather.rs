//! Lets writers who each wait for their confirmation share one frame.
//!
//! If a frame is written as soon as the disk is idle, such writers split into two halves that take turns,
//! and each waits for two writes. So the next frame is held until those just confirmed are back in it.
//! That pays only if they return within the time of a write and few others come, so each miss backs off.

use std::time::Duration;

/// One stalled write must not make the next wait as long again.
const MAX_HOLD: Duration = Duration::from_millis(2);
/// The most frames that go by without a try.
const MAX_PAUSE_FRAMES: u32 = 256;
/// The last few are not waited for: they are typically being woken on a core that was asleep.
const STRAGGLERS_ONE_IN: usize = 8;
/// With more than this share of a frame behind it, writers are arriving in a stream.
const STREAM_ONE_IN: usize = 3;

#[derive(Default)]
pub(crate) struct Gather {
    /// How many batches the next frame is expected to hold, and until when to wait for them.
    expected: Option<(usize, Duration)>,
    pause_frames: u32,
    frames_to_next_try: u32,
}

impl Gather {
    /// Notes a write of `batches` that has just ended, with more `behind` it.
    pub fn expect(&mut self, batches: usize, behind: usize, now: Duration, took: Duration) {
        match self.expected {
            // Writers who go on arriving were not waiting for this frame, so holding it only delayed them.
            Some(_) if behind > batches / STREAM_ONE_IN => self.pause(),
            Some(_) => self.pause_frames /= 2,
            None => self.frames_to_next_try = self.frames_to_next_try.saturating_sub(1),
        }
        let all = batches.saturating_add(behind);
        let awaited = all - all / STRAGGLERS_ONE_IN;
        self.expected =
            (awaited > 1 && self.frames_to_next_try == 0).then(|| (awaited, now + took.min(MAX_HOLD)));
    }

    /// With `gathered` batches in the frame: how many to hold it for, and for how long at most.
    pub fn hold(&mut self, gathered: usize, now: Duration) -> Option<(usize, Duration)> {
        let (batches, until) = self.expected.filter(|(batches, _)| gathered < *batches)?;
        if now >= until {
            self.pause();
        }
        (now < until).then(|| (batches, until - now))
    }

    fn pause(&mut self) {
        let pause_frames = (2 * self.pause_frames + 1).min(MAX_PAUSE_FRAMES);
        *self = Self { expected: None, pause_frames, frames_to_next_try: pause_frames };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const WRITE: Duration = Duration::from_millis(1);

    /// How many of 2,000 frames are held, if this many of 16 writers are back in time, and more come `behind`.
    fn frames_held(gather: &mut Gather, back: usize, behind: usize) -> usize {
        let is_held = |frame: &u32| {
            let now = 3 * *frame * WRITE;
            gather.expect(16, behind, now, WRITE);
            let held = gather.hold(0, now).is_some();
            assert_eq!(gather.hold(back, now + WRITE), None);
            held
        };
        (0..2000).filter(is_held).count()
    }

    #[test]
    fn a_frame_is_held_for_most_of_the_writers_and_for_one_write_at_most() {
        let mut gather = Gather::default();
        gather.expect(8, 8, WRITE, WRITE);
        assert_eq!(gather.hold(13, WRITE), Some((14, WRITE)));
        assert_eq!(gather.hold(14, WRITE), None);
        assert_eq!(gather.hold(13, 2 * WRITE), None);

        let mut gather = Gather::default();
        gather.expect(2, 0, WRITE, 5000 * WRITE);
        assert_eq!(gather.hold(1, WRITE), Some((2, MAX_HOLD)));
    }

    #[test]
    fn a_lone_writer_is_never_held() {
        let mut gather = Gather::default();
        gather.expect(1, 0, WRITE, WRITE);
        assert_eq!(gather.hold(0, WRITE), None);
    }

    #[test]
    fn writers_who_do_not_come_back_are_seldom_waited_for_until_they_do() {
        let mut gather = Gather::default();
        assert!(frames_held(&mut gather, 3, 0) < 20);
        assert!(frames_held(&mut gather, 16, 1) >= 2000 - MAX_PAUSE_FRAMES as usize);
    }

    #[test]
    fn a_steady_stream_is_seldom_held() {
        assert!(frames_held(&mut Gather::default(), 100, 8) < 20);
    }
}
