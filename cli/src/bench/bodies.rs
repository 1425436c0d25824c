//! Message bodies that do not compress, and that cost nothing to make.

use anyhow::ensure;

/// Bodies start at this many different places in the noise.
const STARTS: usize = 1 << 20;
const STEP_BYTES: usize = 7919;

#[derive(Clone, Copy)]
pub struct Bodies {
    /// It lasts as long as the process, so that a body needs neither a copy nor a reference count.
    noise: &'static [u8],
    size: usize,
}

impl Bodies {
    /// Every process makes the same bodies, so one can check what another sent.
    pub fn new(size: usize) -> Self {
        let mut noise = vec![0; size + STARTS];
        fastrand::Rng::with_seed(1).fill(&mut noise);
        Self { noise: noise.leak(), size }
    }

    pub fn get(&self, sequence: u64) -> &'static [u8] {
        &self.noise[(sequence as usize).wrapping_mul(STEP_BYTES) % STARTS..][..self.size]
    }
}

/// Parses the size of a body.
pub fn parse_size(text: &str) -> anyhow::Result<usize> {
    let (size, most) = (stowlog_broker::parse_size(text)?, stowlog::MAX_MESSAGE_BYTES);
    ensure!((1..=most as u64).contains(&size), "it must be from 1 byte to {}MiB", most >> 20);
    Ok(size as usize)
}
