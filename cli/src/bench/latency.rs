//! Latency percentiles.

use std::fmt;
use std::time::Duration;

use hdrhistogram::Histogram;
use serde::Serialize;

use super::report::{Chart, grouped};

const SIGNIFICANT_DIGITS: u8 = 3;
/// Anything slower is counted as this: one hour.
const MAX_NANOS: u64 = 3_600_000_000_000;

/// Collects the times of single operations.
pub struct Recorder(Histogram<u64>);

impl Recorder {
    pub fn new() -> Self {
        Self(Histogram::new_with_max(MAX_NANOS, SIGNIFICANT_DIGITS).expect("the bounds are valid"))
    }

    pub fn record(&mut self, time: Duration) {
        self.0.saturating_record(time.as_nanos() as u64);
    }

    pub fn add(&mut self, other: &Self) {
        self.0.add(&other.0).expect("recorders have the same bounds");
    }

    pub fn count(&self) -> u64 {
        self.0.len()
    }

    pub fn latency(&self) -> Latency {
        let [p50_us, p99_us, p999_us, max_us] =
            [0.5, 0.99, 0.999, 1.0].map(|quantile| self.0.value_at_quantile(quantile) as f64 / 1e3);
        Latency { p50_us, p99_us, p999_us, max_us }
    }
}

#[derive(Clone, Copy, Serialize)]
pub struct Latency {
    pub p50_us: f64,
    pub p99_us: f64,
    pub p999_us: f64,
    pub max_us: f64,
}

impl Latency {
    /// Says what load the figures belong to, since flat out they mostly measure the depth of the pipeline.
    pub fn at(&self, offered_per_second: Option<u64>) -> String {
        match offered_per_second {
            Some(rate) => format!("{self}, with {} a second offered", grouped(rate as f64)),
            None => format!("{self}, flat out (--rate fixes the load)"),
        }
    }

    pub fn chart(&self, title: &str) -> Chart {
        let Self { p50_us, p99_us, p999_us, max_us } = *self;
        Chart::new(
            format!("{title}, µs"),
            [("p50", p50_us), ("p99", p99_us), ("p99.9", p999_us), ("max", max_us)],
        )
    }
}

impl fmt::Display for Latency {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { p50_us, p99_us, p999_us, max_us } = self;
        write!(f, "p50 {p50_us:.0} µs, p99 {p99_us:.0} µs, p99.9 {p999_us:.0} µs, max {max_us:.0} µs")
    }
}
