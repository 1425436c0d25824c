//! `simulate SEED [CRASHES]` runs one seed, or on every core the seeds from it on, until that many crashes
//! have been simulated.

use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use stowlog_simulator::{Choices, Tally, fill_and_drain, run};

/// One seed in this many also fills a store and drains it.
const FULL_STORE_EVERY: u64 = 16;

fn main() {
    let number = |word: String| word.parse::<u64>().expect("usage: simulate SEED [CRASHES]");
    let mut numbers = std::env::args().skip(1).map(number);
    let (first, crashes) = (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0));
    let (began, next, total) = (Instant::now(), AtomicU64::new(first), Mutex::new(Tally::default()));
    let work = || {
        loop {
            let seed = next.fetch_add(1, Relaxed);
            let tally = std::panic::catch_unwind(|| {
                if seed.is_multiple_of(FULL_STORE_EVERY) {
                    fill_and_drain(Choices::from_seed(seed));
                }
                run(Choices::from_seed(seed))
            })
            .unwrap_or_else(|_| std::process::exit(1));
            let mut total = total.lock().expect("a failure ends the process");
            total.add(tally);
            if total.crashes >= crashes {
                return;
            }
            if seed % 1000 == 999 {
                println!("{} crashes after {:.0?}", total.crashes, began.elapsed());
            }
        }
    };
    let threads = if crashes > 0 { std::thread::available_parallelism().map_or(1, usize::from) } else { 1 };
    std::thread::scope(|scope| (0..threads).for_each(|_| drop(scope.spawn(work))));
    let (last, total) = (next.into_inner() - 1, total.into_inner().expect("a failure ends the process"));
    println!("seeds {first} to {last} pass after {:.0?}: {total:?}", began.elapsed());
}
