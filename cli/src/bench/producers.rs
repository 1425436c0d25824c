//! What the producer threads of both benchmarks share.

use std::time::{Duration, Instant};

pub const MAX_PRODUCERS: i64 = 4096;
pub const MAX_IN_FLIGHT: i64 = 1 << 20;

/// Waits for a thread, and passes its panic on.
pub fn join<T>(thread: std::thread::ScopedJoinHandle<'_, T>) -> T {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// When each message of a fixed offered rate is due. Latency is counted from then and not from the send,
/// which avoids coordinated omission.
#[derive(Clone, Copy)]
pub struct Schedule {
    start: Instant,
    per_second: f64,
    producer: u64,
    producers: u64,
}

impl Schedule {
    /// One producer's share of the rate. Call it on that producer's thread, whose timer slack it lowers.
    pub fn new(start: Instant, per_second: f64, producer: u32, producers: u32) -> Self {
        // The kernel may otherwise end each sleep 50 µs late, which would count as latency.
        #[cfg(target_os = "linux")]
        let _ = rustix::thread::set_current_timer_slack(std::num::NonZero::new(1));
        Self { start, per_second, producer: producer.into(), producers: producers.into() }
    }

    pub fn due(&self, sequence: u64) -> Instant {
        let turn = sequence * self.producers + self.producer;
        self.start + Duration::from_secs_f64(turn as f64 / self.per_second)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn producers_take_evenly_spaced_turns() {
        let start = Instant::now();
        let after = |producer, sequence| Schedule::new(start, 4.0, producer, 2).due(sequence) - start;
        let turns = [after(0, 0), after(1, 0), after(0, 1), after(1, 1)];
        assert_eq!(turns, [0, 250, 500, 750].map(Duration::from_millis));
    }
}
