//! `simulate SEED [CRASHES]` runs one seed, or the seeds from it on until that many crashes have been simulated.

use std::time::Instant;

use stowlog_simulator::{Dice, Tally, run};

fn main() {
    let mut numbers =
        std::env::args().skip(1).map(|word| word.parse::<u64>().expect("usage: simulate SEED [CRASHES]"));
    let (first, crashes) = (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0));
    let (began, mut total) = (Instant::now(), Tally::default());
    for seed in first.. {
        total.add(run(Dice::from_seed(seed)));
        let done = total.crashes >= crashes;
        if done || (seed - first + 1) % 1000 == 0 {
            println!("seeds {first} to {seed} pass after {:.0?}: {total:?}", began.elapsed());
        }
        if done {
            return;
        }
    }
}
