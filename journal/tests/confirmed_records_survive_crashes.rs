//! After any crash the log is a prefix of what was appended, and holds all that was confirmed.

mod support;

use stowlog_disk::{Faults, Simulation};
use stowlog_journal::{Error, Journal};
use support::*;

/// Appends the numbers from `next` on, several frames at a time. Returns how many are confirmed in all.
fn append_until_failure(journal: &Journal, next: u64, count: u64) -> u64 {
    let sizes = [5000, 10, 7000, 7000, 0, 7000, 70_000, 3000];
    let mut confirmed = next;
    for first in (next..next + count).step_by(4) {
        let commits: Vec<_> =
            (first..first + 4).map_while(|n| append(journal, n, sizes[n as usize % 8]).ok()).collect();
        let outcomes: Vec<_> = commits.into_iter().map(|commit| commit.wait().is_ok()).collect();
        assert!(outcomes.is_sorted_by(|a, b| a >= b), "a batch was confirmed after one that failed");
        confirmed += outcomes.iter().filter(|confirmed| **confirmed).count() as u64;
        if confirmed < first + 4 {
            break;
        }
    }
    confirmed
}

/// Opens the journal and appends to it, with a fault planned. Returns how many records must now exist.
fn run(simulation: &Simulation, mut known: u64, count: u64, plan_fault: impl FnOnce()) -> u64 {
    match reopen(simulation, plan_fault) {
        Ok((journal, numbers)) => {
            assert_eq!(numbers, (0..numbers.len() as u64).collect::<Vec<_>>(), "{simulation:?}");
            assert!(numbers.len() as u64 >= known, "{simulation:?} lost confirmed records");
            // What recovery has handed out counts as confirmed, even if nothing is written after it.
            known = append_until_failure(&journal, numbers.len() as u64, count);
            simulation.kill_after(0);
        }
        Err(error) => assert!(!matches!(error, Error::Corrupt(_)), "{simulation:?}: {error}"),
    }
    known
}

#[test]
fn a_power_cut_at_every_operation_and_a_second_at_every_operation_of_the_next_run() {
    let mut first = 0;
    loop {
        first += 1;
        let simulation = Simulation::new(first);
        let known = run(&simulation, 0, 16, || simulation.crash_after(first));
        for second in 1..40 {
            let simulation = simulation.fork(second);
            let known = run(&simulation, known, 4, || simulation.crash_after(second));
            assert!(run(&simulation, known, 4, || ()) >= known + 4);
        }
        if known == 16 {
            return assert!(first > 50);
        }
    }
}

#[test]
fn what_recovery_accepted_after_a_kill_survives_a_power_cut() {
    for seed in 0..600 {
        let simulation = Simulation::new(seed);
        let known = run(&simulation, 0, 16, || simulation.kill_after(20 + seed % 60));
        let known = run(&simulation, known, seed % 2 * 24, || ());
        simulation.restart();
        simulation.crash();
        run(&simulation, known, 0, || ());
    }
}

#[test]
fn failed_reads_writes_and_syncs_lose_nothing() {
    for seed in 0..150 {
        let (simulation, mut known) = (Simulation::new(seed), 0);
        let faults = Faults {
            read_error: 0.1,
            write_error: 0.02,
            sync_error: 0.02,
            short_transfer: 0.2,
            ..Faults::default()
        };
        for _ in 0..4 {
            known = run(&simulation, known, 8, || simulation.set_faults(faults));
        }
        simulation.restart();
        simulation.crash();
        assert!(run(&simulation, known, 4, || simulation.set_faults(Faults::default())) >= known + 4);
    }
}

#[test]
fn after_a_failed_sync_the_outcome_is_unknown_and_nothing_more_is_written() {
    let simulation = Simulation::new(1);
    let (journal, _) = reopen(&simulation, || ()).unwrap();
    append(&journal, 0, 10).unwrap().wait().unwrap();
    simulation.advance(std::time::Duration::from_secs(5));
    simulation.set_faults(Faults { sync_error: 1.0, ..Faults::default() });
    let before = simulation.operations();
    assert!(matches!(append(&journal, 1, 10).unwrap().wait(), Err(Error::OutcomeUnknown(_))));

    simulation.set_faults(Faults::default());
    assert!(matches!(append(&journal, 2, 10), Err(Error::Stopped(_))));
    assert!(matches!(journal.close(), Err(Error::Stopped(_))));
    assert!(simulation.operations() - before <= 2, "the sync was retried, or something followed it");
}
