//! A small journal of numbered records on a simulated machine.

use stowlog_disk::Simulation;
use stowlog_journal::{Commit, Config, Journal, Result};

pub const BLOCK: usize = stowlog_disk::BLOCK_BYTES;

pub fn config() -> Config {
    Config {
        segment_bytes: 16 * BLOCK as u32,
        large_segment_bytes: 32 * BLOCK as u32,
        slab_bytes: 4 * BLOCK,
        window_bytes: 8 * BLOCK,
        ..Config::default()
    }
}

fn value(number: u64, bytes: usize) -> Vec<u8> {
    vec![number as u8; bytes]
}

/// Restarts the machine, and returns the journal with the numbers of the records that it replayed.
pub fn reopen(simulation: &Simulation, before_opening: impl FnOnce()) -> Result<(Journal, Vec<u64>)> {
    simulation.restart();
    before_opening();
    let mut numbers = Vec::new();
    let journal = Journal::open(simulation.disk(), simulation.runtime(), config(), |key, stored| {
        let number = u64::from_le_bytes(key.try_into().unwrap());
        assert_eq!(stored, value(number, stored.len()));
        numbers.push(number);
    })?;
    Ok((journal, numbers))
}

pub fn append(journal: &Journal, number: u64, bytes: usize) -> Result<Commit> {
    journal.append(&[(&number.to_le_bytes(), &value(number, bytes))])
}
