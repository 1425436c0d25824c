use std::collections::VecDeque;
use std::ops::Range;

/// The source of every choice: a fuzzer's bytes while they last, and then a seeded generator.
#[derive(Clone)]
pub struct Choices {
    pub(crate) seed: u64,
    bytes: VecDeque<u8>,
    rng: fastrand::Rng,
}

impl Choices {
    /// Choices that follow `seed`.
    pub fn from_seed(seed: u64) -> Self {
        Self { seed, bytes: VecDeque::new(), rng: fastrand::Rng::with_seed(seed) }
    }

    /// Choices that follow `bytes`, of which the first is the seed of all that they do not choose.
    pub fn from_bytes(bytes: &[u8]) -> Self {
        Self {
            bytes: bytes.iter().skip(1).copied().collect(),
            ..Self::from_seed(bytes.first().copied().unwrap_or(0).into())
        }
    }

    pub(crate) fn number(&mut self, range: Range<usize>) -> usize {
        match self.bytes.pop_front() {
            Some(byte) => range.start + usize::from(byte) * range.len() / 256,
            None => self.rng.usize(range),
        }
    }

    pub(crate) fn one_in(&mut self, odds: usize) -> bool {
        self.number(0..odds) == odds - 1
    }

    pub(crate) fn pick<T: Clone>(&mut self, items: &[T]) -> Option<T> {
        (!items.is_empty()).then(|| items[self.number(0..items.len())].clone())
    }
}
