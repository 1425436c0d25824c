//! Real delays, to make a disk in memory slow.

use std::thread;
use std::time::{Duration, Instant};

use crate::sync::Mutex;

pub(crate) struct Pace {
    sync_latency: Duration,
    bytes_per_second: u64,
    /// Writes share the bandwidth, so each starts when the one before it ends.
    busy_until: Mutex<Instant>,
}

impl Pace {
    pub fn new(sync_latency: Duration, bytes_per_second: u64) -> Self {
        Self {
            sync_latency,
            bytes_per_second: bytes_per_second.max(1),
            busy_until: Mutex::new(Instant::now()),
        }
    }

    pub fn delay(&self, bytes: usize, sync: bool) {
        let now = Instant::now();
        let mut busy_until = self.busy_until.lock();
        *busy_until =
            now.max(*busy_until) + Duration::from_secs_f64(bytes as f64 / self.bytes_per_second as f64);
        let transfer = *busy_until - now;
        drop(busy_until);
        thread::sleep(if sync { transfer + self.sync_latency } else { transfer });
    }
}
