//! What this process spends on a piece of work, by the kernel's count.

use std::time::{Duration, Instant};

use cpu_time::ProcessTime;

pub struct Meter {
    pub started: Instant,
    processor: Duration,
    written_bytes: Option<u64>,
}

pub struct Usage {
    pub seconds: f64,
    /// On all threads, in the program and in the kernel.
    pub processor: Duration,
    /// Sent to a block device. Not every kernel keeps this count.
    pub written_bytes: Option<u64>,
}

impl Meter {
    pub fn start() -> Self {
        Self { written_bytes: written_bytes(), processor: processor_time(), started: Instant::now() }
    }

    pub fn stop(&self) -> Usage {
        Usage {
            seconds: self.started.elapsed().as_secs_f64(),
            processor: processor_time() - self.processor,
            written_bytes: written_bytes().zip(self.written_bytes).map(|(now, before)| now - before),
        }
    }
}

impl Usage {
    pub fn cpu_us_per(&self, messages: u64) -> f64 {
        self.processor.as_secs_f64() * 1e6 / messages.max(1) as f64
    }
}

fn processor_time() -> Duration {
    ProcessTime::try_now().map(|time| time.as_duration()).unwrap_or_default()
}

fn written_bytes() -> Option<u64> {
    let counts = std::fs::read_to_string("/proc/self/io").ok()?;
    counts.lines().find_map(|line| line.strip_prefix("write_bytes: "))?.parse().ok()
}
