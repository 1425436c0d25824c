//! Counts messages and times writes. A connection adds to the totals once a batch, not once a message.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use serde::Serialize;

/// The first bucket's upper bound. Each later one's is twice the last, up to 6.5 s, and one more has the rest.
const FIRST_BOUND_MICROS: u64 = 25;
const BOUNDS: usize = 19;

#[derive(Default)]
pub struct Traffic {
    received: AtomicU64,
    delivered: AtomicU64,
    latency_counts: [AtomicU64; BOUNDS + 1],
    latency_sum_micros: AtomicU64,
}

/// The totals since the broker started.
#[derive(Debug, Serialize)]
pub struct Totals {
    pub received: u64,
    pub delivered: u64,
    pub latency_bounds_us: [u64; BOUNDS],
    pub latency_counts: [u64; BOUNDS + 1],
    pub latency_sum_us: u64,
}

impl Traffic {
    pub fn totals(&self) -> Totals {
        Totals {
            received: self.received.load(Relaxed),
            delivered: self.delivered.load(Relaxed),
            latency_bounds_us: std::array::from_fn(|bucket| FIRST_BOUND_MICROS << bucket),
            latency_counts: self.latency_counts.each_ref().map(|count| count.load(Relaxed)),
            latency_sum_us: self.latency_sum_micros.load(Relaxed),
        }
    }

    fn record(&self, latency: Duration) {
        let micros = latency.as_micros() as u64;
        let bucket = micros.div_ceil(FIRST_BOUND_MICROS).next_power_of_two().ilog2() as usize;
        self.latency_counts[bucket.min(BOUNDS)].fetch_add(1, Relaxed);
        self.latency_sum_micros.fetch_add(micros, Relaxed);
    }
}

/// One connection's share of the traffic. It times one write at a time.
pub struct Meter<'a> {
    traffic: &'a Traffic,
    received: u64,
    delivered: u64,
    /// When a write began, and how many of the session's writes will have finished when it has.
    timed: Option<(Instant, u64)>,
}

impl<'a> Meter<'a> {
    pub fn new(traffic: &'a Traffic) -> Self {
        Self { traffic, received: 0, delivered: 0, timed: None }
    }

    /// `writes` numbers the session's writes that the request began.
    pub fn count_request(&mut self, command: &str, writes: Range<u64>) {
        let is_send = command == "SEND";
        self.received += u64::from(is_send);
        if self.timed.is_none() && !writes.is_empty() && (is_send || command == "COMMIT") {
            self.timed = Some((Instant::now(), writes.end));
        }
    }

    pub fn count_delivery(&mut self) {
        self.delivered += 1;
    }

    pub fn publish(&mut self, finished_writes: u64) {
        let Self { traffic, received, delivered, timed } = self;
        for (total, own) in [(&traffic.received, received), (&traffic.delivered, delivered)] {
            if *own > 0 {
                total.fetch_add(std::mem::take(own), Relaxed);
            }
        }
        if let Some((began, _)) = timed.take_if(|(_, awaited)| *awaited <= finished_writes) {
            traffic.record(began.elapsed());
        }
    }
}

impl Drop for Meter<'_> {
    fn drop(&mut self) {
        self.publish(0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_latency_falls_in_the_first_bucket_that_it_does_not_exceed() {
        for (micros, bucket) in [(0, 0), (25, 0), (26, 1), (50, 1), (101, 3), (6_553_600, 18), (1 << 40, 19)]
        {
            let traffic = Traffic::default();
            traffic.record(Duration::from_micros(micros));
            assert_eq!(traffic.totals().latency_counts[bucket], 1, "{micros}");
        }
    }
}
